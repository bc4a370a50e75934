"""Ways to open a spanning tree of passages in any lattice, and the longest way through it."""

import heapq
import random
from collections.abc import Callable, Iterator, Sequence

from ._lattice import Lattice

Neighbours = Sequence[Sequence[int]]
Passages = Iterator[tuple[int, int]]


def _grown(neighbours: Neighbours, rng: random.Random, rank: Callable[[int, int], float]) -> Passages:
    """The tree grows from its cell of the lowest `rank`, which is given a cell and how many have joined before it."""
    start = rng.randrange(len(neighbours))
    seen, active = {start}, [(0.0, start)]
    while active:
        cell = active[0][1]
        if fresh := [other for other in neighbours[cell] if other not in seen]:
            seen.add(chosen := rng.choice(fresh))
            heapq.heappush(active, (rank(chosen, len(seen)), chosen))
            yield cell, chosen
        else:
            heapq.heappop(active)


def backtracker(neighbours: Neighbours, rng: random.Random) -> Passages:
    return _grown(neighbours, rng, lambda _, joined: -joined)


def true_prim(neighbours: Neighbours, rng: random.Random) -> Passages:
    return _grown(neighbours, rng, lambda *_: rng.random())


def simple_prim(neighbours: Neighbours, rng: random.Random) -> Passages:
    active = [rng.randrange(len(neighbours))]
    seen = set(active)
    while active:
        place = rng.randrange(len(active))
        if fresh := [other for other in neighbours[active[place]] if other not in seen]:
            seen.add(chosen := rng.choice(fresh))
            active.append(chosen)
            yield active[place], chosen
        else:
            del active[place]


def hunt_and_kill(neighbours: Neighbours, rng: random.Random) -> Passages:
    cell = rng.randrange(len(neighbours))
    seen, frontier = {cell}, set(neighbours[cell])
    while frontier:
        if fresh := [other for other in neighbours[cell] if other not in seen]:
            before, cell = cell, rng.choice(fresh)
        else:
            cell = min(frontier)
            before = rng.choice([other for other in neighbours[cell] if other in seen])
        seen.add(cell)
        frontier.remove(cell)
        frontier.update(other for other in neighbours[cell] if other not in seen)
        yield before, cell


def wilson(neighbours: Neighbours, rng: random.Random) -> Passages:
    """Every tree is as likely as any other."""
    seen, onward = {rng.randrange(len(neighbours))}, {}
    for start in range(len(neighbours)):
        cell = start
        while cell not in seen:
            onward[cell] = cell = rng.choice(neighbours[cell])  # a later visit overwrites, which erases the loop
        cell = start
        while cell not in seen:
            seen.add(cell)
            yield cell, (cell := onward[cell])


def kruskal(neighbours: Neighbours, rng: random.Random) -> Passages:
    walls = [(cell, other) for cell, around in enumerate(neighbours) for other in around if cell < other]
    rng.shuffle(walls)
    rooms = [[cell] for cell in range(len(neighbours))]
    for a, b in walls:
        if rooms[a] is not rooms[b]:
            small, large = sorted((rooms[a], rooms[b]), key=len)
            large += small
            for cell in small:
                rooms[cell] = large
            yield a, b


CARVERS = (backtracker, simple_prim, true_prim, hunt_and_kill, wilson, kruskal)


def hardest_path(lattice: Lattice, passages: Sequence[Sequence[int]]) -> list[int]:
    """Between the two cells of the rim that are farthest apart. A circle's goal is its centre."""
    open_to: list[list[int]] = [[] for _ in lattice.centres]
    for a, b in passages:
        open_to[a].append(b)
        open_to[b].append(a)

    def from_farthest(goal: int) -> list[int]:
        order, towards, rim = [goal], {goal: goal}, set(lattice.rim)
        for cell in order:
            fresh = [other for other in open_to[cell] if other not in towards]
            towards |= dict.fromkeys(fresh, cell)
            order += fresh
        path = [next(cell for cell in reversed(order) if cell in rim)]
        while path[-1] != goal:
            path.append(towards[path[-1]])
        return path

    return from_farthest(0 if lattice.shape == "circle" else from_farthest(0)[0])
