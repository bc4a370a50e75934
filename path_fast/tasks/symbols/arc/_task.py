"""The task. As in TRM, the demonstrations of every ARC task are training examples, under an identifier that tells the
task and its augmentation. The test inputs of one set are held out, and asked under the same identifiers."""

import hashlib
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from ...data import Data, DataError
from ...dice import Dice
from ...protocol import IGNORED, Exam, Examples, Split, SymbolTask
from ..dataset import scores
from ._files import Pair, Puzzle, read_sets
from ._grids import COLOURS, FIRST_COLOUR, LARGEST_SIDE, PAD, SYMMETRIES, canvas_of, recolourings
from .ballot import Ballot

_HELD_OUT = ("test", "evaluation")  # the first of these sets that is there


class _Tasks(NamedTuple):
    test_set: str
    examples: dict[str, list[Pair]]  # of each task that fits the canvas, in the order of the identifiers
    tests: dict[str, list[Pair]]  # of the whole test set


class Arc(SymbolTask):
    kind: str = "arc"
    side: Annotated[int, Field(ge=2, le=LARGEST_SIDE)] = LARGEST_SIDE  # a task that shows a larger grid is left out
    augmentations: PositiveInt = 8  # of each task: a symmetry of the square, and new colours. The first is neither
    test_set: str | None = None
    other_sets: bool = True  # also train on their tasks, with their test outputs
    # `train` fills in these two.
    identifiers: NonNegativeInt = 0
    checksum: str = ""

    @property
    def tokens(self) -> int:
        return self.side**2

    @property
    def vocabulary(self) -> int:
        return FIRST_COLOUR + COLOURS

    @property
    def puzzle_ids(self) -> int:
        return self.identifiers

    def told_by(self, data: Data) -> dict[str, Any]:
        return self._told(self._read(data))

    def examples(self, data: Data, device: torch.device) -> Callable[[Dice], Examples]:
        """A task, an augmentation, an example and a place on the canvas, each at random."""
        tasks = self._tasks(data).examples
        turned = [[[turn(grid) for grid in pair] for turn in SYMMETRIES] for pairs in tasks.values() for pair in pairs]
        canvases = torch.tensor(
            np.array([[[canvas_of(g, self.side) for g in pair] for pair in each] for each in turned])
        )
        shapes = torch.tensor([[[grid.shape for grid in pair] for pair in each] for each in turned])
        canvases, room = canvases.to(device), (self.side - shapes.amax(2)).to(device)  # (examples, symmetries, 2, ...)
        counts = torch.tensor([*map(len, tasks.values())], device=device)
        firsts, tokens = counts.cumsum(0) - counts, self._token_maps(tasks).to(device)
        places = torch.arange(self.side, device=device)

        def draw(dice: Dice) -> Examples:
            task, augmentation = dice.below(len(tasks)), dice.below(self.augmentations)
            example, symmetry = firsts[task] + dice.below(2**31) % counts[task], augmentation % len(SYMMETRIES)
            # Upstream leaves one of a task's examples in the corner, where the test inputs are.
            shifts = dice.below(2**31, 2) % (room[example, symmetry] + 1) * dice.chance(1 - 1 / counts[task])[:, None]
            rows, columns = (places - shifts[:, :, None]).clamp(min=-1).unbind(1)  # −1 is the padding added next
            padded = F.pad(canvases[example, symmetry], (0, 1, 0, 1), value=PAD).movedim(1, -1)
            moved = padded[torch.arange(dice.rows, device=device)[:, None, None], rows[:, :, None], columns[:, None]]
            identifier = 1 + task * self.augmentations + augmentation
            return _examples(identifier, tokens[identifier[:, None, None], moved.flatten(1, 2).long()].movedim(-1, 1))

        return draw

    def exam(self, data: Data, split: Split) -> Exam:
        """Each input under each augmentation. The training split is the demonstrations."""
        tasks = self._tasks(data)
        asked, maps = tasks.tests if split == "test" else tasks.examples, self._token_maps(tasks.examples)
        firsts = {name: 1 + number * self.augmentations for number, name in enumerate(tasks.examples)}
        pairs = [(firsts[name], pair) for name in asked if name in firsts for pair in asked[name]]
        if split == "train":  # so that the first few, which a run validates on, are of many tasks
            pairs = [pairs[number] for number in np.random.default_rng(0).permutation(len(pairs))]

        def example(number: int) -> Examples:
            (first, pair), augmentation = pairs[number // self.augmentations], number % self.augmentations
            turn, blank = SYMMETRIES[augmentation % len(SYMMETRIES)], np.full((self.side,) * 2, PAD, np.uint8)
            canvases = [canvas_of(turn(grid), self.side) if self._fits(grid) else blank for grid in pair]
            tokens = maps[first + augmentation][torch.tensor(np.array(canvases)).flatten(1).long()]
            return _examples(torch.tensor([first + augmentation]), tokens[None])

        def stacked(numbers: Tensor) -> Examples:
            return Examples(*map(torch.cat, zip(*map(example, numbers.tolist()), strict=True)))

        def mark(numbers: Tensor, answers: Tensor) -> dict[str, Tensor]:
            """An output that is too large for the canvas has no labels, and is wrong. One that is unknown is NaN."""
            labels = stacked(numbers).solutions
            found = {
                name: each.nan_to_num() * (labels != IGNORED).any(1)
                for name, each in scores(labels, answers.cpu()).items()
            }
            if not any(pair.output is None for _, pair in pairs):
                return found
            unknown = torch.tensor([pairs[n // self.augmentations][1].output is None for n in numbers.tolist()])
            return {name: each.float().masked_fill(unknown, torch.nan) for name, each in found.items()}

        def vote(answers: Tensor, q_halt: Tensor) -> Ballot:
            puzzles = stacked(torch.arange(len(answers))).puzzles
            ballot = Ballot(self._names(tasks.examples), asked)
            ballot.add(puzzles[:, 0], puzzles[:, 1:], None, answers, q_halt)
            return ballot

        name = f"ARC {tasks.test_set}, {len(asked.keys() & firsts)} of its {len(asked)} tasks"
        name = name if split == "test" else "ARC's demonstrations"
        is_labelled = any(pair.output is not None for _, pair in pairs)
        size = len(pairs) * self.augmentations
        return Exam(name, size, lambda number: example(number).puzzles[0], mark, vote=vote, is_labelled=is_labelled)

    def _tasks(self, data: Data) -> _Tasks:
        if (told := self._told(tasks := self._read(data))) != {name: getattr(self, name) for name in told}:
            raise DataError(
                f"{data} has other tasks, or other augmentations, than those that the model has embeddings for. "
                "A TRM answers only the ARC tasks whose demonstrations it was trained on"
            )
        return tasks

    def _told(self, tasks: _Tasks) -> dict[str, Any]:
        seen = [(name, [grid.tolist() for pair in pairs for grid in pair]) for name, pairs in tasks.examples.items()]  # type: ignore[union-attr]
        checksum = hashlib.sha256(repr((tasks.test_set, self.augmentations, seen)).encode()).hexdigest()[:16]
        return {"test_set": tasks.test_set, "identifiers": 1 + len(seen) * self.augmentations, "checksum": checksum}

    def _read(self, data: Data) -> _Tasks:
        if data.folder is None and not data.synthetic:
            raise DataError(f"the task {self.kind!r} needs a folder with ARC's JSON files: give it with --data")
        sets = _made_up() if data.synthetic or data.folder is None else read_sets(data.folder)
        usual = next((name for name in _HELD_OUT if name in sets), min(sets) if len(sets) == 1 else None)
        if (test_set := self.test_set or usual) is None or test_set not in sets:
            raise DataError(f"{data} has the sets {', '.join(sets)}: name the one to hold out with task.test_set")
        held_out = sets.pop(test_set)
        # Kaggle's public test file repeats training tasks, and ARC-AGI-2 trains on some of ARC-AGI-1's evaluation.
        secret = {_key(test.input) for task in held_out.values() for test in task.tests}
        examples = {
            name: [
                *task.demonstrations,
                *(t for t in task.tests if t.output is not None and _key(t.input) not in secret),
            ]
            for tasks in (sets.values() if self.other_sets else ())
            for name, task in tasks.items()
            if name not in held_out
        }
        examples = {name: pairs for name, pairs in examples.items() if all(self._fits(*pair) for pair in pairs)}
        for name, task in held_out.items():  # the size of a test output has no say in which tasks count
            if all(self._fits(*pair) for pair in task.demonstrations) and self._fits(*(t.input for t in task.tests)):
                examples[name] = task.demonstrations
        if not examples.keys() & held_out:
            raise DataError(f"no task of the set {test_set!r} fits {self.side} × {self.side} cells: raise task.side")
        return _Tasks(
            test_set, dict(sorted(examples.items())), {name: held_out[name].tests for name in sorted(held_out)}
        )

    def _fits(self, *grids: np.ndarray | None) -> bool:
        return all(grid is not None and max(grid.shape) <= self.side for grid in grids)

    def _token_maps(self, tasks: dict[str, list[Pair]]) -> Tensor:
        """(identifiers, vocabulary): each token's new one."""
        colours = np.concatenate(
            [np.arange(COLOURS)[None], *(recolourings(name, self.augmentations) for name in tasks)]
        )
        return torch.cat([torch.arange(FIRST_COLOUR).expand(len(colours), -1), FIRST_COLOUR + torch.tensor(colours)], 1)

    def _names(self, tasks: dict[str, list[Pair]]) -> list[str]:
        """Of the identifiers, as TRM's builder writes them."""
        augmented = ((name, *each) for name in tasks for each in enumerate(recolourings(name, self.augmentations)))
        return ["", *(f"{name}|||t{n % len(SYMMETRIES)}|||{''.join(map(str, new))}" for name, n, new in augmented)]


def _examples(identifiers: Tensor, tokens: Tensor) -> Examples:
    """From (rows, 2, tokens)."""
    inputs, labels = tokens.unbind(1)
    return Examples(torch.cat([identifiers[:, None], inputs], dim=1), labels.masked_fill(labels == PAD, IGNORED))


def _key(grid: np.ndarray) -> tuple[object, bytes]:
    return grid.shape, grid.tobytes()


def _made_up() -> dict[str, dict[str, Puzzle]]:
    grids = np.random.default_rng(0).integers(COLOURS, size=(2, 3, 2, 2), dtype=np.uint8)
    pairs = [[Pair(grid, turn(grid)) for grid in own] for own, turn in zip(grids, (np.fliplr, np.flipud), strict=True)]
    return {"made-up test": {f"mirror-{number}": Puzzle(own[:2], own[2:]) for number, own in enumerate(pairs)}}
