"""Scoring a model's answers to an exam."""

import functools
import re
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from .._world import World
from ..tasks import Exam
from ..tasks.symbols.arc.ballot import RULES, Ballot
from .answers import Answerer, Batch, Candidates, Trajectory
from .statistics import BY_STEP, profiles, reported

CHECKED = "rule_checked_accuracy"
_ANSWERS, _Q_HALT = "answers", "q_halt"  # for a vote, they travel between processes as scores


@torch.no_grad()
def evaluate(
    exam: Exam, answer: Answerer, count: int, batch: int, seed: int = 0, quiet: bool = True, world: World | None = None
) -> dict[str, Tensor]:
    """The scores of the first `count` puzzles. Each has noise of its own, so `batch` and `count` do not move them.

    A Thinker's random starts and noisy updates are the exception: they are drawn for a whole batch.
    """
    unscored, world, scores = deque[Tensor](), world or World(torch.device("cpu")), []

    def shown(numbers: Tensor) -> Batch:
        unscored.append(numbers)
        torch.manual_seed(seed)
        generators = [torch.Generator().manual_seed(zlib.crc32(f"{seed} {n}".encode())) for n in numbers.tolist()]
        return torch.stack([*map(exam.puzzle, numbers.tolist())]), generators

    def marked(batches: Iterator[Tensor]) -> Iterator[dict[str, Tensor]]:
        for made in answer.stream(map(shown, batches)):
            sureness = {_Q_HALT: made.q_halt.cpu()[:, None]} if exam.vote and made.q_halt is not None else {}
            yield _mark(exam, unscored.popleft(), made.answers) | sureness

    with tqdm(total=min(count, exam.size), unit="puzzle", leave=False, disable=quiet or not world.leads or None) as bar:
        for part in world.shared(marked, torch.arange(min(count, exam.size)).split(batch)):
            scores.append(part)
            bar.update(len(part["puzzle_accuracy"]))
    return {name: torch.cat([part[name] for part in scores]) for name in scores[0]}


def report(
    exam: Exam,
    answer: Answerer,
    count: int,
    batch: int,
    seeds: Sequence[int],
    check: bool,
    world: World,
    out: Path | None = None,
) -> dict[str, Any]:
    """Each further seed is one more try, which adds scores to those of the first. `out` gets ARC's answers."""
    if out and not exam.vote:
        raise ValueError(f"--out saves answers to ARC-AGI, and {exam.name} are other puzzles")
    if not (out or exam.is_labelled):
        raise ValueError(f"{exam.name}: there are no solutions to score with. --out DIR saves the answers")
    tries, ballot = [evaluate(_keeping(exam), answer, count, batch, seed, False, world) for seed in seeds], None
    if exam.vote:
        answers = tries[0].pop(_ANSWERS).long()
        ballot = exam.vote(answers, tries[0].pop(_Q_HALT, torch.zeros(len(answers), 1))[:, 0])
    for scores in tries:
        checked = scores.pop(CHECKED, scores["puzzle_accuracy"])
        scores |= {CHECKED: checked} if check else {}
    scores = tries[0] | (over_tries(exam, tries) if len(tries) > 1 else {})
    groups = grouped(exam, scores).items()
    result = {
        "split": exam.name,
        "split_size": exam.size,
        **reported(scores),
        "groups": {by: {group: reported(part) for group, part in parts.items()} for by, parts in groups},
        "profiles": profiles(scores),
    }
    return with_votes(result, ballot, out if world.leads else None) if ballot else result


def with_votes(result: dict[str, Any], ballot: Ballot, out: Path | None) -> dict[str, Any]:
    if out:
        ballot.save(out)
    if not (scores := ballot.scores()):
        return result
    tasks = reported(scores)
    return result | {"metrics": result["metrics"] | tasks["metrics"], "tasks": tasks["evaluated"], "rules": RULES}


def _keeping(exam: Exam) -> Exam:
    def mark(numbers: Tensor, answers: Tensor) -> dict[str, Tensor]:
        return exam.mark(numbers, answers) | {_ANSWERS: answers.byte().cpu()}

    return exam._replace(mark=mark) if exam.vote else exam


def _mark(exam: Exam, numbers: Tensor, given: Tensor | Candidates | Trajectory) -> dict[str, Tensor]:
    if isinstance(given, Tensor):
        return exam.mark(numbers, given)
    count, each = given.answers.shape[:2]
    every = exam.mark(numbers.repeat_interleave(each), given.answers.flatten(0, 1))
    solved = every["puzzle_accuracy"].view(count, each)
    if isinstance(given, Candidates):
        chosen, voted = (given.starts.choose(by).cpu() for by in (given.choice, "vote"))
        more = {"voted_accuracy": solved[range(count), voted], CHECKED: solved.any(1)}
    else:
        after_solving = (solved.cumsum(1) - solved.long()) > 0
        retention = (solved & after_solving).sum(1) / after_solving.sum(1)  # NaN where no step follows a solution
        chosen = torch.full((count,), each - 1)
        more = {"retention": retention, "exact_match_area": solved.float().mean(1), BY_STEP: solved}
    return {name: scores[torch.arange(count) * each + chosen] for name, scores in every.items()} | more


def over_tries(exam: Exam, tries: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    """The scores of several tries as one, under names such as "puzzle_accuracy@5"."""

    def combined(name: str) -> Tensor:
        scores = torch.stack([each[name] for each in tries])
        if scores.dtype == torch.bool:
            return scores.any(0)
        if name in exam.best:
            return functools.reduce(torch.fmax if exam.best[name] == "max" else torch.fmin, scores)  # these skip NaN
        return scores.double().nanmean(0)

    return {f"{name}@{len(tries)}": combined(name) for name, scores in tries[0].items() if scores.ndim == 1}


def grouped(exam: Exam, scores: dict[str, Tensor]) -> dict[str, dict[str, dict[str, Tensor]]]:
    """For each way to group the puzzles, such as "size", the scores of each of its groups."""
    members: dict[str, dict[str, list[int]]] = {}
    for number in range(len(scores["puzzle_accuracy"])):
        for by, group in exam.groups(number).items():
            members.setdefault(by, {}).setdefault(group, []).append(number)

    def naturally(group: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(12), group)

    return {
        by: {
            group: {name: each[groups[group]] for name, each in scores.items()}
            for group in sorted(groups, key=naturally)
        }
        for by, groups in members.items()
    }
