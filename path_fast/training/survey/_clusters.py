"""Cells as points, sorted into many small clusters. Each is meant to hold one symbol, in one style."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ...tasks import cells

_COMPONENTS, _CLUSTERS, _ROUNDS = 48, 160, 8
_SAMPLE, _AVERAGED = 30_000, 200  # cells, in all and for one mean picture
_CELLS_AT_ONCE = 16_384
_FAINT, _FAINT_AT_MOST = 0.03, 0.2  # the RMS and the largest difference between pictures, where white is 1
_SAME, _NEAR = 0.03, 0.7  # distances, where cells lie about 1 from their mean
# Two clusters touch if this share of each lies in the middle three tenths of the way between their centres.
_TOUCHING, _NEAR_THE_MIDDLE = 0.03, 0.35


def cell_features(pictures: Tensor, grid: int) -> Tensor:
    """(pairs, 2, channels, size, size) bytes to (pairs, 2, cells, components).

    The components are those in which cells vary at one place, so lines that never change are left out.
    """

    def pixels(some: Tensor) -> Tensor:
        return cells.split(some.flatten(0, 1), grid).float()

    sample = _blurred(pixels(pictures[: max(2, _SAMPLE // (2 * grid**2))]))
    varying = (sample - sample.mean(0)).flatten(2).flatten(0, 1)
    variances, vectors = principal_components(varying)
    vectors = vectors[:, -_COMPONENTS:] / variances[-_COMPONENTS:].sum().sqrt()
    # The blur is symmetric, so it can be done to the components in place of the cells.
    basis = _blurred(vectors.T.reshape(-1, *sample.shape[2:])).flatten(1).T
    parts = pictures.split(max(1, _CELLS_AT_ONCE // (2 * grid**2)))
    features = torch.cat([pixels(part).flatten(2) @ basis for part in parts]).unflatten(0, (-1, 2))
    return features - features.mean((0, 1, 2))


def principal_components(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Variances and directions, the largest last. There is at least one, and none that is only rounding."""
    variances, vectors = torch.linalg.eigh((rows.T @ rows).double() / len(rows))
    kept = max(1, int((variances > 1e-4 * variances[-1]).sum()))
    return variances[-kept:].clamp(min=1e-9).float(), vectors[:, -kept:].float()


def k_means(points: Tensor, most: int, same: float = 0) -> Tensor:
    """Centres from a k-means++ start, which ends early if every point is within `same` of one."""
    centres = [points[torch.randint(len(points), ())]]
    squares = (points - centres[0]).square().sum(1)
    while len(centres) < most and squares.max() > same**2:
        centres.append(points[torch.multinomial(squares * (squares > same**2), 1)[0]])
        squares = squares.minimum((points - centres[-1]).square().sum(1))
    found = torch.stack(centres)
    for _ in range(_ROUNDS):
        used, labels = nearest(points, found).unique(return_inverse=True)
        found = means_by(labels, points, len(used))
    return found


def nearest(points: Tensor, centres: Tensor) -> Tensor:
    halves, parts = centres.square().sum(1) / 2, points.flatten(0, -2).split(_CELLS_AT_ONCE)
    return torch.cat([torch.addmm(halves, part, centres.T, alpha=-1).min(1).indices for part in parts]).view(
        points.shape[:-1]
    )


def means_by(labels: Tensor, values: Tensor, count: int) -> Tensor:
    sums = values.new_zeros(count, values.shape[-1]).index_add_(0, labels.flatten(), values.flatten(0, -2))
    return sums / labels.flatten().bincount(minlength=count).clamp(min=1)[:, None]


