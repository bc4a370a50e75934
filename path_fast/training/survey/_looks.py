"""Which cells show the same thing, without labels.

A symbol is known by the company that it keeps: however a 7 is written, the other cells of its solution are like those
around any other 7. So clusters are merged where their contexts agree.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.optimize import nnls
from torch import Tensor, nn

from ._clusters import Clusters, cross_table, means_by, principal_components

_SIGNIFICANT = 4  # standard deviations
# Contexts differ by 0 if they are the same, and by about 1 if they are unrelated. Clusters with a gap between them
# have to agree closely. Those that touch hold some of each other's symbol, and so agree less.
_APART, _TOUCHING = 0.03, 0.25
_RIDGE = 0.03  # of the largest variance. Faint differences, as of one symbol on two tints, stay faint
_SILENT = 0.02  # the square of a context that says next to nothing
_ONE_OUTCOME = 0.95  # a look that only puzzles show is a ground, unless it turns into one other this often
_COUNTED = 1500  # pairs, in which meetings are counted
_MIXTURE = 0.15  # of a look's context, that a mean of its neighbours' leaves unexplained
_MOST_SAY = 6.0  # in logits, of how a cell looks, so that its context can outvote a confident mistake
_STRAYS, _REACH = 12, 2.5  # times fewer than a neighbour, and within so many of its deviations
_PASSES, _ROUNDS, _UPDATES, _BATCH, _HIDDEN = 4, 4, 150, 512, 192


class Looks(NamedTuple):
    labels: Tensor  # (pairs, 2, cells)
    contexts: Tensor  # (looks, values): the mean of each

    @classmethod
    def of(cls, features: Tensor, clusters: Clusters) -> "Looks":
        relations = relations_in(features[:, 1])
        contexts = whitened_contexts(features[:, 1], relations)[:, None].expand(-1, 2, -1, -1)
        labels, touching = _merged(*clusters, contexts, relations)
        for number in range(_PASSES):
            touching |= _outliers(features, labels)
            is_kept = ~_mixtures(labels, touching, contexts)
            if not touching.any() or (number > 1 and is_kept.all()):
                break
            refined = _refined(features, labels, is_kept, touching, relations).unique(return_inverse=True)[1]
            labels, touching = _merged(refined, _touching_after(labels, refined, touching), contexts, relations)
        return cls(labels, means_by(labels, contexts, len(touching)))


def relations_in(solutions: Tensor) -> Tensor:
    """(3, cells, cells): which cells tend to look alike, which tend to differ, and which are neighbours."""
    (pairs, cells, _), varying = solutions.shape, solutions - solutions.mean(0)
    by_cell = varying.transpose(0, 1).flatten(1)
    alike = (by_cell @ by_cell.T / pairs).fill_diagonal_(0)
    chance = (varying.flatten(0, 1).T @ varying.flatten(0, 1) / (pairs * cells)).norm() / math.sqrt(pairs)
    alike = F.softshrink(alike, float(2 * chance))
    places = torch.cartesian_prod(*[torch.arange(float(math.isqrt(cells)))] * 2)
    relations = torch.stack([alike.relu(), (-alike).relu(), torch.cdist(places, places, math.inf) == 1])
    return relations / relations.amax((1, 2), keepdim=True).clamp(min=1e-9)


def _contexts(solutions: Tensor, relations: Tensor) -> Tensor:
    """For each cell, the sum over the others in each relation, less what the whole picture shares, such as a font."""
    varying = solutions - solutions.mean(0)
    others = (varying.sum(1, keepdim=True) - varying) / max(1, varying.shape[1] - 1)
    sums = (relation @ varying - relation.sum(1, keepdim=True) * others for relation in relations)
    return torch.cat([each / each.std().clamp(min=1e-9) for each in sums], dim=2)


def whitened_contexts(solutions: Tensor, relations: Tensor) -> Tensor:
    """No direction has a variance above 1."""
    contexts = _contexts(solutions, relations)
    variances, vectors = principal_components(contexts.flatten(0, 1))
    return contexts @ (vectors / (variances + _RIDGE * variances[-1]).sqrt())


def difference(contexts: Tensor, others: Tensor) -> Tensor:
    """Between each of these and each of those."""
    sizes = contexts.square().sum(1)[:, None] + others.square().sum(1)
    return torch.cdist(contexts, others).square() / sizes.clamp(min=1e-9)


def _merged(labels: Tensor, touching: Tensor, contexts: Tensor, relations: Tensor) -> tuple[Tensor, Tensor]:
    """New labels, and which of those touch. The pair that agrees best is merged, while any agrees."""
    looks, touching, counts = torch.arange(len(touching)), touching.clone(), labels.flatten().bincount().float()
    # What chance adds to the square of one context. A clue and its solution share theirs, hence the 2.
    variances, contexts = contexts[:, 0].var((0, 1)), means_by(labels, contexts, len(counts))
    chance = 2 * (variances.sum() + _SIGNIFICANT * math.sqrt(2) * variances.norm())
    meetings = _meetings(labels[:_COUNTED, 1], len(counts), relations)
    outcomes = cross_table(labels[:, 0], labels[:, 1], len(counts), len(counts)).float()
    tables = torch.cat([outcomes[None], *meetings])
    while True:
        outcomes, seen, expected = tables[0], *tables[1:].chunk(2)
        noise, sizes = chance / counts, contexts.square().sum(1)
        signal = (sizes - noise).relu()
        apart = (torch.cdist(contexts, contexts).square() - noise[:, None] - noise).relu()
        apart = apart / (signal[:, None] + signal + _SILENT)
        is_telling = signal > noise / 4  # silence is no agreement
        is_ground = (outcomes.amax(1) < _ONE_OUTCOME * outcomes.sum(1)) & (outcomes.sum(0) < 0.05 * counts)
        is_ready = is_telling & ~is_ground
        may_join = is_ready[:, None] & is_ready & ~_are_rivals(seen, expected)
        cost = torch.where(touching, apart / _TOUCHING, (apart / _APART + 0.1).where(may_join, 2))
        # Among those that chance cannot tell apart, the closest go first.
        cost = (cost + 1e-3 * difference(contexts, contexts)).fill_diagonal_(2)
        one, other = sorted(divmod(int(cost.argmin()), len(cost)))
        if cost[one, other] > 1:
            return looks[labels], touching.fill_diagonal_(False)
        contexts[one] = torch.lerp(contexts[one], contexts[other], counts[other] / (counts[one] + counts[other]))
        counts[one] += counts[other]
        touching[one] = touching[:, one] = touching[one] | touching[other]
        kept = torch.arange(len(counts)) != other
        tables[:, one] += tables[:, other]
        tables[:, :, one] += tables[:, :, other]
        tables = tables[:, kept][:, :, kept]
        contexts, counts, touching = contexts[kept], counts[kept], touching[kept][:, kept]
        looks = looks.masked_fill(looks == other, one)
        looks -= (looks > other).long()


def _meetings(solutions: Tensor, count: int, relations: Tensor) -> Tensor:
    """(2, relations, count, count): how often two labels stand in each relation, and how often they would by chance."""
    shown = F.one_hot(solutions, count).float()
    seen = torch.stack([shown.flatten(0, 1).T @ (relation @ shown).flatten(0, 1) for relation in relations])
    return torch.stack([seen, len(shown) * shown.mean(0).T @ relations @ shown.mean(0)])


def _are_rivals(seen: Tensor, expected: Tensor) -> Tensor:
    """An E and an F are so alike that their contexts are too. But an E shuns other Es, and not Fs."""

    def contrast(values: Tensor, sign: int) -> Tensor:
        own = values.diagonal(dim1=1, dim2=2)
        return own[:, :, None] + own[:, None] + sign * values

    expected = expected.clamp(min=1e-6)
    chance = contrast(2 / expected, 2).sqrt()
    return (contrast(seen / expected, -2).abs() > (_SIGNIFICANT * chance).clamp(min=1)).any(0)


def _outliers(features: Tensor, labels: Tensor) -> Tensor:
    """Pairs of a rare look and a common one that varies widely enough to reach it. A gap between those is chance."""
    counts = labels.flatten().bincount()
    centres = means_by(labels, features, len(counts))
    spreads = means_by(labels, features.square().sum(3, keepdim=True), len(counts))[:, 0] - centres.square().sum(1)
    reaches = (torch.cdist(centres, centres).square() < _REACH**2 * spreads) & (_STRAYS * counts[:, None] < counts)
    return reaches | reaches.T


def _mixtures(labels: Tensor, touching: Tensor, contexts: Tensor) -> Tensor:
    """Looks that are half one symbol and half another, as some handwriting is, or a few strays of their neighbours."""
    found, counts = torch.zeros(len(touching), dtype=torch.bool), labels.flatten().bincount()
    contexts = means_by(labels, contexts, len(counts))
    for look in counts.argsort().tolist():
        if (counts[touching[look] & ~found] > _STRAYS * counts[look]).any():
            found[look] = True
        elif len(others := contexts[touching[look] & ~found]) > 1:
            size = others.norm(dim=1).mean()
            # The added row makes the shares sum to 1.
            left = nnls(F.pad(others / size, (0, 1), value=10).T, F.pad(contexts[look] / size, (0, 1), value=10))[1]
            found[look] = left**2 < _MIXTURE
    return found


def _touching_after(before: Tensor, after: Tensor, touching: Tensor) -> Tensor:
    """A look inherits the neighbours of those that it has taken cells from."""
    moved = cross_table(before, after, len(touching), int(after.max()) + 1).float()
    heirs = (moved > 0.1 * moved.sum(1, keepdim=True).minimum(moved.sum(0))).float()
    return heirs.T @ (touching | torch.eye(len(touching), dtype=torch.bool)).float() @ heirs > 0


@torch.enable_grad()
def _refined(features: Tensor, labels: Tensor, is_kept: Tensor, touching: Tensor, relations: Tensor) -> Tensor:
    """One classifier sees a cell, and another its context. Both learn what they suggest together.

    A look that touches no other is beyond doubt: it neither loses cells nor gains any.
    """
    is_clear = ~touching.any(1)
    count = int(is_kept.sum())
    beliefs = first = torch.eye(len(is_kept))[:, is_kept][labels]  # a mixture has none, and teaches nothing
    features = features * math.sqrt(features.shape[-1])
    by_look = nn.Sequential(nn.Linear(features.shape[-1], _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, count))
    by_context = nn.Linear(len(relations) * count, count)
    optimizer = torch.optim.Adam(by_look.parameters(), 0.01)
    optimizer.add_param_group({"params": by_context.parameters(), "lr": 0.1})
    for _ in range(_ROUNDS):
        contexts = _contexts(beliefs[:, 1], relations)
        for _ in range(_UPDATES):
            pair, side, cell = (torch.randint(size, (_BATCH,)) for size in labels.shape)
            target = beliefs[pair, side, cell]
            loss = F.cross_entropy(by_look(features[pair, side, cell]), target)
            optimizer.zero_grad()
            (loss + F.cross_entropy(by_context(contexts[pair, cell]), target)).backward()
            optimizer.step()
        with torch.no_grad():
            seen = torch.cat([by_look(part) for part in features.split(64)]).log_softmax(3).clamp(min=-_MOST_SAY)
            prior = beliefs.mean((0, 1, 2)).clamp(min=1e-6).log()  # both have learned it, and it counts once
            beliefs = (seen + by_context(contexts)[:, None] - prior).masked_fill(is_clear[is_kept], -1e9).softmax(3)
            beliefs = torch.where(is_clear[labels, None], first, beliefs)
    return beliefs.argmax(3)
