"""What the training loop and a solver ask of a task."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..settings import Plugin
from ._images import to_bytes
from .data import Data
from .dice import Dice

if TYPE_CHECKING:
    from .answers import Format
    from .familiar import Familiar
    from .symbols.arc.ballot import Ballot

Split = Literal["train", "test"]
IGNORED = -100  # a token of a solution that does not count, as in PyTorch's cross-entropy
Extreme = Literal["max", "min"]


class Examples(NamedTuple):
    """Pictures are (rows, channels, size, size) in [0, 1], and symbols are (rows, tokens) integers."""

    puzzles: Tensor
    solutions: Tensor


class Exam(NamedTuple):
    """Puzzles to be scored. A puzzle looks the same whichever others are asked with it."""

    name: str
    size: int
    puzzle: Callable[[int], Tensor]
    # From puzzles' numbers and their answers to one value a puzzle for each metric. "puzzle_accuracy" is boolean.
    # NaN leaves a puzzle out of a metric. A row of values a puzzle is a profile, such as accuracy by cell.
    mark: Callable[[Tensor, Tensor], dict[str, Tensor]]
    groups: Callable[[int], dict[str, str]] = lambda _: {}  # what a puzzle is reported under, such as {"size": "5"}
    # Of several tries, a boolean score counts if any has it and another is averaged, unless the best is named here.
    best: Mapping[str, Extreme] = {}
    solution: Callable[[int], Tensor] | None = None  # of a task that has its picture at hand
    vote: Callable[[Tensor, Tensor], "Ballot"] | None = None  # ARC's, from the first answers and their halting logits
    is_labelled: bool = True


class Layout(NamedTuple):
    size: int  # of a square picture, in pixels
    channels: int
    grid: int  # the Thinker has grid × grid tokens


class Task(Plugin):
    home: ClassVar[str] = __package__
    subpackages = ("pictures", "symbols")
    judged_by_rules: ClassVar[bool] = False  # "puzzle_accuracy" needs no solution, so a solver could check it too

    @abstractmethod
    def examples(self, data: Data, device: torch.device) -> Callable[[Dice], Examples]:
        """A function that draws training examples. It runs in a CUDA graph: fixed shapes, and nothing read back."""

    @abstractmethod
    def exam(self, data: Data, split: Split) -> Exam: ...

    def told_by(self, data: Data) -> dict[str, Any]:
        """Fields that are the data's to set, such as its vocabulary. A new run takes them on."""
        return {}

    def found_in(self, data: Data) -> dict[str, Any]:
        """Fields that a recipe has left for the data to show. A resumed run keeps what was found."""
        return {}

    def format(self) -> "Format | None":
        """How a solver reads and judges users' puzzles. Without one they are pictures, which it paints unjudged."""
        return None

    def regions(self) -> Tensor:
        """(kinds, tokens) numbers of the regions that each token lies in, from which a position table can start."""
        raise ValueError(f"the task {self.kind!r} has no regions for a position table to start from")

    def relations(self) -> Tensor:
        """(tokens, tokens) numbers that are equal where two pairs of tokens lie alike, by which weights can be tied."""
        return torch.stack([(each[:, None] == each) * 2**kind for kind, each in enumerate(self.regions())]).sum(0)


class PictureTask(Task):
    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    def taken(self, picture: Image.Image) -> np.ndarray:
        """A picture of any size as a model sees it: (channels, size, size) bytes."""
        return to_bytes(picture, self.layout.size, self.layout.channels)

    def put_back(self, answer: Image.Image, puzzle: Image.Image) -> Image.Image:
        """A model's picture in the size of the puzzle that it answers."""
        return answer.resize(puzzle.size, Image.Resampling.BICUBIC)

    def sample(self, data: Data, count: int) -> Examples:
        """Up to `count` training examples on the CPU, without the cost of them all."""
        cpu = torch.device("cpu")
        return self.examples(data, cpu)(Dice(count, cpu, generator=torch.Generator().manual_seed(0)))

    def keeps(self, familiar: "Familiar", puzzles: Tensor, answers: Tensor) -> list[bool]:
        """Whether each painted answer is still a picture of its puzzle."""
        return [*map(familiar.keeps, puzzles, answers)]


class SymbolTask(Task):
    """Puzzles are rows of tokens, read row by row from a square grid."""

    blank: ClassVar[int | None] = None  # in a puzzle that is solved by filling blanks, with the tokens above this one

    @property
    @abstractmethod
    def tokens(self) -> int: ...

    @property
    @abstractmethod
    def vocabulary(self) -> int: ...

    @property
    def puzzle_ids(self) -> int:
        """How many identifiers its puzzles have. If any, a puzzle's row begins with its own, before the tokens."""
        return 0

    @property
    def outputs(self) -> int:
        """The vocabulary of a solution."""
        return self.vocabulary

    @property
    def alphabet(self) -> str:
        """A character to draw for each token."""
        raise ValueError(f"the task {self.kind!r} does not say how its tokens are drawn")

    def format(self) -> "Format":
        from .formats import TokenFormat

        return TokenFormat(self)

    def decode(self, logits: Tensor) -> Tensor:
        """(..., tokens, outputs) to answers."""
        return logits.argmax(-1)
