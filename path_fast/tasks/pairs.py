"""Tasks whose examples are a fixed set of picture pairs, held on the device as bytes."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import psutil
import torch
import torch.nn.functional as F
from PIL import Image
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor
from tqdm import tqdm

from ..settings import Share
from ._images import to_picture
from .data import Data, DataError
from .dice import Dice
from .protocol import Exam, Examples, Extreme, Layout, PictureTask, Split

BLOCK = 100  # pairs that are read, generated and cached together
_EXAM_BYTES = 2**29  # of pictures that an exam keeps at hand
Facts = dict[str, Any]  # what a task knows of one puzzle
Scores = dict[str, bool | float]


class Pair(NamedTuple):
    pictures: np.ndarray  # (2, channels, size, size) bytes: the puzzle and its solution
    facts: Facts


class Pairs(NamedTuple):
    name: str
    size: int
    read: Callable[[range], list[Pair]]  # one block. Several threads call it at once.


@dataclass(frozen=True)
class Pool:
    """Draws training examples."""

    pictures: Tensor  # (pairs, 2, channels, size, size) bytes

    def __call__(self, dice: Dice) -> Examples:
        return Examples(*(self.pictures[dice.below(len(self.pictures))] / 255).unbind(1))


class PairTask(PictureTask):
    best: ClassVar[Mapping[str, Extreme]] = {}  # as in `Exam`
    channels: Literal[1, 3] = 3  # grey, or colour
    pixels: Annotated[int, Field(ge=16, le=1024)] = 144  # every picture is stretched to a square of this side
    grid: PositiveInt = 12  # the Thinker has grid × grid tokens
    tolerance: Share = 0.25  # how far the mean of 3 × 3 pixels may be from the solution's, in a cell that counts

    @abstractmethod
    def pairs(self, data: Data, split: Split) -> Pairs: ...

    def judge(self, facts: Facts, answer: Image.Image) -> Scores:
        """Scores by the task's rules. They replace those of the comparison with the solution that have their names."""
        return {}

    @property
    def has_judge(self) -> bool:
        return type(self).judge is not PairTask.judge

    def groups(self, facts: Facts) -> dict[str, str]:
        """What results are broken down by, such as {"size": "5"}."""
        return {}

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        if self.grid > self.pixels > 0:
            raise ValueError(f"a grid of {self.grid} is finer than the {self.pixels} pixels")
        return self

    @property
    def layout(self) -> Layout:
        return Layout(self.pixels, self.channels, self.grid)

    @property
    def pair_bytes(self) -> int:
        return 2 * self.channels * self.pixels**2

    def fitted(self, puzzle: Image.Image, solution: Image.Image) -> np.ndarray:
        return np.stack([self.taken(puzzle), self.taken(solution)])

    def require_room(self, count: int, device: torch.device) -> None:
        needed = count * self.pair_bytes
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
        if needed > free:
            sizes = f"{count:,} pairs take {needed / 1e9:.1f} GB, and {device} has {free / 1e9:.1f} GB free"
            raise DataError(f"{sizes}: take fewer, or lower task.pixels")

    def examples(self, data: Data, device: torch.device) -> Callable[[Dice], Examples]:
        pairs = self.pairs(data, "train")
        self.require_room(pairs.size, device)
        pool = torch.empty(pairs.size, 2, self.channels, self.pixels, self.pixels, dtype=torch.uint8, device=device)

        def fill(numbers: range) -> None:
            pool[numbers.start : numbers.stop] = torch.from_numpy(np.stack([p.pictures for p in pairs.read(numbers)]))

        parts = blocks(pairs.size)
        with ThreadPoolExecutor() as threads:  # zlib and Pillow release the GIL
            list(tqdm(threads.map(fill, parts), "reading", len(parts), leave=False, disable=None))
        return Pool(pool)

    def sample(self, data: Data, count: int) -> Examples:
        pairs = self.pairs(data, "train")
        return stacked([pair for block in blocks(pairs.size)[: -(-count // BLOCK)] for pair in pairs.read(block)])

    def exam(self, data: Data, split: Split) -> Exam:
        pairs = self.pairs(data, split)
        kept = max(1, _EXAM_BYTES // (BLOCK * self.pair_bytes))
        parts, read = blocks(pairs.size), functools.lru_cache(kept)(pairs.read)

        def pair(number: int) -> Pair:
            return read(parts[number // BLOCK])[number % BLOCK]

        def mark(numbers: Tensor, answers: Tensor) -> dict[str, Tensor]:
            answers = answers.float().nan_to_num().clamp(0, 1).cpu()
            scores = [self._scores(pair(n), answer) for n, answer in zip(numbers.tolist(), answers, strict=True)]
            return {name: torch.from_numpy(np.array([each[name] for each in scores])) for name in scores[0]}

        def picture(side: int, number: int) -> Tensor:
            return torch.from_numpy(pair(number).pictures[side]) / 255

        puzzle, solution = (functools.partial(picture, side) for side in (0, 1))
        return Exam(pairs.name, pairs.size, puzzle, mark, lambda n: self.groups(pair(n).facts), self.best, solution)

    def _scores(self, pair: Pair, answer: Tensor) -> Scores:
        puzzle, solution = torch.from_numpy(pair.pictures) / 255
        error, change = (
            F.avg_pool2d(each - solution, 3, 1, 1, count_include_pad=False).abs() for each in (answer, puzzle)
        )
        right = F.adaptive_max_pool2d(error, self.grid).amax(0) <= self._tolerance(float(change.max()))
        right &= ~self._mistaken(puzzle, solution, answer)
        compared = {"puzzle_accuracy": bool(right.all()), "cell_accuracy": right.double().mean().item()}
        return compared | self._judged(pair.facts, to_picture(answer))

    def _tolerance(self, change: float) -> float:
        return self.tolerance

    def _mistaken(self, puzzle: Tensor, solution: Tensor, answer: Tensor) -> Tensor:
        """(grid, grid) cells that are wrong, though they may lie within the tolerance."""
        return torch.tensor(False)

    def _judged(self, facts: Facts, answer: Image.Image) -> Scores:
        return self.judge(facts, answer)


def stacked(pairs: list[Pair]) -> Examples:
    return Examples(*(torch.from_numpy(np.stack([pair.pictures for pair in pairs])) / 255).unbind(1))


def blocks(size: int) -> list[range]:
    return [range(start, min(start + BLOCK, size)) for start in range(0, size, BLOCK)]
