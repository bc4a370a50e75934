"""Which symbols are interchangeable: those whose swap leaves all counts of cells and of pairs of cells as they are."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

_MOST_CELLS = 144  # that are compared, which bounds the table of counts
_IN_ALL, _AT_ONE_PAIR = 1.3, 8.0  # χ² for each degree of freedom. Chance gives 1
_FEWEST_PAIRS = 100


def orbits_of(solutions: Tensor, symbols: int) -> tuple[int, ...]:
    """A number for each symbol, which is equal where they are interchangeable. `solutions` is (pairs, cells)."""
    orbits = list(range(symbols))
    if len(solutions) < _FEWEST_PAIRS:
        return tuple(orbits)
    shown = F.one_hot(solutions[:, :_MOST_CELLS]).float()
    counts = torch.einsum("pia,pjb->ijab", shown, shown)
    for one, other in itertools.combinations(range(min(symbols, shown.shape[2])), 2):
        if orbits[other] != other:
            continue
        order = torch.arange(shown.shape[2])
        order[one], order[other] = other, one
        swapped, moved = counts[:, :, order][:, :, :, order], order != torch.arange(len(order))
        squares = ((counts - swapped).square() / (counts + swapped).clamp(min=1)).sum((2, 3))
        freedom = ((counts + swapped > 0) & (moved[:, None] | moved)).sum((2, 3))
        if squares.sum() < _IN_ALL * freedom.sum() and (squares < _AT_ONE_PAIR * (freedom + 4)).all():
            orbits[other] = orbits[one]
    return tuple(orbits)
