"""Photos, scans and screenshots of 9 × 9 Sudoku puzzles."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..._images import open_picture
from ...data import DataError
from .._glyphs import split_cells
from .._judge import load_judge
from .._pictures import read_picture
from .._rules import FEWEST_CLUES, PuzzleError
from ..reading import Reading
from ._lattice import find_lattices
from ._networks import CellReader, load_photo_reader
from ._overlay import overlay
from ._patches import patches_of, pitch_of

MOST_PIXELS = 110_000_000
_KEPT_SIDE = 2400  # of the photo that is read, and that the answer is drawn on
_MUCH_DOUBT, _ZOOMS = 0.15, (1.3, 1.7)  # in cells. Then the digits may be tiny, and a closer look far clearer
_SURE = 0.9
_JUDGES_DOUBT = 2.0  # a temperature: the judge is far too sure of its mistakes


class Photo(NamedTuple):
    """One grid of it."""

    image: Image.Image
    centres: np.ndarray  # (9, 9, 2) in its pixels, counted as the digits stand upright

    def with_answer(self, clues: Tensor, grid: Tensor, marked: tuple[int, ...]) -> Image.Image:
        """Blanks are filled, each clue has its reading in a corner, and the `marked` cells get a red frame."""
        return overlay(self.image, self.centres, clues.tolist(), grid.tolist(), marked)


@torch.no_grad()
def read_puzzles_in(source: Any, name: object = None) -> list[tuple[Reading, Photo | None]]:
    """Every puzzle in a picture or its file. A drawing like the renderer's has no photo. Raises PuzzleError."""
    name, drawing = source if name is None else name, None
    with suppress(PuzzleError):
        drawing = read_picture(source)
    if drawing is not None and (digits := load_judge().read(drawing)[0]).any():
        logits = torch.cat([torch.where(digits > 0, -99.0, 99.0)[:, None], load_judge()(split_cells(drawing))], dim=1)
        return [(Reading.seen(logits / _JUDGES_DOUBT), None)]
    try:
        image = open_picture(source, name, MOST_PIXELS, _KEPT_SIDE)
    except DataError as error:
        raise PuzzleError(str(error)) from None

    pixels, networks = np.asarray(image), load_photo_reader()
    if np.ptp(pixels, axis=(0, 1)).max() < 8:
        raise PuzzleError(f"{name}: the picture is blank")
    lattices = [each.centres for each in find_lattices(pixels, networks.finder)]
    grids = _in_reading_order([centres for centres in lattices if centres.shape[:2] == (9, 9)])
    read = (_read_upright(pixels, centres, networks.reader) for centres in grids)
    filled = [(logits, centres, _count_clues(logits)) for logits, centres in read]
    # Beside a puzzle, a grid with fewer digits than any puzzle has is a spare one, or no grid at all.
    if least := min(FEWEST_CLUES, max((count for *_, count in filled), default=0)):
        return [(Reading.seen(logits), Photo(image, centres)) for logits, centres, count in filled if count >= least]
    if grids:
        raise PuzzleError(f"{name}: the grid shows no digits that can be read")
    found = f", but one of {' × '.join(map(str, lattices[0].shape[:2]))} cells" if lattices else ""
    raise PuzzleError(f"{name}: no 9 × 9 grid was found{found}; only 9 × 9 puzzles are read, and all must show")


def _count_clues(logits: Tensor) -> int:
    """Only sure ones, of which a pattern such as a dotted wallpaper has none."""
    return int((logits.softmax(1)[:, 1:] > _SURE).sum())


def _read_upright(pixels: np.ndarray, centres: np.ndarray, reader: CellReader) -> tuple[Tensor, np.ndarray]:
    def read(zoom: float = 1) -> tuple[Tensor, Tensor]:
        logits, turns = reader(torch.from_numpy(patches_of(pixels, centres, zoom))[None])
        return logits[0], turns

    def doubt(logits: Tensor) -> float:
        return float((1 - logits.softmax(1).amax(1)).sum())

    logits, turns = read()
    if turn := int(turns.argmax()):
        centres = np.rot90(centres, -turn)
        logits, _ = read()
    if doubt(logits) > _MUCH_DOUBT:
        closer = min((read(zoom)[0] for zoom in _ZOOMS), key=doubt)
        logits = closer if doubt(closer) < doubt(logits) / 3 else logits
    return logits, centres


def _in_reading_order(grids: list[np.ndarray]) -> list[np.ndarray]:
    """Row by row, and those that are much smaller than the largest, as yesterday's solution is, come last."""
    largest, ordered = max(map(pitch_of, grids), default=0), list[np.ndarray]()
    while grids:
        grids.sort(key=lambda each: (pitch_of(each) < 0.7 * largest, each[4, 4, 1]))
        count = next((n for n, each in enumerate(grids) if abs(each[4, 4, 1] - grids[0][4, 4, 1]) > 4 * largest), None)
        ordered += sorted(grids[:count], key=lambda each: (pitch_of(each) < 0.7 * largest, each[4, 4, 0]))
        grids = grids[count:] if count else []
    return ordered
