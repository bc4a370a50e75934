"""A PaTh for grids of symbols, which is sized by a survey of its pictures and learns which cells constrain each other.

Its encoder reads codes, its Thinker has groups, and its Painter takes each cell as one pixel with many channels.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from ..reference.groups import FEATURE_MULTIPLE
from ..reference.painter import as_patches
from ..settings import Share
from ..tasks import Exam, Layout, Task
from ._tying import Orbits
from ._unet import Widths, layout_of
from .painter_thinker import PainterThinker, PaTh

READ_ALIKE, _PLAUSIBLE, _SURE = "read_alike", 0.01, 0.9
_GROUPS_A_LINE = 5  # for each row of the board. Sudoku needs 3, and those that are not needed end empty
_GUESSED, _FIRST_MEMBERSHIP = 0.75, 0.7  # the share of them that may start from the survey, and their entries
_FAINT_CELL, _FAINT_GROUP = 0.2, 0.2  # shares of a group's strongest cell, and of the strongest group
_ASYMMETRY = 0.3  # of their first weights, between symbols that are not interchangeable


class GridThinker(PainterThinker):
    """A new run sets the fields of `found_by`."""

    kind: str = "grid-thinker"
    symbols: PositiveInt | None = None
    orbits: tuple[NonNegativeInt, ...] | None = None  # for each symbol; equal where they are interchangeable
    grounds: NonNegativeInt = 0
    regions: NonNegativeInt = 0  # of the grounds
    margin: tuple[NonNegativeInt, ...] = ()
    # Each lists its cells, counted from 0 row by row. If any are given, no others are learned.
    known_groups: tuple[tuple[NonNegativeInt, ...], ...] = ()
    # From this point of a stage on, the table's faint entries are 0. Its rate has to be 0 by then, since an entry that
    # chance takes below the limit never comes back.
    pruned_from: Share = 0.4
    puzzle_features: NonNegativeInt = 15  # that the adapter sees of each cell of the puzzle
    hidden_size: PositiveInt = 64  # at least. Each head has a multiple of 16 features
    num_layers: PositiveInt = 1
    h_cycles: PositiveInt = 1
    encoder_widths: Widths = (32, 32, 32)
    painter_widths: Widths = (64,)
    painter_layers_per_block: PositiveInt = 1

    @property
    def declared_symbols(self) -> int | None:
        return self.symbols

    def found_by(self, survey: Any, task: Task) -> dict[str, Any]:
        (size, _, grid), roles, heads = layout_of(task), survey.roles, survey.symbols
        if self.orbits is not None and len(self.orbits) != heads:
            raise ValueError(f"model.orbits has {len(self.orbits)} numbers, and the pictures show {heads} symbols")
        return {
            "symbols": heads,
            "orbits": self.orbits or survey.orbits,
            "grounds": roles.open_grounds + roles.fixed_grounds,
            "regions": roles.open_grounds * (roles.open_grounds > 1),
            "margin": roles.margin,
            "groups": len(self.known_groups) or self.groups or _GROUPS_A_LINE * grid,
            "num_heads": heads,
            "hidden_size": heads * FEATURE_MULTIPLE * math.ceil(self.hidden_size / heads / FEATURE_MULTIPLE),
            "encoder_codes": survey.blank,
            "out_features": survey.blank,
            "painter_patch": size // grid,
        }

    def steering_settings(self, layout: Layout) -> dict[str, Any]:
        if self.orbits is None:
            raise ValueError("a grid-thinker is sized by a survey of its pictures, which `path-fast train` makes")
        if self.mlp_t or self.coupling != "controlnet" or layout.size % layout.grid:
            raise ValueError("a grid-thinker takes whole cells and the coupling 'controlnet', and no mlp_t")
        settings = super().steering_settings(layout)
        return {name: settings[name] for name in settings.keys() - {"symbols", "orbits", "known_groups", "pruned_from"}}

    def build(self, task: Task) -> PaTh:
        network = super().build(task)
        network.tying = Structure(self, network)
        return network

    def with_own_scores(self, exam: Exam, task: Task, network: Any) -> Exam:
        """Whether its encoder reads an answer as it reads the solution. Pixels cannot tell that of handwriting."""
        encoder, solution = getattr(network, "steering", network).encoder, exam.solution
        if solution is None:
            return exam

        def mark(numbers: Tensor, answers: Tensor) -> dict[str, Tensor]:
            shown = (answers, *(torch.stack([*map(side, numbers.tolist())]) for side in (exam.puzzle, solution)))
            painted, given, true = (encoder.read(each.to(encoder.embedding))[0].softmax(2) for each in shown)
            is_plausible = (true.gather(2, painted.argmax(2, keepdim=True)) > _PLAUSIBLE).flatten(1).all(1)
            # An encoder that has learned nothing reads any two pictures alike.
            is_read = (true.amax(2).mean(1) > _SURE) & (true.argmax(2) != given.argmax(2)).any(1)
            scores = exam.mark(numbers, answers) | {READ_ALIKE: (is_plausible & is_read).cpu()}
            if not getattr(task, "has_judge", True):  # two thin digits can lie within the tolerance of each other
                scores["puzzle_accuracy"] &= scores[READ_ALIKE]
            return scores

        return exam._replace(mark=mark)

    def start_from(self, survey: Any, network: Any) -> None:
        """A new network's table gets the groups that counting suggests, and its Painter the mean cell."""
        table, conv_out = network.thinker.L_level.table.data, network.painter.conv_out
        if self.painter is None:
            conv_out.weight.data.zero_()
            conv_out.bias.data.copy_(as_patches(survey.pictures[:100, 1] / 255, self.painter_patch).mean((0, 2, 3)))
        cliques = survey.cliques(int(_GUESSED * len(table)))
        if cliques and not self.known_groups:
            table[: len(cliques)] = _FIRST_MEMBERSHIP * _table(cliques, table.shape[1])


