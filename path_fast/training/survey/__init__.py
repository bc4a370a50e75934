"""What pairs of pictures show, found without labels: symbols, the grounds that they stand on, and their symmetry."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ...reference.groups import MOST_REGIONS
from ...tasks import Dice, Examples, Layout
from ...tasks.pairs import Pool
from ._cliques import cliques_in
from ._clusters import Clusters, cell_features, cells_at, k_means, mean_pictures, means_by, nearest
from ._looks import Looks, relations_in, whitened_contexts
from ._roles import Roles, roles_of
from ._symmetry import orbits_of
from ._typical import Typical

__all__ = ["NoSymbolsError", "Survey", "cells_at", "mean_pictures", "means_by"]

MOST_SYMBOLS, MOST_CELLS = 16, 400_000  # the second over all solutions. Further pairs are not used
MOST_HELD_OUT = 100
_LEAST_EXPLAINED = 0.15  # of the solutions' variance, by their looks. MNIST's digits explain a third


class NoSymbolsError(ValueError):
    """The pictures are no grid of symbols."""


class Survey(NamedTuple):
    pictures: Tensor  # (pairs, 2, channels, size, size) bytes
    roles: Roles
    orbits: tuple[int, ...]  # a number for each symbol, which is equal where they are interchangeable
    held_out: int  # the first pairs, which `numbers` never gives
    typical: Typical | None = None

    def cliques(self, most: int) -> list[list[int]]:
        """Groups of cells that counting suggests."""
        return cliques_in(self.roles.codes[self.held_out :, 1], most)

    @classmethod
    def of(
        cls, examples: Callable[[Dice], Examples], layout: Layout, device: torch.device, symbols: int | None, most: int
    ) -> "Survey":
        """Of up to `most` pairs. A given number of `symbols` is kept to, whatever the pictures suggest."""
        pictures = _pictures(examples, min(most, MOST_CELLS // layout.grid**2), device)
        with torch.random.fork_rng([]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            roles = _roles(pictures.cpu(), layout.grid, symbols)
        orbits = orbits_of(roles.codes[:, 1], roles.grounds, len(roles.is_visible))
        roles = Roles(*(part.to(device) if isinstance(part, Tensor) else part for part in roles))  # type: ignore[arg-type]
        held_out = min(MOST_HELD_OUT, len(pictures) // 10) * isinstance(examples, Pool)
        return cls(pictures, roles, orbits, held_out, Typical.of(pictures[:, 1], roles.codes, roles.grounds))

    @property
    def symbols(self) -> int:
        return len(self.orbits)

    @property
    def blank(self) -> int:
        return self.symbols + bool(self.roles.fixed_grounds or self.roles.margin)

    def numbers(self, dice: Dice) -> Tensor:
        return self.held_out + dice.below(len(self.pictures) - self.held_out)

    def examples(self, pairs: Tensor) -> Examples:
        """Where symbols are drawn in many ways, the solutions have a typical one of each."""
        puzzles, solutions = (self.pictures[pairs] / 255).unbind(1)
        return Examples(puzzles, solutions if self.typical is None else self.typical.draw(pairs))


def _pictures(examples: Callable[[Dice], Examples], count: int, device: torch.device) -> Tensor:
    if isinstance(examples, Pool):
        return examples.pictures[:count]
    generator = torch.Generator(device).manual_seed(0)
    parts = (examples(Dice(len(some), device, generator=generator)) for some in torch.arange(count).split(100))
    return torch.cat([(255 * torch.stack(part, dim=1)).round().byte() for part in parts])


def _roles(pictures: Tensor, grid: int, symbols: int | None) -> Roles:
    clusters = Clusters.of(pictures, features := cell_features(pictures, grid))
    looks = Looks.of(features, clusters)
    roles = roles_of(looks, mean_pictures(pictures, looks.labels, len(looks.contexts)).flatten(2))
    found = 0 if roles is None else len(roles.is_visible)
    if symbols is not None:
        return roles if roles is not None and found == symbols else _forced(features, clusters, symbols)
    left = features - means_by(looks.labels, features, len(looks.contexts))[looks.labels]
    if roles is None or left[:, 1].var((0, 1)).sum() > (1 - _LEAST_EXPLAINED) * features[:, 1].var((0, 1)).sum():
        raise NoSymbolsError("the cells do not fall into kinds that a solution chooses between")
    if found > MOST_SYMBOLS or roles.open_grounds + roles.fixed_grounds > MOST_REGIONS:
        raise NoSymbolsError(f"the cells show {len(looks.contexts)} things, which is too many for symbols")
    return roles


def _forced(features: Tensor, clusters: Clusters, symbols: int) -> Roles:
    """So many kinds of context, on one ground, which is what the puzzles show most often."""
    (before, after), solutions = clusters.labels.unbind(1), features[:, 1]
    contexts = whitened_contexts(solutions, relations_in(solutions))
    means = torch.cat([means_by(after, each, len(clusters.touching)) for each in (contexts, 0.1 * solutions)], dim=1)
    sample = means[after.flatten()[:5000]]
    fits = (k_means(sample, symbols) for _ in range(12))
    codes = nearest(means, min(fits, key=lambda fit: float(torch.cdist(sample, fit).amin(1).square().sum())))[after]
    given = codes.masked_fill(clusters.touching[before.flatten().mode().values][before], symbols)
    return Roles(torch.stack([given, codes], dim=1), torch.zeros_like(codes), torch.ones(symbols).bool(), 1, 0)
