"""What each look does between a puzzle and its solution.

A ground is what a cell shows before any symbol: a blank, a region's colour, a wall, a count. An open ground turns into
several looks, and those are the symbols. One of them may be no change at all, as where no queen goes.
"""

from typing import NamedTuple

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ._clusters import cross_table
from ._looks import Looks, difference

_OPEN = 0.04  # the share of a ground's second commonest outcome. Misread handwriting stays below it
_RAREST = 0.005  # of an open ground's outcomes
_RESTYLED = 0.25  # the difference between the contexts of a clue and of the same symbol as an entry


class Roles(NamedTuple):
    """Codes number the symbols, then "fixed" if any cell is never filled in, and then the blank."""

    codes: Tensor  # (pairs, 2, cells)
    grounds: Tensor  # (pairs, cells). The open ones come first
    is_visible: Tensor  # (symbols,)
    open_grounds: int
    fixed_grounds: int
    margin: tuple[int, ...] = ()  # cells that look open and never change. Their place alone makes them fixed


def roles_of(looks: Looks, means: Tensor) -> Roles | None:
    """`means` is each look's picture, as (looks, channels, pixels)."""
    (before, after), count = looks.labels.unbind(1), len(means)
    outcomes, varies = cross_table(before, after, count, count), (after != after[0]).any(0)
    in_play = cross_table(before[:, varies], after[:, varies], count, count)
    shares = in_play / in_play.sum(1, keepdim=True).clamp(min=1)
    if count < 2 or not (is_open := shares.topk(2).values[:, 1] > _OPEN).any():
        return None
    is_margin = ~varies & is_open[after[0]]
    opened = is_open.nonzero().flatten().tolist()
    results = {ground: (shares[ground] > _RAREST).nonzero().flatten() for ground in opened}
    richest = max(opened, key=lambda ground: len(results[ground]))
    symbols = len(results[richest])

    # A symbol is the same on any ground, where it looks the same in the pixels that it covers.
    symbol_of = torch.zeros(count, count, dtype=torch.int64)  # by ground and outcome
    for ground, own in results.items():
        ink, their_ink = _ink(means[own], means[ground]), _ink(means[results[richest]], means[richest])
        errors = (means[own, None] - means[results[richest]]).square().sum(2) * ink[:, None].maximum(their_ink)
        symbol_of[ground, own] = torch.from_numpy(linear_sum_assignment(errors.sum(2))[1])

    clues: dict[int, tuple[int, int]] = {}  # each look's ground and symbol
    fixed: list[int] = []
    for look in (outcomes.any(1) & ~is_open).nonzero().flatten().tolist():
        outcome = int(outcomes[look].argmax())
        ground = max(opened, key=lambda each: outcomes[each, outcome])
        if outcome in results[ground] and outcome not in opened:
            clues[look] = (ground, int(symbol_of[ground, outcome]))
        else:
            fixed.append(look)
    is_visible = results[richest] != richest
    if not clues and len(fixed) >= is_visible.sum() > 1:  # entries may be drawn otherwise than clues, say in blue
        apart = difference(looks.contexts[results[richest][is_visible]], looks.contexts[fixed])
        entries, matched = linear_sum_assignment(apart)
        if apart[entries, matched].max() < _RESTYLED:
            numbers = is_visible.nonzero().flatten().tolist()
            clues = {fixed[place]: (richest, symbol) for place, symbol in zip(matched, numbers, strict=True)}
            fixed = [look for look in fixed if look not in clues]

    blank, order = symbols + bool(fixed or is_margin.any()), [*opened, *fixed]
    code_of, ground_of = torch.full((count,), blank), torch.zeros(count, dtype=torch.int64)
    code_of[fixed], ground_of[order] = symbols, torch.arange(len(order))
    for look, (ground, symbol) in clues.items():
        code_of[look], ground_of[look] = symbol, ground_of[ground]
    given = code_of[before].masked_fill(is_margin, symbols)
    codes = torch.stack([given, torch.where(given == blank, symbol_of[before, after], given)], dim=1)
    margin = tuple(is_margin.nonzero().flatten().tolist())
    return Roles(codes, ground_of[before], is_visible, len(opened), len(fixed), margin)


def _ink(looks: Tensor, ground: Tensor) -> Tensor:
    """(looks, pixels), from 0 to 1."""
    change = (looks - ground).square().sum(1)
    return change / change.amax(1, keepdim=True).clamp(min=1e-6)
