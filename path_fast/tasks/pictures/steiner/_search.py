"""Shortest networks in two phases, as Winter and Zachariasen find them: list the full trees, then choose among them."""

import itertools

import numpy as np
from scipy.optimize import LinearConstraint, milp
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from ._full_trees import Tree, full_trees


def spanning_edges(points: np.ndarray, allowed: np.ndarray | bool = True) -> list[list[int]]:
    return np.transpose(minimum_spanning_tree(abs(points[:, None] - points) * allowed).nonzero()).tolist()


def length(points: np.ndarray, edges: list[list[int]]) -> float:
    return float(sum(abs(points[a] - points[b]) for a, b in edges))


def junctions(points: np.ndarray) -> list[complex]:
    """The shortest network is the shortest spanning tree of the points and these."""
    trees = [Tree(frozenset((a, b)), abs(points[a] - points[b]), []) for a, b in spanning_edges(points)]
    trees += {tree.leaves: tree for tree in sorted(full_trees(points), key=lambda tree: -tree.length)}.values()
    members = np.array([[point in tree.leaves for tree in trees] for point in range(len(points))], int)
    chosen = _cheapest_spanning(members, np.array([tree.length for tree in trees]))
    return [junction for tree in itertools.compress(trees, chosen) for junction in tree.junctions]


def _cheapest_spanning(members: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Which of the (points, trees) to take. Each round forbids the cycles that the last one was left with."""
    links = members.sum(0) - 1
    rules = [LinearConstraint(links, len(members) - 1, len(members) - 1), LinearConstraint(members, 1)]
    groups = [np.isin(range(len(members)), pair) for pair in np.argwhere(np.triu(members @ members.T, 1) > 1)]
    groups += list(members.T > 0)
    while True:
        inside = np.array(groups)
        rules.append(LinearConstraint((inside @ members - 1).clip(0), ub=inside.sum(1) - 1))
        chosen = milp(lengths, integrality=1, bounds=(0, 1), constraints=rules, options={"mip_rel_gap": 0}).x > 0.5
        count, labels = connected_components(members[:, chosen] @ members[:, chosen].T)
        if count == 1:
            return chosen
        groups = [side for label in range(count) for side in (labels == label, labels != label)]
