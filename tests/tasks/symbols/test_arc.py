import copy
import gzip
import json

import numpy as np
import pytest
import torch
from commands import app
from typer.testing import CliRunner

from path_fast._world import World
from path_fast.evaluation import Answerer, report
from path_fast.tasks import Data, DataError, Dice
from path_fast.tasks.symbols.arc import Arc
from path_fast.tasks.symbols.arc._files import read_sets
from path_fast.tasks.symbols.arc._grids import corner_of, original

CPU = torch.device("cpu")


def run(*words):
    return CliRunner().invoke(app, [*map(str, words)])


def tasks(prefix, seed, count=3):
    """The output is the input without its last row. No grid is square or symmetric."""
    rng = np.random.default_rng(seed)

    def pairs(count):
        grids = (rng.integers(10, size=(3, rng.choice([2, 4, 5]))) for _ in range(count))
        return [{"input": grid.tolist(), "output": grid[:-1].tolist()} for grid in grids]

    return {f"{prefix}{number}": {"train": pairs(3), "test": pairs(1 + number % 2)} for number in range(count)}


SETS = {"training": tasks("t", 0), "evaluation": tasks("e", 1)}


def as_kaggle(folder, sets=SETS, solved=("training", "evaluation")):
    folder.mkdir(exist_ok=True)
    for name, own in json.loads(json.dumps(sets)).items():
        solutions = {task: [test.pop("output") for test in pairs["test"]] for task, pairs in own.items()}
        (folder / f"arc-agi_{name}_challenges.json").write_text(json.dumps(own))
        if name in solved:
            (folder / f"arc-agi_{name}_solutions.json.gz").write_bytes(gzip.compress(json.dumps(solutions).encode()))
    return Data(folder)


def fitted(data, **fields):
    return Arc(**fields | Arc(**fields).told_by(data))


def drawn(task, data, count=4000):
    """The distinct training examples, with their augmentations undone, and the corners that they lay in."""
    puzzles, labels = task.examples(data, CPU)(Dice(count, CPU))
    names, pairs, corners = task._names(task._tasks(data).examples), set(), set()
    for puzzle, label in zip(puzzles.numpy(), labels.numpy(), strict=True):
        name, symmetry, colours = names[puzzle[0]].split("|||")
        corners.add(corner := corner_of(puzzle[1:]))
        pairs.add(
            (name, *(str(original(each, corner, int(symmetry[1]), colours).tolist()) for each in (puzzle[1:], label)))
        )
    return pairs, corners


def listed(own, *parts):
    return {(name, str(p["input"]), str(p["output"])) for name in own for part in parts for p in own[name][part]}


def test_training_sees_every_demonstration_everywhere_and_no_held_out_output(tmp_path):
    leaky = {"training": SETS["training"] | {"e0": SETS["evaluation"]["e0"], "copy": SETS["evaluation"]["e1"]}}
    data = as_kaggle(tmp_path, SETS | leaky)
    pairs, corners = drawn(fitted(data, side=6, augmentations=11), data)
    demonstrations = listed(SETS["evaluation"] | {"copy": SETS["evaluation"]["e1"]}, "train")
    assert pairs == listed(SETS["training"], "train", "test") | demonstrations
    assert {(0, 0), (3, 4), (4, 3)} <= corners


def test_both_layouts_read_alike(tmp_path):
    for name, own in SETS.items():
        (folder := tmp_path / "ARC-AGI" / "data" / name.title()).mkdir(parents=True)
        for task, contents in own.items():
            (folder / f"{task}.json").write_text(json.dumps(contents), encoding="utf-8-sig")
    (tmp_path / "ARC-AGI" / "package.json").write_text("{}")
    assert Arc().told_by(Data(tmp_path / "ARC-AGI")) == Arc().told_by(as_kaggle(tmp_path / "kaggle"))


