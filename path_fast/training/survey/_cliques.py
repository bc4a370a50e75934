"""First guesses at the groups: sets of cells of which every two share a symbol less often than by chance.

The correlations are partial ones, which other rules do not blur. From a random table alone, a run may
never find Sudoku's groups.
"""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

_SIGNIFICANT = 4  # standard deviations
_WEAKEST = 0.04
_RIDGE = 0.01  # a group with fixed counts makes the correlations singular
_SMALLEST = 0.6  # of a side of the board. Smaller ones are left to the convolution


def cliques_in(solutions: Tensor, most: int) -> list[list[int]]:
    """`solutions` is (pairs, cells) codes. The largest come first."""
    shown = F.one_hot(solutions.cpu()).float()
    by_cell = F.normalize((shown - shown.mean(0)).transpose(0, 1).flatten(1), dim=1)
    precision = np.linalg.inv((by_cell @ by_cell.T).double().numpy() + _RIDGE * np.eye(len(by_cell)))
    scale = np.sqrt(precision.diagonal())
    repulsion = precision / np.outer(scale, scale) - np.eye(len(scale))
    is_linked = repulsion > max(_WEAKEST, _SIGNIFICANT / (len(solutions) * max(1, shown.shape[2] - 1)) ** 0.5)
    uncovered, found = np.where(is_linked, repulsion, 0), []
    for _ in range(8 * most):
        if not uncovered.any():
            break
        clique = [*map(int, divmod(uncovered.argmax(), len(uncovered)))]
        while (candidates := is_linked[clique].all(0)).any():
            clique.append(int(np.where(candidates, (repulsion + uncovered)[clique].sum(0), 0).argmax()))
        uncovered[np.ix_(clique, clique)] = 0
        found += [sorted(clique)] * (len(clique) > max(2, _SMALLEST * len(scale) ** 0.5))
    return sorted(found, key=len, reverse=True)[:most]
