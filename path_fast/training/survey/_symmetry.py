"""Which symbols are interchangeable: those whose swap changes no count of patterns by more than chance would."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor

_MOST_CELLS = 144  # that are compared in pairs, which bounds the table of counts
_SIGNIFICANT = 5  # standard deviations
_AT_ONE_PAIR = 8.0  # χ² for each degree of freedom. Chance gives 1
_MISREAD = 0.003  # of the cells. Some handwriting is mistaken more often than other
_FEWEST_PAIRS = 100
# From a cell, the steps down and to the right to two more: in a line, and round a corner.
_TRIPLES = (((0, 1), (0, 2)), ((1, 0), (2, 0)), ((1, 1), (2, 2)), ((1, -1), (2, -2)), ((0, 1), (1, 0)))
_BESIDE = ((0, 0), (0, 1), (0, -1), (1, 0), (-1, 0))


def orbits_of(solutions: Tensor, grounds: Tensor, symbols: int) -> tuple[int, ...]:
    """A number for each symbol, which is equal where they are interchangeable. Both tensors are (pairs, cells)."""
    orbits = list(range(symbols))
    if len(solutions) < _FEWEST_PAIRS:
        return tuple(orbits)
    shown = F.one_hot(solutions[:, :_MOST_CELLS], symbols + 1).float()
    counts = torch.einsum("pia,pjb->ijab", shown, shown)
    for one, other in itertools.combinations(range(symbols), 2):
        is_open = (orbits[one], orbits[other]) == (one, other)
        if is_open and _pairs_agree(counts, one, other) and _patterns_agree(solutions, grounds, one, other):
            orbits[other] = one
    return tuple(orbits)


def _pairs_agree(counts: Tensor, one: int, other: int) -> bool:
    """Any two cells, however far apart."""
    order = torch.arange(counts.shape[2])
    order[one], order[other] = other, one
    swapped, moved = counts[:, :, order][:, :, :, order], order != torch.arange(len(order))
    squares = ((counts - swapped).square() / (counts + swapped).clamp(min=1)).sum((2, 3))
    freedom = ((counts + swapped > 0) & (moved[:, None] | moved)).sum((2, 3))
    in_all = 1 + _SIGNIFICANT * math.sqrt(2 / len(counts))  # with two symbols, only the cells are free
    return bool(squares.sum() < in_all * freedom.sum() and (squares < _AT_ONE_PAIR * (freedom + 4)).all())


def _patterns_agree(solutions: Tensor, grounds: Tensor, one: int, other: int) -> bool:
    """Three cells that lie together, or a cell and a ground at or beside it."""
    side = math.isqrt(solutions.shape[1])
    kinds, grounds = ((solutions == one) + 2 * (solutions == other)).view(-1, side, side), grounds.view(-1, side, side)

    def histograms(kinds: Tensor) -> Tensor:
        keys = [kinds + 3 * _moved(kinds, *first) + 12 * _moved(kinds, *second) for first, second in _TRIPLES]
        keys += [kinds + 3 * _moved(grounds, *step) for step in _BESIDE]
        size = 3 * max(16, int(grounds.max()) + 2)
        ones = torch.ones(()).expand(len(kinds), side**2)
        return torch.cat([torch.zeros(len(kinds), size).scatter_add_(1, key.flatten(1), ones) for key in keys], dim=1)

    change = histograms(kinds) - histograms(-kinds % 3)
    return bool((change.sum(0).abs() <= _SIGNIFICANT * change.norm(dim=0) + _MISREAD * solutions.numel()).all())


def _moved(boards: Tensor, down: int, right: int) -> Tensor:
    """Each cell gets 1 more than the one so many steps away, or 0 if that is off the board."""
    return F.pad(boards + 1, (-right, right, -down, down))
