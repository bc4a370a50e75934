"""Tasks that make their own puzzles: a generator, a renderer and a judge."""

import hashlib
import json
import random
import zlib
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from PIL import Image
from pydantic import PositiveInt

from . import _cache
from .data import Data, DataError
from .dice import Dice
from .pairs import BLOCK, Facts, Pair, Pairs, PairTask, blocks, stacked
from .protocol import Examples, Split


class GeneratedTask(PairTask):
    revision: ClassVar[int] = 1  # raise it when `make` or `draw` changes, so that the cache is filled anew
    train_size: PositiveInt = 30_000
    test_size: PositiveInt = 1000

    @abstractmethod
    def make(self, split: Split, number: int, rng: random.Random) -> Facts:
        """A puzzle and its solution, in types that JSON holds. All chance comes from `rng`."""

    @abstractmethod
    def draw(self, facts: Facts) -> tuple[Image.Image, Image.Image]:
        """The puzzle and its solution, at any size."""

    def stored(self, data: Data, split: Split) -> Pairs:
        """The puzzles in `data.folder`, for a task that reads files too."""
        raise DataError(f"the task {self.kind!r} generates its puzzles and reads no folder: leave out --data")

    def generate(self, split: Split, numbers: range) -> list[Pair]:
        made = (self.make(split, number, random.Random(f"{split} {number}")) for number in numbers)
        # Through JSON, so that the judge meets the same types with the cache and without it.
        return [Pair(self.fitted(*self.draw(facts)), json.loads(json.dumps(facts))) for facts in made]

    def examples(self, data: Data, device: torch.device) -> Callable[[Dice], Examples]:
        if data.folder is None:
            self.require_room(self.train_size, device)  # before minutes go into generating them
        return super().examples(data, device)

    def sample(self, data: Data, count: int) -> Examples:
        if data.folder is not None:
            return super().sample(data, count)
        return stacked(self.generate("train", range(min(count, self.train_size))))

    def pairs(self, data: Data, split: Split) -> Pairs:
        if data.folder is not None:
            return self.stored(data, split)
        name, size = f"generated {self.kind} ({split})", self.train_size if split == "train" else self.test_size
        if size < BLOCK:
            return Pairs(name, size, lambda numbers: self.generate(split, numbers))
        return Pairs(name, size, _cache.filled(self._cache_name(), split, blocks(size), self.generate))

    def _cache_name(self) -> str:
        """The first pair is part of it, which notices most edits that come without a new `revision`."""
        (first,) = self.generate("train", range(1))
        settings = self.model_dump_json(exclude={"train_size", "test_size", "grid", "tolerance"})
        digest = hashlib.sha256(f"{self.revision} {settings} {first.facts}".encode() + first.pictures.tobytes())
        return f"{type(self).__name__.lower()}-{digest.hexdigest()[:16]}"


def split_of(puzzle: object) -> Split:
    """Where puzzles are so few that they recur, this keeps a fifth of them from ever being trained on."""
    return "train" if zlib.crc32(json.dumps(puzzle).encode()) % 5 else "test"
