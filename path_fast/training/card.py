"""The README of an exported model."""

import html
from collections.abc import Iterable
from typing import Any

from tabulate import tabulate

from .._companions import SAVED_AGAIN
from ..evaluation.statistics import shown
from ..models import Effort
from ..store.record import Record
from ..store.told import in_words


def card(record: Record, with_usage: bool = True) -> str:
    recipe, position = record.recipe, record.position
    state = "complete" if record.complete else f"unfinished, in the stage {list(recipe['stages'])[position.stage]}"
    kept = "rounded to bf16" if record.rounded else "in fp32, since the logits vary by less than bf16 can hold"
    commands = [
        (s.command, s.code, s.data, f"{s.processes} × {s.device}", f"{s.seconds / 60:.1f}", s.date)
        for s in record.invocations
    ]
    parts = [
        f"# {_text(recipe['name'])}",
        _text(recipe["about"]),
        _usage(recipe) if with_usage else "",
        f"The run is {_text(state)}, after {position.total_steps:,} updates. The weights are {kept}, and "
        "`training.json` has the whole recipe.",
        _table(commands, "Command", "path_fast", "Data", "Processes", "Minutes", "Date"),
    ]
    if recipe["model"].get("positions") == "regions":
        parts.append("Its position table started from the task's regions, which tells it the puzzle's structure.")
    if recipe["model"].get("tied"):
        parts.append(
            "The Thinker's weights are tied by how cells lie to each other. That tells it the puzzle's structure."
        )
    if recipe["model"].get("kind") == "grid-thinker":
        parts.append(_survey(recipe["model"], recipe["stages"]))
    elif any(stage["objective"].get("kind") == "guesses" for stage in recipe["stages"].values()):
        parts.append("The Thinker learned from the task's symbols, and the encoder from pictures alone.")
    if recipe["model"].get("positions") == "heads":
        parts.append("Each head attends within one kind of the task's regions, which tells it the puzzle's structure.")
    if recipe["model"].get("patch_head"):
        parts.append("The Thinker learned the solution's pixels through a linear head, and not through the Painter.")
    if recipe["model"].get("paints_changes"):
        parts.append("It paints only what the solution adds to the puzzle, and the rest is the puzzle's own pixels.")
    if record.inherited:
        parts.append(_text(f"By the model that it started from, it was also {in_words({*record.inherited})}."))
    if record.results:
        names = list(dict.fromkeys(name for result in record.results for name in result["metrics"]))
        usual = Effort().model_dump()
        rows = [
            (
                f"{result['evaluated']:,} of {result['split']}",
                ", ".join(f"{key} {value}" for key, value in result["effort"].items() if value != usual[key]),
                *(shown(name, **result["metrics"][name]) if name in result["metrics"] else "" for name in names),
            )
            for result in record.results
        ]
        parts += ["Measured by `path-fast eval`, with 95% intervals:", _table(rows, "Puzzles", "Effort", *names)]
    parts.append(SAVED_AGAIN.strip() * record.saved_again)
    return "\n\n".join(filter(None, parts)) + "\n"


def _usage(recipe: dict[str, Any]) -> str:
    task, lines = recipe["task"], ["path-fast eval MODEL"]
    if task["kind"] in ("sudoku", "sudoku-symbols") and task.get("side", 9) == 9:
        lines.insert(0, "path-fast solve puzzles.txt --model MODEL")
    elif "pixels" in task and task["kind"] != "clevr":
        lines.insert(0, "path-fast paint MODEL puzzle.png --out answers")
    if task["kind"] in ("pictures", "dataset", "arc"):
        lines[-1] += " --data DIR"
    elif ":" in task["kind"]:
        lines[-1] += " --trust MODULE:CLASS  # with the task's source"
    commands = "\n".join(lines)
    return (
        "MODEL is this folder, or its name on the Hugging Face hub. In Python, `path_fast.load(MODEL)` gives a solver."
        f"\n\n```sh\n{commands}\n```"
    )


def _survey(model: dict[str, Any], stages: dict[str, Any]) -> str:
    groups = "was told" if model["known_groups"] else "learned"
    by_pixels = any(stage["objective"].get("kind") == "pixels" and stage["steps"] for stage in stages.values())
    return (
        f"Its {model['symbols']} symbols were found in the pictures, without labels. The Thinker learned from those, "
        f"and {'last' if by_pixels else 'not'} through the Painter. It {groups} which cells form groups."
    )


def _table(rows: Iterable[Iterable[object]], *headers: str) -> str:
    return tabulate([[*map(_text, row)] for row in rows], headers, tablefmt="github", disable_numparse=True)


def _text(value: object) -> str:
    """Names and commands are the user's, and must not turn into markup."""
    plain = html.escape(" ".join(str(value).split()), quote=False)
    return plain.translate({ord(mark): f"\\{mark}" for mark in "\\`*[]|"})
