"""The rule of Marupeke, on batches of grids."""

import torch
from torch import Tensor

BLACK, EMPTY, MARK_O, MARK_X = range(4)


def triples(grids: Tensor) -> Tensor:
    """How often three equal marks are neighbours in a row, column or diagonal of each (side, side) grid."""
    first, middle, last, whole = slice(None, -2), slice(1, -1), slice(2, None), slice(None)
    still, forwards, backwards = (whole,) * 3, (first, middle, last), (last, middle, first)
    count = grids.new_zeros(len(grids), dtype=torch.int64)
    for rows, columns in ((still, forwards), (forwards, still), (forwards, forwards), (forwards, backwards)):
        a, b, c = (grids[:, row, column] for row, column in zip(rows, columns, strict=True))
        count += ((a > EMPTY) & (a == b) & (b == c)).sum((1, 2))
    return count