class Clusters(NamedTuple):
    labels: Tensor  # (pairs, 2, cells)
    touching: Tensor  # (clusters, clusters): no gap lies between them, so looks alone do not tell them apart

    @classmethod
    def of(cls, pictures: Tensor, features: Tensor) -> "Clusters":
        points = features.flatten(0, 2)
        sample = points[torch.randperm(len(points))[:_SAMPLE]]
        centres = k_means(sample, _CLUSTERS, _SAME)
        used, labels = nearest(features, centres).unique(return_inverse=True)
        centres = centres[used]

        squares, apart = torch.cdist(sample, centres).square(), torch.cdist(centres, centres)
        least, own = squares.min(1)
        along = 0.5 + (least[:, None] - squares) / (2 * apart[own].square()).clamp(min=1e-12)
        crossing = means_by(own, (along > _NEAR_THE_MIDDLE).float(), len(centres))
        touching = crossing.minimum(crossing.T) > _TOUCHING

        # One symbol beside a thick line and beside a thin one: they are alike, and never at the same place.
        places = torch.arange(labels.shape[2]).expand_as(labels)
        where = cross_table(labels, places, len(centres), labels.shape[2]) + 0.1
        where = (where / where.sum(1, keepdim=True)).sqrt()
        touching |= (where @ where.T < 0.1) & (apart < _NEAR)

        # What the eye would not tell apart, such as JPEG's fringes, is one thing whatever its context.
        means = mean_pictures(pictures, labels, len(centres)).flatten(1)
        is_alike = (torch.cdist(means, means) < _FAINT * means.shape[1] ** 0.5) & (
            torch.cdist(means, means, math.inf) < _FAINT_AT_MOST
        )
        joined = torch.from_numpy(connected_components(is_alike.numpy())[1]).long()
        joined = _across_fonts(joined[labels], features)[joined]
        members = F.one_hot(joined).float()
        return cls(joined[labels], members.T @ touching.float() @ members > 0)


def _across_fonts(labels: Tensor, features: Tensor) -> Tensor:
    """New numbers. Where each pair keeps to one of several fonts, no context joins them: the nearest looks do."""
    count = int(labels.max()) + 1
    when = cross_table(labels, torch.arange(len(labels)).view(-1, 1, 1), count, len(labels)).float()
    never_meet = when @ when.T + 2 < 0.05 * when.sum(1, keepdim=True) * when.mean(1)
    centres, numbers = means_by(labels, features, count), torch.arange(count)
    pairs = never_meet.triu().nonzero()
    for one, other in pairs[torch.cdist(centres, centres)[*pairs.T].argsort()].tolist():
        if never_meet[numbers == numbers[one]][:, numbers == numbers[other]].all():
            numbers[numbers == numbers[other]] = int(numbers[one])
    return numbers.unique(return_inverse=True)[1]


def mean_pictures(pictures: Tensor, labels: Tensor, count: int) -> Tensor:
    """(count, channels, cell, cell) in [0, 1], of the cells with each label."""
    grid, order = math.isqrt(labels.shape[2]), labels.flatten().argsort(stable=True)
    sizes = labels.flatten().bincount(minlength=count).tolist()
    chosen = torch.cat([members[:: 1 + len(members) // _AVERAGED] for members in order.split(sizes)])
    pixels = cells_at(pictures, grid, chosen) / 255
    return means_by(labels.flatten()[chosen], pixels.flatten(1), count).view(count, *pixels.shape[1:])


def cells_at(pictures: Tensor, grid: int, numbers: Tensor) -> Tensor:
    """Cells are numbered through all pairs, and in each through the puzzle and then its solution."""
    by_cell = pictures.flatten(0, 1).unflatten(3, (grid, -1)).unflatten(2, (grid, -1))
    return by_cell[numbers // grid**2, :, numbers // grid % grid, :, numbers % grid]


def _blurred(pixels: Tensor) -> Tensor:
    return F.avg_pool2d(pixels.flatten(0, -4), 3, 1, 1).view_as(pixels)


def cross_table(rows: Tensor, columns: Tensor, height: int, width: int) -> Tensor:
    """How often each pair of numbers occurs."""
    return (rows * width + columns).flatten().bincount(minlength=height * width).view(height, width)
