"""JSON as programs write it, and files that are read as a stream."""

import io
import itertools
import json

import pytest
import torch

from path_fast.tasks import sudoku
from path_fast.tasks.sudoku import PuzzleError, parse_puzzles, stream_puzzles

PUZZLES, SOLUTIONS = sudoku.generate(2, seed=1)
TEXTS, ANSWERS = ([*map(sudoku.to_text, grids)] for grids in (PUZZLES, SOLUTIONS))

GRIDS = {
    "rows": lambda grid: grid.view(9, 9).tolist(),
    "nulls": lambda grid: [[cell or None for cell in row] for row in grid.view(9, 9).tolist()],
    "flat": lambda grid: grid.float().tolist(),
    "marks": lambda grid: [[str(cell or ".") for cell in row] for row in grid.view(9, 9).tolist()],
    "text": sudoku.to_text,
    "rows of text": lambda grid: ["".join(map(str, row)) for row in grid.view(9, 9).tolist()],
}
NESTINGS = {
    "a list": lambda pairs: [puzzle for puzzle, _ in pairs],
    "records": lambda pairs: {"count": 2, "data": [{"id": 17, "solution": s, "grid": {"value": p}} for p, s in pairs]},
    "columns": lambda pairs: {
        "quizzes": [p for p, _ in pairs],
        "solutions": [s for _, s in pairs],
        "ids": list(range(81)),
    },
    "pairs": lambda pairs: [list(pair) for pair in pairs],
    "unnamed, the solution first": lambda pairs: [{"a": s, "b": p, "given": [True] * 81} for p, s in pairs],
}


@pytest.mark.parametrize("indent", [None, 2, "\t"])
@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("grid", GRIDS)
def test_json_in_any_shape(grid, nesting, indent):
    pairs = [tuple(map(GRIDS[grid], pair)) for pair in zip(PUZZLES, SOLUTIONS, strict=True)]
    assert torch.equal(parse_puzzles(json.dumps(NESTINGS[nesting](pairs), indent=indent)), PUZZLES)


def test_one_document_after_another_and_one_long_line():
    records = [
        {"puzzle": GRIDS["nulls"](p), "solution": GRIDS["rows"](s)} for p, s in zip(PUZZLES, SOLUTIONS, strict=True)
    ]
    for indent in (None, 1):
        assert torch.equal(parse_puzzles("\n".join(json.dumps(record, indent=indent) for record in records)), PUZZLES)
    assert len(parse_puzzles(json.dumps(records * 50))) == 100


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": [GRIDS["rows"](PUZZLES[0])[:8]]}, r"8 rows.*at \.a\[0\]"),
        ({"a": [[12, *row[1:]] for row in GRIDS["rows"](PUZZLES[0])]}, "'12' is not a cell"),
        ({"a": PUZZLES[0, :80].tolist()}, "80 cells"),
        ({"a": TEXTS[0][:80]}, "80 cells"),
        ({"a": 1}, "no puzzle found"),
    ],
)
def test_a_damaged_grid_in_json_is_refused_with_its_place(value, message):
    with pytest.raises(PuzzleError, match=message):
        parse_puzzles(json.dumps(value, indent=1))
    with pytest.raises(PuzzleError, match=r"line \d+: malformed JSON"):
        parse_puzzles(json.dumps(value, indent=1)[:-1])


class Endless(io.RawIOBase):
    def __init__(self, head, repeated):
        self.bytes, self.count = itertools.chain(head.encode(), itertools.cycle(repeated.encode())), 0

    def readable(self):
        return True

    def readinto(self, buffer):
        buffer[:] = bytes(itertools.islice(self.bytes, len(buffer)))
        self.count += len(buffer)
        assert self.count < 200_000, "it reads far ahead"
        return len(buffer)


ROWS = "".join(f"{row}\n" for row in GRIDS["rows of text"](PUZZLES[0]))


@pytest.mark.parametrize(
    ("head", "repeated"),
    [
        ("quizzes,solutions\n", f"{TEXTS[0]},{ANSWERS[0]}\n"),
        ("", json.dumps({"puzzle": TEXTS[0], "solution": ANSWERS[0]}) + "\n"),
        ("", ROWS),
        ("", ROWS + "---------\n"),
        ("<opensudoku>", f'<game data="{TEXTS[0]}"/>'),
    ],
)
def test_an_endless_file_gives_puzzles_as_it_is_read(head, repeated):
    batches = itertools.islice(stream_puzzles(io.BufferedReader(Endless(head, repeated)), 7), 40)
    assert torch.equal(torch.cat(list(batches)), PUZZLES[:1].expand(280, -1))


@pytest.mark.parametrize("good", [f"{TEXTS[0]}\n", ROWS])
@pytest.mark.parametrize("bad", [b"12345678\n", b"11" + b"0" * 79, b"\xff\n"])
def test_the_puzzles_before_a_fault_come_first(good, bad):
    batches = stream_puzzles(io.BytesIO(5 * good.encode() + bad), 3)
    assert [len(next(batches)), len(next(batches))] == [3, 2]
    with pytest.raises(PuzzleError, match=f"line {5 * len(good.splitlines()) + 1}"):
        next(batches)
