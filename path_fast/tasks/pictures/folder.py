"""A task without code: a folder of puzzle and solution pictures. An answer is compared with its solution."""

import logging
import re
import unicodedata
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from PIL import Image, ImageOps
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor

from ..._pictures import FORMATS, SUFFIXES
from .. import cells
from .._images import WHOLE, Frame, open_picture, pasted, to_bytes
from ..data import Data, DataError
from ..pairs import Facts, Pair, Pairs, PairTask, Scores
from ..protocol import Split
from ._lattice import MOST_CELLS, Axis, find_axis

_PUZZLE = {"puzzle", "input", "in", "question", "problem", "unsolved", "source", "image", "img", "before"}
_SOLUTION = {"solution", "sol", "solved", "output", "out", "answer", "target", "label", "mask", "gt", "after"}
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "validation")
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
_LAYOUT = "Name them as in puzzles/1.png and solutions/1.png, or 1.png and 1_solution.png"
_SYNTHETIC = 4
_SURVEYED, _SURVEYED_SIDE = 100, 400  # pairs, and their pixels, in which a grid is looked for
_SMALLEST_CELL, _USUAL_CELL = 8, 16  # pixels
_WIDEST_FRAME = MOST_CELLS  # a board with fewer rows than columns is filled up to a square
_OF_THE_CHANGE = 0.6
_GREY = 0.1  # the most that a grey pixel's channels differ by
Name = tuple[str, ...]  # the words that a puzzle's path shares with its solution's


