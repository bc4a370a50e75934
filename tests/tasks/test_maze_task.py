import itertools
import random

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path
from scoring import FULL_SCORES, examples, rngs, scores

from path_fast.tasks.pictures.maze import Maze
from path_fast.tasks.pictures.maze._carving import CARVERS, hardest_path
from path_fast.tasks.pictures.maze._lattice import lattice

SHAPES = Maze().shapes


def test_lattices_have_amazes_cells():
    assert [len(lattice(shape, 5).centres) for shape in SHAPES] == [25, 25, 25, 1 + 6 + 12 + 24 + 24]
    assert [max(map(len, lattice(shape, 5).neighbours)) for shape in SHAPES] == [4, 6, 3, 6]


@examples(40)
@given(st.sampled_from(SHAPES), st.sampled_from([5, 6, 9]), st.sampled_from(CARVERS), rngs)
def test_a_maze_is_a_tree_and_its_path_the_longest(shape, size, carve, rng):
    cells = lattice(shape, size)
    passages, count = list(carve(cells.neighbours, rng)), len(cells.centres)
    steps = shortest_path(coo_array((np.ones(count - 1), np.int32(passages).T), (count, count)), directed=False)
    assert all(b in cells.neighbours[a] for a, b in passages)
    assert np.isfinite(steps).all()
    path = hardest_path(cells, passages)
    assert all(steps[step] == 1 for step in itertools.pairwise(path))
    assert len(path) - 1 == steps[path[0], path[-1]] == steps[cells.rim][:, 0 if shape == "circle" else cells.rim].max()


@pytest.mark.parametrize("shape", SHAPES)
@examples(1)
@given(size=st.integers(5, 15), rng=rngs)
@example(size=16, rng=random.Random(1))
def test_the_judge_passes_the_path_and_fails_one_cell_less_or_more(shape, size, rng):
    task = Maze(shapes=[shape], sizes=[size])
    facts = task.make("test", 0, rng)
    path, around = facts["path"], lattice(shape, size).neighbours
    assert scores(task, facts) == FULL_SCORES
    short = scores(task, facts, path=path[:-1])
    assert (short["exact"], short["violation"]) == (False, 0)
    assert short["coverage"] == pytest.approx(1 - 1 / len(path))
    place, aside = next((n, other) for n, cell in enumerate(path) for other in around[cell] if other not in path)
    astray = scores(task, facts, path=[*path[: place + 1], aside, *path[place:]])
    assert (astray["exact"], astray["coverage"]) == (False, 1)
    assert astray["pass"] == pytest.approx(1 - 1 / (len(path) + 1))


def test_small_mazes_recur_but_never_in_both_splits():
    task = Maze(shapes=["triangle"], sizes=[5])
    train, test = ({str(task.make(s, 0, random.Random(n))["passages"]) for n in range(200)} for s in ("train", "test"))
    assert len(test) < 200
    assert not train & test
