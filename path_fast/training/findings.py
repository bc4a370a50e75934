"""What a run tells and shows of the puzzle that it is learning."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .._files import writing
from ..models.grid_thinker import READ_ALIKE, GridThinker
from ..tasks import Layout
from ..tasks._images import to_picture
from .log import say
from .survey import Survey, cells_at, mean_pictures

SYMBOLS, GROUPS = "symbols.png", "groups.png"
_EXAMPLES, _GROUPS_A_ROW = 12, 9
_LEARNED = 0.9  # of the held-out puzzles
_FEW_PAIRS = 1000


class Findings(NamedTuple):
    """Of a run whose model a survey has sized."""

    model: GridThinker
    survey: Survey
    network: Any

    def begin(self, folder: Path) -> None:
        _draw_symbols(self.survey, folder)
        say(_summary(self.survey, self.network.layout, self.model.orbits or ()))
        say(f"{folder / SYMBOLS} shows them, and {GROUPS} will show the groups of cells")

    def draw(self, folder: Path) -> None:
        _draw_groups(self.network.thinker.L_level.table, folder)

    def conclude(self, metrics: dict[str, float], was_hurried: bool, searched: bool) -> None:
        say(_verdict(metrics, self.survey, was_hurried, searched))


def _summary(survey: Survey, layout: Layout, orbits: tuple[int, ...]) -> str:
    roles, kinds = survey.roles, len({*orbits})
    symmetry = "interchangeable" if kinds == 1 else f"{'not' if kinds == len(orbits) else 'partly'} interchangeable"
    colours = "grey" if layout.channels == 1 else "colour"
    parts = [
        f"{layout.grid} × {layout.grid} cells, taken at {layout.size} pixels in {colours}",
        f"{survey.symbols} symbols{', counting none' * (not roles.is_visible.all())}, {symmetry}",
        f"{roles.open_grounds} kinds of cell to fill in, such as colours" * (roles.open_grounds > 1),
        f"{roles.fixed_grounds} kind{'s' * (roles.fixed_grounds > 1)} of cell that is never filled in"
        * (roles.fixed_grounds > 0),
    ]
    held_out = f", of which {survey.held_out} are held out" * (survey.held_out > 0)
    return f"found in {len(survey.pictures):,} pairs{held_out}: {'; '.join(filter(None, parts))}"


def best_share(metrics: dict[str, float]) -> float:
    return max(metrics.get(name, 0) for name in ("puzzle_accuracy", READ_ALIKE))


def _verdict(metrics: dict[str, float], survey: Survey, was_hurried: bool, searched: bool) -> str:
    """From the last exam."""
    solved = metrics["puzzle_accuracy"]
    result = f"it solves {solved:.0%} of the {'held-out' if survey.held_out else 'fresh'} puzzles that it was set"
    if metrics.get(READ_ALIKE, 0) > solved + 1 - _LEARNED:
        result = (
            f"its answers read as the solutions do in {metrics[READ_ALIKE]:.0%} of the held-out puzzles, and match "
            f"their pixels in {solved:.0%}. For handwriting, go by {READ_ALIKE} in `eval`, or add a judge"
        )
    if best_share(metrics) >= _LEARNED or not searched:  # only a search can be expected to solve nearly all
        return result
    advice = [
        f"Look at {SYMBOLS}: if a row mixes symbols, or a symbol has two rows, set model.symbols or task.grid",
        "If a puzzle has several solutions, a right answer can differ from the picture: add a judge",
        f"{len(survey.pictures):,} pairs are few: give some thousands" * (len(survey.pictures) < _FEW_PAIRS),
        "Give it more --minutes" if was_hurried else "Raise stages.thinker.steps with --minutes, or model.hidden_size",
        f"If {GROUPS} lacks groups that you know of, list them all in model.known_groups",
    ]
    return "\n- ".join([f"it has NOT learned the puzzle well: {result}", *filter(None, advice)])


def _draw_symbols(survey: Survey, folder: Path) -> None:
    """A row for each symbol, and then for each ground: its mean, and some of the cells that were taken for it."""
    (given, solved), grounds = survey.roles.codes.cpu().unbind(1), survey.roles.grounds.cpu()
    labels = torch.stack([torch.where(given < survey.symbols, given, survey.symbols + grounds), solved], dim=1)
    labels[:, 1] = torch.where(solved < survey.symbols, solved, labels[:, 0])
    pictures, count, grid = survey.pictures.cpu(), int(labels.max()) + 1, math.isqrt(labels.shape[2])
    sheet = mean_pictures(pictures, labels, count)[:, None].repeat(1, 1 + _EXAMPLES, 1, 1, 1)
    for label, row in enumerate(sheet):
        if len(members := (labels.flatten() == label).nonzero()[:, 0]):
            row[1:] = cells_at(pictures, grid, members[torch.linspace(0, len(members) - 1, _EXAMPLES).long()]) / 255
    _save(sheet, folder / SYMBOLS, 2)


def _draw_groups(table: Tensor, folder: Path) -> None:
    """A board for each group that is not empty, on which its cells are bright."""
    rows, side = table.detach().float().cpu(), math.isqrt(table.shape[1])
    rows = rows[rows.any(1)] / rows.max().clamp(min=1e-9)
    rows = rows[(rows > rows.amax(1, keepdim=True) / 2).byte().argmax(1).argsort(stable=True)]
    rows = F.pad(rows, (0, 0, 0, -len(rows) % _GROUPS_A_ROW if len(rows) else _GROUPS_A_ROW))
    _save(rows.view(-1, _GROUPS_A_ROW, 1, side, side), folder / GROUPS, 10)


def _save(tiles: Tensor, file: Path, scale: int) -> None:
    """(rows, columns, channels, height, width), with grey between them."""
    sheet = F.pad(
        F.pad(tiles, (0, 1, 0, 1), value=0.5).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2), (1, 0, 1, 0), value=0.5
    )
    picture = to_picture(sheet)
    with writing(file) as staged:
        picture.resize((scale * picture.width, scale * picture.height), Image.Resampling.NEAREST).save(staged, "PNG")