class Pictures(PairTask):
    kind: str = "pictures"
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.1  # held out by name, if no pictures are named as a test
    # With 0, a new run finds each of these three in the pictures.
    channels: Literal[0, 1, 3] = 3  # type: ignore[assignment]
    pixels: Literal[0] | Annotated[int, Field(ge=16, le=1024)] = 144
    grid: NonNegativeInt = 12
    frame: Frame | None = None  # of the board. None is the whole picture, or what is found with one of those three

    @model_validator(mode="after")
    def _check_frame(self) -> Self:
        left, top, right, bottom = self.frame or WHOLE
        if not (-1 <= left < right <= _WIDEST_FRAME and -1 <= top < bottom <= _WIDEST_FRAME):
            raise ValueError("frame is the board's left, top, right and bottom, in shares of the picture")
        return self

    def found_in(self, data: Data) -> dict[str, Any]:
        """If no grid shows, `grid` and `pixels` stay as they are."""
        if self.channels and self.pixels and self.grid:
            return {}
        pictures = self._first_pictures(data)
        found: dict[str, Any] = {"channels": self.channels or (3 if np.ptp(pictures, axis=1).max() > _GREY else 1)}
        across, down = (find_axis(each, self.grid or None) for each in (pictures, pictures.swapaxes(2, 3)))
        if self.grid and not (across and down):
            across = down = Axis(self.grid, 0, 1)
        if not (across and down):
            return found
        grid = max(across.cells, down.cells)
        cell = min(_USUAL_CELL, pictures.shape[3] * (across.end - across.start) / across.cells)
        across, down = across.extended(grid), down.extended(grid)
        frame = self.frame or tuple(round(float(edge), 5) for edge in (across.start, down.start, across.end, down.end))
        cell = min(max(_SMALLEST_CELL, round(self.pixels / grid or cell)), 1024 // grid)
        return found | {"grid": grid, "pixels": grid * cell, "frame": frame}

    def taken(self, picture: Image.Image) -> np.ndarray:
        return to_bytes(picture, self.pixels, self.channels, self.frame or WHOLE)

    def put_back(self, answer: Image.Image, puzzle: Image.Image) -> Image.Image:
        return pasted(answer, puzzle, self.frame or WHOLE)

    def pairs(self, data: Data, split: Split) -> Pairs:
        if data.synthetic:
            return Pairs(
                f"made-up mirror images ({split})", _SYNTHETIC, lambda ns: [self._make_up(split, n) for n in ns]
            )
        files, name = self._files(data, split), f"{Path(data.folder or '').resolve().name} ({split})"
        return Pairs(name, len(files), lambda numbers: [self._read(*files[n]) for n in numbers])

    def _files(self, data: Data, split: Split) -> list[tuple[Path, Path]]:
        if data.folder is None:
            raise DataError(f"the task {self.kind!r} needs a folder of puzzles and solutions: give it with --data")
        files = self._split(_paired(data.folder), data.folder)[split]
        if not files:
            raise DataError(f"{data.folder} has no {split} pairs")
        return files

    def _first_pictures(self, data: Data) -> np.ndarray:
        """Puzzles and solutions in the first one's proportions, as (pictures, 3, height, width) in [0, 1]."""
        files = [file for pair in self._files(data, "train")[:_SURVEYED] for file in pair]
        size = open_picture(files[0], files[0], shrink_to=_SURVEYED_SIDE).size
        pictures = [np.asarray(open_picture(file, file).resize(size, Image.Resampling.BOX)) for file in files]
        return np.stack(pictures).transpose(0, 3, 1, 2) / np.float32(255)

    def _tolerance(self, change: float) -> float:
        """Where a solution differs from its puzzle only faintly, the puzzle itself must not pass for it."""
        return min(self.tolerance, _OF_THE_CHANGE * change) if change else self.tolerance

    def _mistaken(self, puzzle: Tensor, solution: Tensor, answer: Tensor) -> Tensor:
        """A thin X and a thin O differ little in a mean. But an X lies far nearer to the pair's other Xs."""
        if self.pixels % self.grid or self.grid > MOST_CELLS:
            return torch.tensor(False)
        painted, *shown = cells.split(torch.stack([answer, solution, puzzle]), self.grid).flatten(2)
        nearest, which = torch.cdist(painted, others := torch.cat(shown)).min(1)
        step = max(1, self.pixels // self.grid // 16)  # a symbol may stand a little off its place
        moved = [solution.roll((down * step, right * step), (1, 2)) for down in range(-2, 3) for right in range(-2, 3)]
        own = (cells.split(torch.stack(moved), self.grid).flatten(2) - painted).norm(dim=2).amin(0)
        is_another = (others[which] - shown[0]).abs().amax(1) > self.tolerance
        return (is_another & (2 * nearest < own)).view(self.grid, self.grid)

    def _judged(self, facts: Facts, answer: Image.Image) -> Scores:
        """A judge gets the puzzle and its solution as they are in the folder, and the answer in their size."""
        if not self.has_judge:
            return {}
        shown = {name: open_picture(each, each) if isinstance(each, Path) else each for name, each in facts.items()}
        return self.judge(shown, self.put_back(answer, shown["puzzle"]))

    def _split(self, pairs: dict[Name, tuple[Path, Path]], folder: Path) -> dict[Split, list[tuple[Path, Path]]]:
        lots = {name: zlib.crc32(" ".join(name).encode(errors="replace")) / 2**32 for name in pairs}
        named = defaultdict(list)
        for name in sorted(pairs, key=lambda name: (lots[name], name)):
            named[next((_SPLITS[word] for word in name if word in _SPLITS), "train")].append(name)
        train, test = named["train"], named["test"] or named["validation"]
        if named["test"] and named["validation"]:
            _note(f"{folder}: {len(named['validation'])} validation pairs are left out, as there is a test")
        if not test:  # a pair stays on its side when others are added
            if len(train) == 1:
                raise DataError(f"{folder} has one pair, and training and the test each need some")
            held = min(max(1, sum(lots[name] < self.test_share for name in train)), len(train) - 1)
            train, test = train[held:], train[:held]
        return {"train": [pairs[name] for name in train], "test": [pairs[name] for name in test]}

    def _read(self, *files: Path) -> Pair:
        puzzle, solution = (open_picture(file, file) for file in files)
        if abs(puzzle.width * solution.height / (puzzle.height * solution.width) - 1) > 0.02:
            sizes = [f"{file} is {p.width} × {p.height}" for file, p in zip(files, (puzzle, solution), strict=True)]
            raise DataError(f"{' and '.join(sizes)}: a puzzle and its solution need the same proportions")
        return Pair(self.fitted(puzzle, solution), {"puzzle": files[0], "solution": files[1]})

    def _make_up(self, split: Split, number: int) -> Pair:
        blocks = np.random.default_rng([split == "test", number]).integers(2, size=(4, 4, 3), dtype=np.uint8) * 255
        puzzle = Image.fromarray(blocks).resize((self.pixels,) * 2, Image.Resampling.NEAREST)
        return Pair(self.fitted(puzzle, solution := ImageOps.mirror(puzzle)), {"puzzle": puzzle, "solution": solution})


def _paired(folder: Path) -> dict[Name, tuple[Path, Path]]:
    """A picture is a solution if a word of its path says so."""
    files = [file.relative_to(folder) for file in _files(folder)]
    pictures = [file for file in files if file.suffix.lower() in SUFFIXES]
    if others := sorted({*files} - {*pictures}):
        cause = f"{len(others)} files, such as {others[0]}, are not {', '.join(FORMATS)}"
        if not pictures:
            raise DataError(f"{folder} has no pictures: {cause}")
        _note(f"{folder}: {cause}, and are left out")
    if not pictures:
        raise DataError(f"{folder} has no pictures. {_LAYOUT}")
    while len({file.parts[0] for file in pictures}) == 1 and _is_wrapper(pictures[0]):
        folder, pictures = folder / pictures[0].parts[0], [Path(*file.parts[1:]) for file in pictures]
    puzzles: dict[Name, Path] = {}
    solutions: dict[Name, Path] = {}
    for file in pictures:
        words = _words(str(file.with_suffix("")))
        side = solutions if _SOLUTION.intersection(words) else puzzles
        if (name := tuple(word for word in words if word not in _PUZZLE | _SOLUTION)) in side:
            raise DataError(f"{side[name]} and {folder / file} have the same place in one pair. {_LAYOUT}")
        side[name] = folder / file
    for side, other, lacking in ((puzzles, solutions, "solution"), (solutions, puzzles, "puzzle")):
        if alone := [file for name, file in side.items() if name not in other]:
            raise DataError(
                f"{alone[0]} has no {lacking}{f', nor have {len(alone) - 1} more' * (len(alone) > 1)}. {_LAYOUT}"
            )
    return {name: (puzzles[name], solutions[name]) for name in puzzles}


def _is_wrapper(file: Path) -> bool:
    """Whether its first folder, which holds everything, is only an archive's name, such as "puzzles and solutions"."""
    return len(file.parts) > 1 and not _SPLITS.keys() & _words(file.parts[0])


def _files(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    if folder.resolve() in above:  # a link that leads back up
        return []
    entries = [
        entry for entry in sorted(folder.iterdir()) if entry.name[0] != "." and entry.name.lower() not in _CLUTTER
    ]
    return [file for e in entries for file in (_files(e, (*above, folder.resolve())) if e.is_dir() else [e])]


def _words(text: str) -> list[str]:
    """ "Solutions/MazeOut_007" has solution, maze, out and 7."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", unicodedata.normalize("NFC", text))
    words = [word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", parted.casefold())]
    return [word[:-1] if word[-1] == "s" and word[:-1] in _PUZZLE | _SOLUTION else word for word in words]


def _note(message: str) -> None:
    logging.getLogger(__name__).warning(message)
