import itertools
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scoring import FULL_SCORES, examples, rngs, scores

from path_fast.tasks import Data, DataError
from path_fast.tasks.pictures.queens import Queens
from path_fast.tasks.pictures.queens._boards import solutions
from path_fast.tasks.pictures.queens._reader import read_boards

STRIPES = ["AAAA", "BBBB", "CCCC", "DDDD"]  # it has two solutions


def by_trying_all(board, size):
    orders = (
        order
        for order in itertools.permutations(range(size))
        if all(abs(a - b) > 1 for a, b in itertools.pairwise(order))
    )
    placed = ([row * size + column for row, column in enumerate(order)] for order in orders)
    return [queens for queens in placed if len({board[cell] for cell in queens}) == size]


@examples(12)
@given(st.integers(4, 10), rngs)
def test_a_board_has_one_solution_which_alone_passes(size, rng):
    task = Queens(sizes=[size])
    facts = task.make("train", 0, rng)
    board, queens = facts["board"], facts["queens"]
    assert all(ndimage.label(np.reshape(board, (size, size)) == region)[1] == 1 for region in range(size))
    assert (by_trying_all(board, size) if size < 8 else list(solutions(board))) == [queens]
    assert scores(task, facts) == FULL_SCORES
    moved = scores(task, facts, queens=[*queens[1:], rng.choice([c for c in range(size**2) if c not in queens])])
    assert not moved["puzzle_accuracy"]
    assert (moved["coverage"], moved["violation"]) == pytest.approx((1 - 1 / size, 1 / size))


@pytest.mark.parametrize("hint", [False, True])
def test_hues_tell_the_rows_only_on_request(hint):
    (_, facts), *_ = Queens(sizes=[7], hue_tells_row=hint).generate("train", range(1))
    assert ([facts["board"][cell] for cell in facts["queens"]] == list(range(7))) == hint


def test_an_outside_board_takes_any_solution_and_a_large_one_is_reported(tmp_path, caplog):
    large = ["".join(letter * 11) for letter in "ABCDEFGHIJK"]
    spaced = [" ".join(row.lower()) for row in STRIPES]
    boards = json.dumps([{"regions": regions} for regions in (STRIPES, large, spaced)])
    (tmp_path / "boards.json").write_text(boards, encoding="utf-8-sig")
    exam = Queens().exam(Data(tmp_path), "test")
    assert "2 of its 3 boards" in exam.name
    assert "1 puzzles have the size 11, and the model knows 4, 5, 6, 7, 8, 9, 10" in caplog.text
    assert torch.equal(exam.puzzle(0), exam.puzzle(1))
    facts = Queens().pairs(Data(tmp_path), "test").read(range(1))[0].facts
    for queens, solved in (([1, 7, 8, 14], True), ([2, 4, 11, 13], True), ([0, 5, 10, 15], False), ([], False)):
        assert scores(Queens(), facts, queens=queens)["puzzle_accuracy"] == solved
    with pytest.raises(DataError, match="outside test"):
        Queens().examples(Data(tmp_path), torch.device("cpu"))


@pytest.mark.parametrize(
    ("boards", "message"),
    [
        ([{"regions": ["AB", "AB"]}], "the size 2.*leaves none"),
        ([{"regions": STRIPES}, {"regions": ["AAAA", "BBBB", "CCCC", "DDD"]}], "board 2 has 4 rows, and not as many"),
        ([{"regions": ["AAAA", "BBBB", "CCCC", "CCCC"]}], "but 3 regions"),
        ([{"regions": ["ABCC", "CCCC", "CCCC", "DDDD"]}], "board 1 has no solution"),
        ([{"size": 4}], 'needs "regions"'),
        ({}, "not a list of boards"),
    ],
)
def test_a_bad_board_is_named(tmp_path, boards, message):
    (tmp_path / "boards.json").write_text(json.dumps(boards))
    with pytest.raises(DataError, match=message):
        Queens().exam(Data(tmp_path), "test")


def test_the_public_boards_have_the_solutions_that_their_source_counts(shared):
    file = shared / "data" / "queens" / "boards.json"
    for facts, entry in zip(read_boards(file), json.loads(file.read_text()), strict=True):
        if facts["size"] <= 10 and entry["solutions"] < 1000:
            assert len(list(solutions(facts["board"]))) == entry["solutions"]
    assert Queens().exam(Data(shared / "data"), "test").size == 347
