"""ARC-AGI's score: a task's augmentations vote, and the most frequent answers are its attempts."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...._files import staging
from ...data import DataError
from ._files import Pair
from ._grids import corner_of, original

ATTEMPTS = (1, 2)
RULES = "pass@k follows TRM: a task scores its share of test inputs. whole pass@k follows HRM: it needs them all"
PREDICTIONS, SUBMISSION = "predictions.json", "submission.json"
# TRM writes task|||t5|||0731964825, and HRM task_t5_0731964825: a symmetry of the square, and each colour's new one.
_AUGMENTED = re.compile(r"(.*?)(?:\|\|\||_)t([0-7])(?:\|\|\||_)(\d{10})")
_NO_ANSWER = [[0]]  # Kaggle wants two grids for every test input
Grid = tuple[tuple[int, ...], bytes]  # its shape and its colours


class Ballot:
    """`names` has one for each identifier. Without `tests`, it learns of those from the labels that it is given."""

    def __init__(self, names: list[str], tests: dict[str, list[Pair]] | None = None) -> None:
        self.names = names
        self._tests = {
            task: [(_frozen(given), None if label is None else _frozen(label)) for given, label in pairs]
            for task, pairs in (tests or {}).items()
        }
        # By task and test input: for each answer, how sure the model was each time.
        self._votes = defaultdict[tuple[str, Grid], dict[Grid, list[float]]](dict)

    @classmethod
    def for_folder(cls, folder: Path, identifiers: int) -> "Ballot":
        """For one that upstream's builders wrote."""
        try:
            names = json.loads((file := folder / "identifiers.json").read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise DataError(f"{file} has to name each puzzle's task and augmentation: {error}") from None
        if not isinstance(names, list) or len(names) < identifiers:
            raise DataError(f"{file} must be a list of {identifiers} names")
        return cls([*map(str, names)])

    def add(self, identifiers: Tensor, inputs: Tensor, labels: Tensor | None, answers: Tensor, q_halt: Tensor) -> None:
        for row, (identifier, sureness) in enumerate(
            zip(identifiers.tolist(), q_halt.double().sigmoid().tolist(), strict=True)
        ):
            found = _AUGMENTED.fullmatch(name := self.names[identifier])
            task, symmetry, colours = found.groups() if found else (name, "0", "0123456789")
            undoing = (corner_of(inputs[row].numpy()), int(symmetry), colours)
            given, answer = (_frozen(original(side[row].numpy(), *undoing)) for side in (inputs, answers))
            if labels is not None and (task, given) not in self._votes:
                if not (label := _frozen(original(labels[row].numpy(), *undoing)))[1]:
                    raise DataError(f"{name} has an example without a label")
                self._tests.setdefault(task, []).append((given, label))
            self._votes[task, given].setdefault(answer, []).append(sureness)

    def scores(self) -> dict[str, Tensor]:
        """By both `RULES`, for each task whose test inputs all have an answer and a label."""

        def rank(task: str, given: Grid, label: Grid | None) -> float:
            return ranking.index(label) if label in (ranking := self._ranking(task, given)) else np.inf

        ranks = [
            np.array([rank(task, *test) for test in tests])
            for task, tests in self._tests.items()
            if all(label and (task, given) in self._votes for given, label in tests)
        ]
        shares = {f"pass@{k}": torch.tensor([(each < k).mean() for each in ranks]) for k in ATTEMPTS}
        return shares | {f"whole_{name}": each == 1 for name, each in shares.items()} if ranks else {}

    def save(self, folder: Path) -> None:
        """Every answer with its votes, and the best two as Kaggle takes them."""

        def answers(task: str, given: Grid) -> list[dict[str, Any]]:
            votes = self._votes.get((task, given), {})
            return [
                {"grid": _rows(grid), "votes": len(votes[grid]), "sureness": round(float(np.mean(votes[grid])), 4)}
                for grid in self._ranking(task, given)
            ]

        def attempts(ranked: list[dict[str, Any]]) -> dict[str, Any]:
            grids = [each["grid"] for each in ranked if each["grid"]] or [_NO_ANSWER]
            return {f"attempt_{k}": grids[min(k, len(grids)) - 1] for k in ATTEMPTS}

        predictions = {task: [answers(task, given) for given, _ in tests] for task, tests in self._tests.items()}
        with staging(folder) as scratch:
            (scratch / PREDICTIONS).write_text(json.dumps(predictions))
            (scratch / SUBMISSION).write_text(json.dumps({t: [*map(attempts, own)] for t, own in predictions.items()}))

    def _ranking(self, task: str, given: Grid) -> list[Grid]:
        """Sureness breaks ties."""
        votes = self._votes.get((task, given), {})
        return sorted(votes, key=lambda each: (len(votes[each]), np.mean(votes[each])), reverse=True)


def _frozen(grid: np.ndarray) -> Grid:
    return grid.shape, grid.tobytes()


def _rows(grid: Grid) -> list[list[int]]:
    return np.frombuffer(grid[1], np.uint8).reshape(grid[0]).tolist() if grid[1] else []