class Structure(nn.Module):
    """The block treats all heads alike. This ties what leads into and out of them, between interchangeable symbols.

    It also prunes the table once the groups have formed, so that the kernels skip most of it.
    """

    known: Tensor | None

    def __init__(self, settings: GridThinker, network: Any) -> None:
        super().__init__()
        encoder, thinker, heads = network.encoder, network.thinker, settings.num_heads
        own, features = torch.tensor(settings.orbits), settings.hidden_size // heads

        def keys(orbits: Tensor, rows: int, by_symbol: bool) -> Tensor:
            """(rows, hidden). If the first rows belong to the symbols, each stands apart in its own head."""
            row, head = torch.arange(rows)[:, None], torch.arange(heads)
            is_symbol = (row < heads) & by_symbol
            kind = torch.where(is_symbol, orbits[row.clamp(max=heads - 1)], heads + row)
            pair = (2 * kind + (is_symbol & (row == head))) * (int(orbits.max()) + 1) + orbits
            return (pair[:, :, None] * features + torch.arange(features)).flatten(1)

        small = settings.hidden_size**-0.5
        starts = [(encoder.embedding, 1.0, True), (thinker.lm_head.weight, small, True)]
        starts += [(network.dead_end_head.weight, small / heads, False), (encoder.ground_embedding, 0.0, False)]
        self.orbits = nn.ModuleList()
        for weight, size, by_symbol in (start for start in starts if start[0] is not None):
            alike, tied = (Orbits(keys(each, len(weight), by_symbol)) for each in (0 * own, own))
            weight.data = size * (alike.random() + _ASYMMETRY * tied.random())
            weight.register_hook(tied)
            self.orbits.append(tied)
        thinker.H_init, thinker.L_init = (torch.randn(features).repeat(heads) for _ in "yz")
        self.pruned_from = settings.pruned_from
        self.tables = [thinker.L_level.table]  # in a list, or it would be stored twice
        known = _table(settings.known_groups, encoder.length) if settings.known_groups else None
        self.register_buffer("known", known, persistent=False)
        self(torch.zeros(()))

    @torch.no_grad()
    def forward(self, progress: Tensor) -> None:
        """After each update."""
        (table,) = self.tables
        if self.known is not None:
            table.copy_(self.known)
            return
        is_faint = table < _FAINT_CELL * table.amax(1, keepdim=True)
        sizes = table.masked_fill(is_faint, 0).norm(dim=1, keepdim=True)
        table.masked_fill_((is_faint | (sizes < _FAINT_GROUP * sizes.max())) & (progress >= self.pruned_from), 0)


def _table(groups: Sequence[Sequence[int]], cells: int) -> Tensor:
    if outside := [cell for group in groups for cell in group if cell >= cells]:
        raise ValueError(f"model.known_groups names the cell {outside[0]}, and the grid has cells 0 to {cells - 1}")
    return torch.tensor([[float(cell in group) for cell in range(cells)] for group in groups])
