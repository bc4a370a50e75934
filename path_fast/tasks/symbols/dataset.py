"""A data set folder as the builders of TRM and HRM write it, in any vocabulary and of any length.

Each of train/ and test/ has a dataset.json, and for each of its sets five arrays. Examples belong to puzzles, which
have identifiers, and puzzles belong to groups, such as the augmentations of one original.
"""

import gzip
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, NonNegativeInt, PositiveInt, ValidationError
from torch import Tensor

from ..data import Data, DataError
from ..dice import Dice
from ..protocol import IGNORED, Exam, Examples, Split, SymbolTask

if TYPE_CHECKING:
    from .arc.ballot import Ballot

_ARRAYS = ("inputs", "labels", "puzzle_identifiers", "puzzle_indices", "group_indices")
_SYNTHETIC = 4
_MOST_DUMMIES = 0.1  # of the labels. A few real tasks have that output too
_BLACK = 2  # ARC's first colour, which no augmentation changes


class Metadata(BaseModel):
    vocab_size: PositiveInt
    seq_len: PositiveInt
    num_puzzle_identifiers: PositiveInt = 1
    ignore_label_id: int | None = None
    sets: list[str] = ["all"]

    @property
    def is_arc(self) -> bool:
        return (self.seq_len, self.vocab_size) == (900, 12) and self.num_puzzle_identifiers > 1


class Subset(NamedTuple):
    """One set of a split. Its tokens stay on disk unless they are gzipped."""

    name: str
    metadata: Metadata
    inputs: np.ndarray
    labels: np.ndarray
    puzzle_identifiers: np.ndarray
    puzzle_indices: np.ndarray  # each puzzle's first example, and the end of the last
    group_indices: np.ndarray  # the same for groups and their puzzles

    def read(self, examples: np.ndarray | slice) -> tuple[Tensor, Tensor, Tensor]:
        """Their identifiers, inputs and labels. A label that does not count is `IGNORED`."""
        numbers = np.arange(*examples.indices(len(self.inputs))) if isinstance(examples, slice) else examples
        identifiers = self.puzzle_identifiers[np.searchsorted(self.puzzle_indices, numbers, side="right") - 1]
        inputs, labels = (torch.from_numpy(array[numbers].astype(np.int64)) for array in (self.inputs, self.labels))
        ignored = (labels == IGNORED) | (labels == self.metadata.ignore_label_id)
        tokens = torch.cat([inputs, labels.masked_fill(ignored, 0)])
        if len(tokens) and not 0 <= tokens.min() <= tokens.max() < self.metadata.vocab_size:
            raise DataError(f"{self.name} has tokens outside its vocab_size of {self.metadata.vocab_size}")
        return torch.from_numpy(identifiers.astype(np.int64)), inputs, labels.masked_fill(ignored, IGNORED)


