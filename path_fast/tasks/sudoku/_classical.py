"""The classical baseline: propagate singles, and search when they run out. No model's answer passes through it."""

from typing import NamedTuple

import torch
from torch import Tensor

from ._geometry import USUAL_BOX, units
from ._rules import check_grids

_UNITS: list[list[int]] = units(USUAL_BOX).tolist()
_PEERS = [sorted({peer for unit in _UNITS if cell in unit for peer in unit} - {cell}) for cell in range(81)]
_ANY = 0b111111111  # a cell's candidates have a bit for each digit


class Searched(NamedTuple):
    grids: Tensor  # (n, 81). A puzzle with no solution is returned as it came.
    guesses: Tensor  # (n,)
    visits: Tensor  # (n,): how often a cell's candidates were looked at, which takes a few integer operations


def propagate_and_search(puzzles: Tensor) -> Searched:
    check_grids(puzzles)
    grids, counts = puzzles.cpu().clone(), torch.zeros(len(puzzles), 2, dtype=torch.int64)
    for number, digits in enumerate(puzzles.tolist()):
        search, cells = _Search(), [1 << digit >> 1 or _ANY for digit in digits]
        if found := search.solve(cells, [cell for cell, digit in enumerate(digits) if digit]):
            grids[number] = torch.tensor([bit.bit_length() for bit in found])
        counts[number] = torch.tensor([search.guesses, search.visits])
    return Searched(grids, *counts.unbind(1))


class _Search:
    guesses = visits = 0

    def solve(self, cells: list[int], decided: list[int]) -> list[int] | None:
        """`decided` are the cells with one candidate that their peers have not yet heard of."""
        while decided:
            if not (self._naked_singles(cells, decided) and self._hidden_singles(cells, decided)):
                return None
        self.visits += 81
        if not (open_cells := [(bits.bit_count(), cell) for cell, bits in enumerate(cells) if bits & bits - 1]):
            return cells
        cell = min(open_cells)[1]
        for bit in (1 << digit for digit in range(9) if cells[cell] >> digit & 1):
            self.guesses += 1
            if found := self.solve([*cells[:cell], bit, *cells[cell + 1 :]], [cell]):
                return found
        return None

    def _naked_singles(self, cells: list[int], decided: list[int]) -> bool:
        while decided:
            bit = cells[cell := decided.pop()]
            self.visits += len(_PEERS[cell])
            for peer in _PEERS[cell]:
                if cells[peer] & bit:
                    cells[peer] = left = cells[peer] ^ bit
                    if not left:
                        return False
                    if not left & left - 1:
                        decided.append(peer)
        return True

    def _hidden_singles(self, cells: list[int], decided: list[int]) -> bool:
        for unit in _UNITS:
            once = twice = 0
            for cell in unit:
                once, twice = once | cells[cell], twice | once & cells[cell]
            self.visits += 2 * len(unit)
            if once != _ANY:
                return False
            for cell in unit:
                if (only_here := cells[cell] & ~twice) & only_here - 1:
                    return False
                if only_here and only_here != cells[cell]:
                    cells[cell] = only_here
                    decided.append(cell)
        return True