def knowing(task, data, wrong=lambda identifier: False):
    """It answers with the labels of `data`, or with the input where it is to be wrong."""
    tests, maps = task._tasks(data), task._token_maps(task._tasks(data).examples)
    swapped = {name: [pair._replace(input=pair.output) for pair in pairs] for name, pairs in tests.tests.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Arc, "_tasks", lambda *_: tests._replace(tests=swapped))
        outputs = task.exam(data, "test")
    exam = task.exam(data, "test")
    known = {tuple(exam.puzzle(n).tolist()): outputs.puzzle(n)[1:] for n in range(exam.size)}
    assert len(maps) == task.identifiers
    return Answerer(
        lambda rows, _: torch.stack([r[1:] if wrong(int(r[0])) else known[tuple(r.tolist())] for r in rows])
    )


def test_the_vote_scores_and_writes_kaggles_submission_also_without_solutions(tmp_path):
    large = {"large": {"train": [{"input": [[1] * 7], "output": [[1]]}], "test": [{"input": [[1]], "output": [[1]]}]}}
    sets = SETS | {"evaluation": SETS["evaluation"] | large}
    task = fitted(data := as_kaggle(tmp_path / "a", sets), side=5)
    # The first task is wrong under five of its eight augmentations, and the others under two.
    answer = knowing(task, data, lambda identifier: (identifier - 1) % 8 < (5 if identifier <= 8 else 2))
    result = report(task.exam(data, "test"), answer, 999, 7, [0], False, World(CPU))
    assert [result["metrics"][f"pass@{k}"]["value"] for k in (1, 2)] == [pytest.approx(2 / 3, abs=1e-4), 1]
    assert (result["tasks"], result["split"]) == (3, "ARC evaluation, 3 of its 4 tasks")

    blind = task.exam(as_kaggle(tmp_path / "b", sets, solved=("training",)), "test")
    with pytest.raises(ValueError, match="no solutions to score with"):
        report(blind, answer, 999, 7, [0], False, World(CPU))
    assert report(blind, answer, 999, 7, [0], False, World(CPU), tmp_path / "out")["metrics"] == {}
    submission = json.loads((tmp_path / "out" / "submission.json").read_text())
    assert submission.pop("large") == [{"attempt_1": [[0]], "attempt_2": [[0]]}]
    for name, own in SETS["evaluation"].items():
        order = ("input", "output") if name == "e0" else ("output", "input")
        assert submission[name] == [{"attempt_1": test[order[0]], "attempt_2": test[order[1]]} for test in own["test"]]
    predictions = json.loads((tmp_path / "out" / "predictions.json").read_text())
    assert [each["votes"] for each in predictions["e1"][1]] == [6, 2]


def test_from_json_to_a_submission_by_the_commands(tmp_path):
    data, out = as_kaggle(tmp_path / "arc").folder, tmp_path / "run"
    train = ["train", "trm-dataset-mini", "--data", data, "--out", out, "--set", "stages.thinker.steps=2"]
    assert run(*train).exit_code == 0
    assert run(*train, "--resume").exit_code == 0
    result = json.loads(run("eval", out, "--json", "--out", tmp_path / "answers").stdout)
    assert (result["tasks"], result["metrics"]["pass@2"]["value"]) == (3, 0)
    assert json.loads((tmp_path / "answers" / "submission.json").read_text()).keys() == SETS["evaluation"].keys()
    assert "--overwrite" in run("eval", out, "--out", tmp_path / "answers").stderr
    assert "other tasks" in run("eval", out, "--set", "task.test_set=training").stderr  # it has seen those outputs


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ([[1, 2], [3]], "rows differ"),
        ([[10]], "less than 10"),
        ([[1.5]], "integer"),
        ([[0] * 31], "at most 30"),
        ([], "at least"),
    ],
)
def test_a_bad_grid_is_named(tmp_path, grid, cause):
    sets = copy.deepcopy(SETS)
    sets["evaluation"]["e2"]["train"][1]["input"] = grid
    with pytest.raises(DataError, match=rf"evaluation_challenges.json: e2.train.1.input.*{cause}"):
        Arc().told_by(as_kaggle(tmp_path, sets))


def test_arc_agi_1_is_read_whole(shared):
    sets = read_sets(shared / "data" / "arc")
    assert {name: len(own) for name, own in sets.items()} == {"training": 400, "evaluation": 400}
    assert sum(len(task.tests) for task in sets["evaluation"].values()) == 419