def read_metadata(folder: Path, split: Split) -> Metadata:
    try:
        return Metadata.model_validate_json((file := folder / split / "dataset.json").read_text("utf-8-sig"))
    except (OSError, UnicodeError):
        raise DataError(f"{folder} has no readable {split}/dataset.json, as TRM's and HRM's builders write") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise DataError(f"{file}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def read_split(folder: Path, split: Split) -> list[Subset]:
    metadata = read_metadata(folder, split)
    if not metadata.sets or any(Path(name).name != name for name in metadata.sets):
        raise DataError(f"{folder / split}/dataset.json: sets must be plain names, got {metadata.sets}")
    places = (folder / split / name for name in metadata.sets)
    return [
        _checked(Subset(str(at), metadata, *(_array(Path(f"{at}__{name}.npy")) for name in _ARRAYS))) for at in places
    ]


def require_labels(subsets: list[Subset]) -> None:
    """Without a file of solutions, the builders give each of ARC's test inputs the output [[0]]."""
    for subset in (each for each in subsets if each.metadata.is_arc):
        chunks = (subset.labels[at : at + 4096] for at in range(0, len(subset.labels), 4096))
        dummies = sum(int((((chunk >= _BLACK).sum(1) == 1) & (chunk.max(1) == _BLACK)).sum()) for chunk in chunks)
        if dummies > _MOST_DUMMIES * len(subset.labels):
            raise DataError(
                f"{subset.name}: {dummies} of {len(subset.labels)} labels are the builder's dummy, [[0]]. "
                "Build the set with its file of solutions to score it"
            )


def _array(path: Path) -> np.ndarray:
    try:
        if path.is_file():
            return np.load(path, mmap_mode="r")
        with gzip.open(f"{path}.gz") as file:
            return np.load(file)
    except FileNotFoundError:
        raise DataError(f"{path} is missing") from None
    except (OSError, EOFError, ValueError) as error:
        raise DataError(f"{path} is not an array of tokens: {error}") from None


def _checked(subset: Subset) -> Subset:
    name, metadata, inputs, labels, identifiers, puzzles, groups = subset

    def divides(starts: np.ndarray, count: int) -> bool:
        has_ends = starts.ndim == 1 and len(starts) > 1 and (starts[0], starts[-1]) == (0, count)
        return bool(has_ends and (starts[1:] > starts[:-1]).all())

    if not all(np.issubdtype(array.dtype, np.integer) for array in subset[2:]):
        raise DataError(f"{name}: all five arrays must hold integers")
    if inputs.shape != labels.shape or inputs.shape[1:] != (metadata.seq_len,):
        raise DataError(
            f"{name}: inputs are {inputs.shape} and labels {labels.shape}, for a seq_len of {metadata.seq_len}"
        )
    if not (
        divides(puzzles, len(inputs)) and identifiers.shape == (len(puzzles) - 1,) and divides(groups, len(identifiers))
    ):
        raise DataError(f"{name}: puzzle_indices must divide the examples, and group_indices the puzzles")
    if not 0 <= identifiers.min() <= identifiers.max() < metadata.num_puzzle_identifiers:
        raise DataError(f"{name}: an identifier is not below num_puzzle_identifiers, {metadata.num_puzzle_identifiers}")
    return subset


class Dataset(SymbolTask):
    """`train` fills in the fields from the folder."""

    kind: str = "dataset"
    seq_len: PositiveInt = 16
    vocab_size: PositiveInt = 4
    identifiers: NonNegativeInt = 0  # 0 if all puzzles share one

    @property
    def tokens(self) -> int:
        return self.seq_len

    @property
    def vocabulary(self) -> int:
        return self.vocab_size

    @property
    def puzzle_ids(self) -> int:
        return self.identifiers

    def told_by(self, data: Data, split: Split = "train") -> dict[str, Any]:
        if data.synthetic:
            return {}
        metadata = read_metadata(self._folder(data), split)
        identifiers = metadata.num_puzzle_identifiers * (metadata.num_puzzle_identifiers > 1)
        return {"seq_len": metadata.seq_len, "vocab_size": metadata.vocab_size, "identifiers": identifiers}

    def examples(self, data: Data, device: torch.device) -> Callable[[Dice], Examples]:
        """A group, a puzzle of it and an example of that, each at random, so that every original counts alike."""
        subsets = self._subsets(data, "train")
        small = torch.int16 if self.vocab_size < 2**15 else torch.int32
        chunks = (each.read(slice(at, at + 4096)) for each in subsets for at in range(0, len(each.inputs), 4096))
        parts = [(ids, inputs.to(small), labels.to(small)) for ids, inputs, labels in chunks]
        ids, inputs, labels = (torch.cat(part).to(device) for part in zip(*parts, strict=True))
        puzzles, groups = (
            torch.from_numpy(
                np.concatenate([[0], *(np.diff(getattr(each, name)) for each in subsets)]).astype(np.int64)
            )
            .cumsum(0)
            .to(device)
            for name in ("puzzle_indices", "group_indices")
        )

        def member(starts: Tensor, whole: Tensor, dice: Dice) -> Tensor:
            return starts[whole] + dice.below(2**31) % (starts[whole + 1] - starts[whole])

        def draw(dice: Dice) -> Examples:
            rows = member(puzzles, member(groups, dice.below(len(groups) - 1), dice), dice)
            return Examples(self._puzzles(ids[rows], inputs[rows].long()), labels[rows].long())

        return draw

    def exam(self, data: Data, split: Split) -> Exam:
        require_labels(subsets := self._subsets(data, split))
        starts = np.cumsum([0, *(len(each.inputs) for each in subsets)])

        def place(number: int) -> int:
            return int(np.searchsorted(starts, number, side="right")) - 1

        def example(number: int) -> tuple[Tensor, Tensor, Tensor]:
            return subsets[place(number)].read(np.array([number - starts[place(number)]]))

        def mark(numbers: Tensor, answers: Tensor) -> dict[str, Tensor]:
            return scores(torch.cat([example(number)[2] for number in numbers.tolist()]), answers.cpu())

        def groups(number: int) -> dict[str, str]:
            return {"set": Path(subsets[place(number)].name).name} if len(subsets) > 1 else {}

        def vote(answers: Tensor, q_halt: Tensor) -> "Ballot":
            from .arc.ballot import Ballot  # that package builds on this module

            ballot = Ballot.for_folder(self._folder(data), self.identifiers)
            for number in range(len(answers)):
                ballot.add(*example(number), answers[number, None], q_halt[number, None])
            return ballot

        is_arc = subsets[0].metadata.is_arc and (self._folder(data) / "identifiers.json").is_file()
        name = f"{'made-up rows' if data.synthetic else self._folder(data).resolve().name} ({split})"
        return Exam(
            name,
            int(starts[-1]),
            lambda number: self._puzzles(*example(number)[:2])[0],
            mark,
            groups,
            vote=vote if is_arc else None,
        )

    def _puzzles(self, ids: Tensor, inputs: Tensor) -> Tensor:
        return torch.cat([ids[:, None], inputs], dim=1) if self.identifiers else inputs

    def _subsets(self, data: Data, split: Split) -> list[Subset]:
        if data.synthetic:
            inputs = np.random.default_rng(split == "test").integers(self.vocab_size, size=(_SYNTHETIC, self.seq_len))
            metadata, each = Metadata(vocab_size=self.vocab_size, seq_len=self.seq_len), np.arange(_SYNTHETIC + 1)
            return [Subset("made up", metadata, inputs, inputs[:, ::-1], 0 * each[1:], each, each)]
        for name, theirs in self.told_by(data, split).items():
            if theirs != getattr(self, name):
                raise DataError(
                    f"{data.folder}/{split} has {name} {theirs}, and the model was made for {getattr(self, name)}"
                )
        return read_split(self._folder(data), split)

    def _folder(self, data: Data) -> Path:
        if data.folder is None:
            raise DataError(f"the task {self.kind!r} needs a folder with train/ and test/: give it with --data")
        return data.folder


def scores(labels: Tensor, answers: Tensor) -> dict[str, Tensor]:
    counted = labels != IGNORED
    right = (counted & (answers == labels)).sum(1)
    return {"puzzle_accuracy": right == counted.sum(1), "cell_accuracy": right / counted.sum(1)}
