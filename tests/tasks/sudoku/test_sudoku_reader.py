import json

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from path_fast.tasks.sudoku import PuzzleError, _reader, generate, parse_puzzles, read_puzzles, to_text

PUZZLES, SOLUTIONS = generate(12, seed=5)
A, B = map(to_text, PUZZLES[:2])
SOLVED = to_text(SOLUTIONS[0])


def parse(text):
    return [to_text(grid) for grid in parse_puzzles(text)]


def chunks(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def without_rows(puzzle, *blank):
    return "".join("0" * 9 if index in blank else row for index, row in enumerate(chunks(puzzle, 9)))


def rows(puzzle, blank="0", between="", template="{}"):
    return [template.format(between.join(cell.replace("0", blank) for cell in row)) for row in chunks(puzzle, 9)]


def lines(*parts):
    return "\n".join(line for part in parts for line in ([part] if isinstance(part, str) else part)) + "\n"


def boxed(puzzle, row, rule, blank=".", frame=True):
    bands = chunks([row.format(*(cell.replace("0", blank) for cell in cells)) for cells in chunks(puzzle, 9)], 3)
    border = [rule] * frame
    return lines(border, bands[0], rule, bands[1], rule, bands[2], border)


def nested(puzzle, blank=0):
    return [[int(cell) or blank for cell in row] for row in chunks(puzzle, 9)]


FORMS = {
    "line": lambda p: p,
    "id and rating": lambda p: f"00ab97c6 {p}  7.2",
    "trailing comment": lambda p: f"{p.replace('0', '.')} #Medium, 3 stars",
    "numbered title": lambda p: f"Puzzle #12: {p}",
    "url": lambda p: f"https://example.org/play?p={p}",
    "json lines": lambda p: json.dumps({"id": 3, "puzzle": p}),
    "line of rows": lambda p: "/".join(rows(p)),
    "line of cells": lambda p: ",".join(p),
    "line of empty cells": lambda p: ",".join(rows(p, "", ",")),
    "full-width": lambda p: "".join(chr(0xFF10 + int(cell)) for cell in p),
    "titled grid": lambda p: lines("Grid 01", rows(p)),
    "commented grid": lambda p: lines("#B03-08-2006", "// 123", rows(p, ".", template="{} # row")),
    "double spaced": lambda p: "\n\n".join(rows(p, "x", " ")) + "\n",
    "fenced": lambda p: lines("```text", rows(p, "?"), "```"),
    "floats": lambda p: lines(rows(p, "0", ".0,", "{}.0")),
    "exponents": lambda p: lines(rows(p, "0", ".000e+00 ", "{}E+00")),
    "quoted": lambda p: lines(rows(p, "", '";"', '"{}"')),
    "tabs": lambda p: lines(rows(p, "", "\t")),
    "trailing separator": lambda p: lines(rows(p, "", ",", "{},")),
    "margin": lambda p: lines(rows(p, "", ",", ",,{}")),
    "sheet with box gaps": lambda p: boxed(p, "{},{},{},,{},{},{},,{},{},{}", "," * 10, "", frame=False),
    "markdown": lambda p: lines("|   " * 9 + "|", "|---" * 9 + "|", rows(p, " ", " | ", "| {} |")),
    "simple sudoku": lambda p: boxed(p, "{}{}{}|{}{}{}|{}{}{}", "-" * 11, frame=False),
    "nine-dash rules": lambda p: boxed(p, "{}" * 9, "-" * 9),
    "dash blanks": lambda p: boxed(p, "{}{}{}|{}{}{}|{}{}{}", "---+---+---", "-"),
    "ascii box": lambda p: boxed(p, "| {} {} {} " * 3 + "|", "+-------" * 3 + "+"),
    "dotted frame": lambda p: boxed(p, "| {} {} {} " * 3 + "|", ".-------" * 3 + "."),
    "space blanks": lambda p: boxed(p, "| {} {} {} " * 3 + "|", "+-------" * 3 + "+", " "),
    "unicode box": lambda p: boxed(p, "║ {} │ {} │ {} " * 3 + "║", "╠═══╪═══╪═══╬" * 3, " "),
    "middle dots": lambda p: boxed(p, "│ {} {} {} " * 3 + "│", "├───────┼───────┼───────┤", "·"),
    "list": lambda p: json.dumps(nested(p)),
    "indented list": lambda p: json.dumps(nested(p), indent=2),
    "list with nulls": lambda p: json.dumps(nested(p, None)),
    "python": lambda p: lines("board = [", [f"    {row}," for row in nested(p, "")], "]"),
    "tensor": lambda p: repr(torch.tensor(nested(p))),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(form):
    puzzles = [A, without_rows(B, 4), B]
    assert parse(FORMS[form](A)) == [A]
    assert parse("\n".join(map(FORMS[form], puzzles))) == puzzles


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", " ", ", ", '","'])
@pytest.mark.parametrize("order", [1, -1])
def test_table_with_solutions(separator, order):
    table = [["Id", "QUIZZES", "Solutions"], ["1", A, SOLVED], ["", "", ""], ["2", B, ""]]
    assert parse(lines("sep=,", "My puzzles, 2024", [separator.join(row[::order]) for row in table])) == [A, B]


def test_opensudoku():
    assert parse(f'\n<?xml version="1.0"?>\n<opensudoku><game data="{A}"/><game data="{B}"/></opensudoku>') == [A, B]


def test_finished_and_empty_grids_are_puzzles():
    assert parse(lines(SOLVED, "." * 81, "-" * 81, A)) == [SOLVED, "0" * 81, A]


SPACER = "," * 8


@pytest.mark.parametrize("blank_rows", [(), (0,), (4,), (8,), (0, 8), (3, 4, 5)])
def test_empty_sheet_rows(blank_rows):
    puzzle = without_rows(A, *blank_rows)
    assert parse(lines(rows(puzzle, "", ","))) == [puzzle]
    assert parse(lines(rows(puzzle, "-", " "))) == [puzzle]


def test_spacers_between_many_sheet_grids():
    puzzles = [without_rows(to_text(grid), *[4] * (index % 2)) for index, grid in enumerate(PUZZLES[3:])]
    assert parse(lines(*(rows(puzzle, "", ",") + [SPACER] * 2 for puzzle in puzzles))) == puzzles


def test_spacer_inside_a_complete_grid():
    sheet = rows(A, "", ",")
    assert parse(lines(sheet[:1], SPACER, sheet[1:])) == [A]


def test_empty_row_of_an_otherwise_finished_sheet():
    puzzle = without_rows(SOLVED, 2)
    assert parse(lines(rows(puzzle, "", ","))) == [puzzle]


def with_clues(**clues):
    return "".join(str(clues.get(f"c{cell}", 0)) for cell in range(81))


NO_SIDES = "".join(f"0{row[1:8]}0" for row in chunks(A, 9))
REFUSALS = {
    "empty": ("", "line 1: no puzzle"),
    "only a header": ("quizzes,solutions\n", "no puzzle"),
    "short first line": (lines(A[:80], B), "line 1: 80 cells"),
    "very short first line": (lines(A[:5], B), "line 1: 5 cells"),
    "long line": (lines(A, B + "0"), "line 2: 82 cells"),
    "rating for a lost cell": (lines(A, B[:80] + " 5"), "line 2: 80 cells"),
    "short beside its solution": (lines(f"{A[:80]},{SOLVED}"), "line 1: 80 cells"),
    "only the solution": (lines(f"{A},{SOLVED}", f",{SOLVED}"), "line 2: ambiguous: a finished grid"),
    "rounded by a spreadsheet": (lines("quizzes,solutions", "4.3E+78,8.6E+80", f"{A},"), "line 2: this row"),
    "row without a puzzle": (lines(f"easy,{A}", "hard,"), "line 2: this row"),
    "letter in a line": (lines(A[:10] + "q" + A[11:], B), "line 1: .* not cells"),
    "unknown blank": (lines(A.replace("0", "e"), B), "line 1: .* not cells"),
    "hash as a blank": (lines(B, "#" + A[1:].replace("0", "#")), "line 2: .*blank"),
    "two on a line": (f"{A} {B}", "line 1: several puzzles"),
    "short row": (lines(rows(A)[:3], A[27:35], rows(A)[4:]), "line 4: 8 cells"),
    "two digits in a cell": (lines("10,0,0,0,0,0,0,0", rows(A, "0", ",")[1:]), "line 1: cannot divide"),
    "spreadsheet error": (lines("5,3,,,,,,,#N/A", rows(A, "", ",")[1:]), "line 1: '#N/A' is not a cell"),
    "eight rows": (lines(rows(A), "", rows(B)[:8], "", rows(A)), "line 11: incomplete grid"),
    "eight rows and a rule": (lines(rows(A, ".")[:8], "-" * 9), "line 1: incomplete grid"),
    "eight rows and ten": (lines(rows(A)[:8], "", "0" * 9, rows(B)), "line 1: .* 8 rows"),
    "title inside a grid": (lines(rows(A)[:4], "Grid 2", rows(A)[4:]), "line 1: incomplete grid"),
    "row or spacer": (lines(SPACER, rows(A, "", ",")[:8], SPACER), "line 10: ambiguous"),
    "row or rule": (lines("-" * 9, rows(A, "-")[:8], "-" * 9), "line 10: ambiguous"),
    "puzzle or rule": (lines(A.replace("0", "-"), "-" * 81), "line 2: ambiguous"),
    "left or right margin": (lines(rows(NO_SIDES, "", ",", "{},")), "line 1: ambiguous"),
    "extra empty cell": (lines(rows(A, "", ",")[:8], "," + rows(A, "", ",")[8]), "line 9: 10 cells"),
    "row clash": (lines(A, with_clues(c9=4, c17=4)), "line 2: .*4 repeats in row 2"),
    "column clash": (lines("# c", rows(with_clues(c2=7, c74=7))), "line 2: .*7 repeats in column 3"),
    "box clash": (with_clues(c33=9, c43=9), "line 1: .*9 repeats in box 6"),
    "binary": (A + "\0", "binary"),
    "endless line": ("1 " * 6000, "line 1: longer than"),
    "doctype": ('<!DOCTYPE a [<!ENTITY b "c">]>\n<a/>', "line 1: .*DOCTYPE"),
    "cut xml": (f'<opensudoku>\n<game data="{A}"/>', "line 2: malformed"),
    "short game": (f'<opensudoku>\n<game data="{A[1:]}"/></opensudoku>', "line 2: 80 cells"),
    "game without data": ("<opensudoku>\n<game/></opensudoku>", "line 2: .*no data"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals(case):
    text, message = REFUSALS[case]
    with pytest.raises(PuzzleError, match=message) as error:
        parse_puzzles(text, "mine.txt")
    assert str(error.value).startswith("mine.txt")
    assert "\n" not in str(error.value)


def test_clash_far_into_a_file():
    with pytest.raises(PuzzleError, match="line 9001: clues clash"):
        parse_puzzles(lines([A] * 9000, with_clues(c0=1, c1=1)))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_file_with_a_byte_order_mark(tmp_path, newline):
    (tmp_path / "p.txt").write_bytes(lines(rows(A), B).replace("\n", newline).encode("utf-8-sig"))
    grids = read_puzzles(tmp_path / "p.txt")
    assert grids.dtype == torch.int64
    assert torch.equal(grids, PUZZLES[:2])


def test_unreadable_files(tmp_path, monkeypatch):
    monkeypatch.setattr(_reader, "_MAX_BYTES", 200)
    (tmp_path / "wide").write_bytes(A.encode("utf-16"))
    (tmp_path / "large").write_text(lines(A, A, A))
    for name, message in {"absent": "No such file", "": "directory", "wide": "not UTF-8", "large": "limit"}.items():
        with pytest.raises(PuzzleError, match=message):
            read_puzzles(tmp_path / name)


puzzles = st.builds(
    lambda mask: "".join(cell if mask >> index & 1 else "0" for index, cell in enumerate(SOLVED)),
    st.integers(1, 2**81 - 2),  # with all its cells, it would be the solution under the puzzle before
)


@settings(deadline=None, max_examples=200)
@given(st.lists(puzzles, min_size=1, max_size=3), st.sampled_from(sorted(FORMS)))
@example(["0" * 9 + SOLVED[9:]], "tabs")  # the file begins with a row of nothing but tabs
def test_any_puzzle_is_read_exactly_or_called_ambiguous(written, form):
    try:
        result = parse("\nNext\n".join(map(FORMS[form], written)))
    except PuzzleError as error:
        result = str(error)
    assert result == written or "ambiguous" in result


@settings(deadline=None)
@given(st.sampled_from(["line", "id and rating", "titled grid", "ascii box", "line of cells"]), st.data())
def test_a_lost_digit_never_changes_a_puzzle_silently(form, data):
    text = "\n".join(map(FORMS[form], [A, B]))
    lost = data.draw(st.sampled_from([index for index, character in enumerate(text) if character.isdigit()]))
    try:
        result = parse(text[:lost] + text[lost + 1 :])
    except PuzzleError:
        return
    # Between commas, a lost digit leaves an empty cell, which is a blank.
    assert result == [A, B] or (form == "line of cells" and len(result) == 2)


@settings(deadline=None)
@given(st.lists(st.sampled_from([A, *rows(A), *'\n\n\n,;|-. []<#e\t"5', SPACER]) | st.text(max_size=3)).map("".join))
def test_any_text_gives_grids_or_a_one_line_error(text):
    try:
        well_formed = parse_puzzles(text).shape[1:] == (81,)
    except PuzzleError as error:
        well_formed = len(str(error).splitlines()) == 1
    assert well_formed


def test_published_formats(shared):
    folder = shared / "data/sudoku-formats"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        grids = read_puzzles(folder / name)
        assert (name, len(grids), to_text(grids[0])) == (name, expected["count"], expected["first"])


@pytest.mark.parametrize(
    ("name", "count"),
    {
        "17-clue.txt": 2000,
        "diabolical.txt": 2000,
        "extreme-test.csv": 10_000,
        "extreme-train.csv": 1000,
        "sudoku-bench.csv": 100,
        "top1465.txt": 1465,
    }.items(),
)
def test_published_collections(shared, name, count):
    grids = read_puzzles(shared / "data/sudoku" / name)
    assert len(grids) == count
    assert (grids == 0).any(dim=1).all()


@pytest.mark.parametrize("name", ['"Monday\neasy"', '"a ""b"",\n\n1 2 3\n#4"', '"\nx\n"'])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_quoted_line_break_stays_in_its_field(name, delimiter):
    table = [("name", "puzzle", "note"), (name, A, "x"), ("y", B, name), ("z", A[1:], "")]
    assert parse(lines(map(delimiter.join, table[:3]))) == [A, B]
    with pytest.raises(PuzzleError, match=f"line {4 + 2 * name.count(chr(10))}: 80 cells"):
        parse(lines(map(delimiter.join, table)))


def test_a_stray_quote_swallows_no_puzzle():
    assert parse(lines('"Week 1', A, '"Week 2" of two', B, '"Last', A)) == [A, B, A]


@pytest.mark.parametrize("form", [lambda grid: [grid], lambda grid: [*rows(grid), ""]])
def test_a_solution_under_its_puzzle_is_no_puzzle(form):
    assert parse(lines(form(A), "Solution:", form(SOLVED), form(B), form(SOLVED))) == [A, B, SOLVED]


def test_a_saved_game_is_no_puzzle():
    state = rows(SOLVED[:9] + A[9:])
    assert parse(lines("[Puzzle]", rows(A), "[State]", state, "[PencilMarks]", "12,,3", "[Puzzle]", rows(B))) == [A, B]


@pytest.mark.parametrize("between", ["", " "])
def test_a_grid_of_nine_lines_in_one_quoted_field(between):
    grid = "\n".join(rows(A, ".", between))
    assert parse(f'id,puzzle,level\n1,"{grid}",easy\n"{grid}"\n') == [A, A]
