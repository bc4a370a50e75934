"""ARC-AGI's score: a task's augmentations vote, and the most frequent answers are its attempts."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..tasks import DataError
from ..tasks.symbols.dataset import Metadata

ATTEMPTS = (1, 2)
RULES = "pass@k follows TRM: a task scores its share of test inputs. whole pass@k follows HRM: it needs them all"
SIDE, FIRST_COLOUR = 30, 2  # the tokens before it are padding and the end of a row or column
# TRM writes task|||t5|||0731964825, and HRM task_t5_0731964825: a symmetry of the square, and each colour's new one.
_AUGMENTED = re.compile(r"(.*?)(?:\|\|\||_)t([0-7])(?:\|\|\||_)(\d{10})")
_UNDO: tuple[Callable[..., np.ndarray], ...] = (
    *(lambda grid, turns=turns: np.rot90(grid, -turns) for turns in range(4)),
    np.fliplr,
    np.flipud,
    np.transpose,
    lambda grid: np.rot90(grid, 2).T,
)
Grid = tuple[tuple[int, ...], bytes]  # its shape and its colours


class Ballot:
    def __init__(self, names: list[str]) -> None:
        self.names = names
        # By task and test input: the right output, and for each answer how sure the model was each time.
        self._labels = defaultdict[str, dict[Grid, Grid]](dict)
        self._votes = defaultdict[tuple[str, Grid], dict[Grid, list[float]]](dict)

    @classmethod
    def for_folder(cls, folder: Path, metadata: Metadata) -> "Ballot | None":
        """None unless it holds ARC-AGI."""
        file = folder / "identifiers.json"
        if not metadata.is_arc:
            return None
        try:
            names = json.loads(file.read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise DataError(f"{file} has to name each puzzle's task and augmentation: {error}") from None
        if not isinstance(names, list) or len(names) < metadata.num_puzzle_identifiers:
            raise DataError(f"{file} must be a list of {metadata.num_puzzle_identifiers} names")
        return cls([*map(str, names)])

    def add(self, identifiers: Tensor, inputs: Tensor, labels: Tensor, answers: Tensor, q_halt: Tensor) -> None:
        rows = zip(identifiers.tolist(), inputs, labels, answers, q_halt.double().sigmoid().tolist(), strict=True)
        for identifier, *grids, sureness in rows:
            found = _AUGMENTED.fullmatch(name := self.names[identifier])
            task, symmetry, colours = found.groups() if found else (name, "0", "0123456789")
            top, left = _corner(grids[0].numpy())
            canvases = (grid.numpy().reshape(SIDE, SIDE)[top:, left:] - FIRST_COLOUR for grid in grids)
            given, label, answer = (_original(canvas, int(symmetry), colours) for canvas in canvases)
            if not label[1]:
                raise DataError(f"{name} has an example without a label")
            self._labels[task][given] = label
            self._votes[task, given].setdefault(answer, []).append(sureness)

    def marks(self) -> dict[str, Tensor]:
        """For each task, by both `RULES`. Sureness breaks ties."""

        def rank(task: str, given: Grid) -> float:
            votes = self._votes[task, given]
            ranking = sorted(votes, key=lambda each: (len(votes[each]), np.mean(votes[each])), reverse=True)
            return ranking.index(label) if (label := self._labels[task][given]) in votes else np.inf

        ranks = [np.array([rank(task, given) for given in inputs]) for task, inputs in self._labels.items()]
        shares = {f"pass@{k}": torch.tensor([(each < k).mean() for each in ranks]) for k in ATTEMPTS}
        return shares | {f"whole_{name}": each == 1 for name, each in shares.items()}


def _corner(tokens: np.ndarray) -> tuple[int, int]:
    """The builders move a training example's input and label together to a random place."""
    return divmod(int((tokens >= FIRST_COLOUR).argmax()), SIDE)


def _original(canvas: np.ndarray, symmetry: int, colours: str) -> Grid:
    """The largest rectangle of colours in the top left corner, as it was before its augmentation."""
    widths = np.minimum.accumulate((canvas >= 0).cumprod(1).sum(1))
    height = int((widths * np.arange(1, len(canvas) + 1)).argmax()) + 1
    grid = np.argsort([*colours]).astype(np.uint8)[
        _UNDO[symmetry](canvas[: height * (widths[0] > 0), : widths[height - 1]])
    ]
    return grid.shape, grid.tobytes()
