"""Reads puzzle files, a line at a time. docs/solve.md lists the forms."""

import io
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, TextIO
from xml.parsers import expat

import numpy as np
import torch
from torch import Tensor

from ..._pictures import PDF_ADVICE, PDF_MARK
from . import _json
from ._lines import BLANKS, FILLERS, Kind, LineError, classify, is_delimited
from ._rows import ReadError, Row, ends_a_grid, join_rows
from ._rules import FEWEST_CLUES, PuzzleError, first_clash

Source = str | os.PathLike[str] | BinaryIO
Puzzles = Iterator[tuple[int, str]]  # each one's line, and its 81 cells

_MAX_BYTES = 256 * 2**20  # of what is held whole: all the puzzles of `read_puzzles`, or one JSON document
_MAX_LINE_LENGTH = 10_000
_BATCH = 8192
_NOT_UTF_8, _BINARY = re.compile("[\ud800-\udfff]"), re.compile("[\x00-\x08]")
_OPEN_LIST, _ONLY_NUMBERS = re.compile(r"\[[\d\s,]*+\Z"), re.compile(r"[\d\s,]*+")
# A CSV's quoted field, in which two quotes stand for one, that is still open at the end of the text.
_OPEN_QUOTE = re.compile(r"""(?:(?: *+"(?:[^"]|"")*+" *+|[^",;\t]*+)[,;\t])*+ *+"(?:[^"]|"")*+""")
_CLOSING_QUOTE = re.compile(r'(?:[^"]|"")*+" *(?:[,;\t]|$)')
_QUOTED_GRID = re.compile(f'"(?: *+[1-9{re.escape(BLANKS)}]){{81}} *"')
_SECTION = re.compile(r"\s*\[([A-Za-z ]+)\]\s*")  # of SadMan's .sdk
_SECTIONS_OF_A_GAME = ("state", "solution", "pencilmarks", "colours", "colors")
_FEWEST_BLANKS = 10  # of a puzzle that is printed with its solution
_BLANKS_TO_ZERO = bytes.maketrans(f"{BLANKS} ".encode(), b"0" * (len(BLANKS) + 1))


def read_puzzles(path: Source) -> Tensor:
    """Every puzzle in a UTF-8 file or stream of at most 256 MiB, as (n, 81) with 0 for a blank. Raises PuzzleError."""
    return torch.cat(list(stream_puzzles(path, _BATCH, _MAX_BYTES)))


def parse_puzzles(text: str, source: str = "<text>") -> Tensor:
    """Every puzzle in a text, as (n, 81) with 0 for a blank. Raises PuzzleError, which names `source` and the line."""
    _check_size(len(text), _MAX_BYTES, source)
    pieces = _pieces(io.StringIO(text.removeprefix("\ufeff"), newline=None), source, None)
    return torch.cat(list(_batches(_puzzles(pieces, source), _BATCH, source)))


def stream_puzzles(
    path: Source, batch: int, most_bytes: int | None = None, on_clash: Callable[[PuzzleError], None] | None = None
) -> Iterator[Tensor]:
    """The same, `batch` at a time and in constant memory. All that lies before a fault comes before its PuzzleError.

    With `on_clash`, puzzles whose clues clash come like any other, and it gets the error of a batch's first.
    """
    source = str(path) if isinstance(path, str | os.PathLike) else getattr(path, "name", "<stream>")
    try:
        with ExitStack() as stack:
            if isinstance(path, str | os.PathLike):
                path = stack.enter_context(Path(path).open("rb"))
                _check_size(os.fstat(path.fileno()).st_size, most_bytes, source)
            text = io.TextIOWrapper(path, "utf-8-sig", "surrogateescape")
            stack.callback(lambda: text.closed or text.detach())  # a stream stays the caller's to close
            yield from _batches(_puzzles(_pieces(text, source, most_bytes), source), batch, source, on_clash)
    except OSError as error:
        raise PuzzleError(f"{source}: {error.strerror}") from None


def _batches(
    puzzles: Puzzles, batch: int, source: str, on_clash: Callable[[PuzzleError], None] | None = None
) -> Iterator[Tensor]:
    for turn in itertools.count():
        lines, cells, fault = [], bytearray(), None
        try:
            for line, puzzle in itertools.islice(puzzles, batch):
                lines.append(line)
                cells += puzzle.encode()
        except ReadError as error:
            fault = error
        grids = np.frombuffer(cells.translate(_BLANKS_TO_ZERO), np.uint8).reshape(-1, 81) - ord("0")
        if clash := first_clash(grids):
            clashing = ReadError(lines[clash.puzzle], f"clues clash: {clash.digit} repeats in {clash.unit}")
            if on_clash:
                on_clash(_located(clashing, source))
            else:
                fault, grids = clashing, grids[: clash.puzzle]
        if len(grids):
            yield torch.from_numpy(grids.astype(np.int64))
        elif turn == 0 and not fault:
            fault = ReadError(1, "no puzzle found; expected a line of 81 cells, or 9 rows of 9")
        if fault:
            raise _located(fault, source)
        if len(grids) < batch:
            return


def _located(fault: ReadError, source: str) -> PuzzleError:
    return PuzzleError(f"{source}, line {fault.args[0]}: {fault.args[1]}")


def _check_size(size: int, most: int | None, source: str) -> None:
    if most is not None and size > most:
        raise PuzzleError(f"{source}: larger than the limit of {most // 2**20} MiB; split it")


def _pieces(text: TextIO, source: str, most_bytes: int | None) -> Iterator[str]:
    """Lines with their ends. One that is too long comes in several pieces."""
    number, size = 1, 0
    while piece := text.readline(_MAX_LINE_LENGTH + 1):
        _check_size(size := size + len(piece), most_bytes, source)
        if size == len(piece) and piece.startswith(PDF_MARK):
            raise ReadError(number, PDF_ADVICE)
        if not piece.isascii() and _NOT_UTF_8.search(piece):
            raise ReadError(number, "not UTF-8 text; save the file as UTF-8 text or CSV")
        if _BINARY.search(piece):
            raise ReadError(number, "binary data; save the file as UTF-8 text or CSV")
        yield piece
        number += piece.endswith("\n")


def _puzzles(pieces: Iterator[str], source: str) -> Puzzles:
    """The first mark of the file decides its form."""
    spaces = []  # with tabs, they may be the empty rows of a grid
    while (first := next(pieces, "")).isspace():
        spaces.append(first)
    number = 1 + sum(piece.endswith("\n") for piece in spaces)
    rest = itertools.chain([first], pieces)
    if first.lstrip().startswith("<"):
        yield from _xml_puzzles(itertools.chain([first.lstrip()], pieces), number)
    elif re.match(r'\s*(\{\s*("|$)|\[\s*([][{"\d]|null|$))', first) and _as_json(first) is None:
        yield from _document_puzzles(rest, number, source)
    else:
        yield from _text_puzzles(itertools.chain(spaces, rest), 1)


def _as_json(line: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(line)
    return None


def _json_puzzles(value: object, number: int) -> Puzzles:
    try:
        yield from ((number, found.cells) for found in _json.puzzles_in(value))
    except LineError as error:
        raise ReadError(number, str(error)) from None
    except RecursionError:
        raise ReadError(number, "this JSON is nested too deeply") from None


def _document_puzzles(pieces: Iterator[str], number: int, source: str) -> Puzzles:
    """JSON over several lines, or on a long one. What only begins like it, as a list from Python does, is text."""
    whole = io.StringIO()
    for piece in pieces:
        whole.write(piece)
        _check_size(whole.tell(), _MAX_BYTES, source)
    text, decoder, values, end = whole.getvalue(), json.JSONDecoder(), [], 0
    try:
        while mark := re.compile(r"\S").search(text, end):  # `jq` writes one document after another
            value, end = decoder.raw_decode(text, mark.start())
            values.append((mark.start(), value))
    except (ValueError, RecursionError) as error:
        if re.match(r"\s*(\[\s*)?\{", text):
            line, cause = getattr(error, "lineno", 1), getattr(error, "msg", "it is nested too deeply")
            raise ReadError(number - 1 + line, f"malformed JSON: {cause}") from None
        whole.seek(0)
        yield from _text_puzzles(whole, number)
        return
    counted = 0
    for start, value in values:
        number, counted = number + text.count("\n", counted, start), start
        yield from _json_puzzles(value, number)


def _classify(number: int, line: str) -> tuple[Kind, str]:
    if len(line) > _MAX_LINE_LENGTH:
        raise ReadError(
            number, f"longer than the limit of {_MAX_LINE_LENGTH} characters; give each puzzle its own line"
        )
    try:
        return classify(line)
    except LineError as error:
        raise ReadError(number, str(error)) from None


def _unwrapped(pieces: Iterable[str]) -> Iterator[str]:
    """Lines without their ends. A list that a formatter wrapped comes on one, and empty ones keep the count."""
    held: list[str] = []
    for line in (piece.removesuffix("\n") for piece in pieces):
        if held:
            after = line[_ONLY_NUMBERS.match(line).end() :]  # type: ignore[union-attr]
            if not after and sum(map(len, held)) + len(held) < _MAX_LINE_LENGTH:
                held.append(line)
                continue
            if after.startswith("]"):
                yield " ".join(" ".join([*held, line[: len(line) - len(after) + 1]]).split())
                held, line = [""] * (len(held) - 1), after[1:]
            yield from held
            held = []
        if "[" in line and _OPEN_LIST.search(line):
            held = [line]
        else:
            yield line
    yield from held


def _unquoted(lines: Iterable[str]) -> Iterator[str]:
    """A row of a CSV comes on one line, though a quoted field has line breaks. Comments keep the count."""
    held, row = list[str](), ""
    for line in lines:
        if not held and not ('"' in line and _OPEN_QUOTE.fullmatch(line)):
            yield line
            continue
        row = f"{row} {line}" if held else line
        held.append(line)
        if '"' in line and not _OPEN_QUOTE.fullmatch(row):
            row = _QUOTED_GRID.sub(lambda grid: grid[0].replace(" ", ""), row)
            # A quote that closes in mid-field was a stray one.
            yield from [row, *["#"] * (len(held) - 1)] if _CLOSING_QUOTE.match(line) else held
            held = []
        elif len(row) > _MAX_LINE_LENGTH:
            yield from held
            held = []
    yield from held


def _without_saved_games(lines: Iterable[str]) -> Iterator[str]:
    """After [Puzzle], the sections that tell how far its game has come are emptied."""
    follows_a_puzzle = is_passed_over = False
    for line in lines:
        if section := _SECTION.fullmatch(line):
            name = section[1].replace(" ", "").lower()
            follows_a_puzzle |= name == "puzzle"
            is_passed_over = follows_a_puzzle and name in _SECTIONS_OF_A_GAME
        yield "" if is_passed_over else line


def _text_puzzles(pieces: Iterable[str], first_number: int) -> Puzzles:
    """Without the solutions that are printed under their puzzles."""
    before = ""
    for line, cells in _grids(pieces, first_number):
        if not _is_solution(cells, before):
            yield line, cells
        before = cells


def _is_solution(grid: str, puzzle: str) -> bool:
    if "0" in grid or not grid.isdigit():
        return False
    kept = [clue == digit for clue, digit in zip(puzzle, grid, strict=False) if clue in "123456789"]
    return FEWEST_CLUES <= len(kept) <= 81 - _FEWEST_BLANKS and all(kept)


def _grids(pieces: Iterable[str], first_number: int) -> Puzzles:
    rows: list[Row] = []
    try:
        yield from _line_by_line(pieces, first_number, rows)
    except ReadError:
        # Of the rows that were waiting before a bad line, the grids that are complete beyond doubt.
        if not any(row.may_be_spacer for row in rows):
            with suppress(ReadError):
                yield from join_rows(rows[: len(rows) // 9 * 9])
        raise


def _line_by_line(pieces: Iterable[str], first_number: int, rows: list[Row]) -> Puzzles:
    """`rows` holds those that are not yet part of a grid."""
    after_gap = in_table = False
    wide_rules: dict[str, int] = {}  # lines of 81 dashes and the like, by their mark
    marks: set[str] = set()
    for number, line in enumerate(_without_saved_games(_unquoted(_unwrapped(pieces))), first_number):
        if re.match(r'\s*(\{|\[\s*["[{])', line) and (found := list(_json_puzzles(_as_json(line), number))):
            yield from itertools.chain(_taken(rows), found)
            continue
        kind, cells = _classify(number, line)
        if kind is Kind.PUZZLE and FILLERS.issuperset(cells) and not is_delimited(line):
            kind, wide_rules[cells[0]] = Kind.GAP, number
        if kind is Kind.ROW:
            if ends_a_grid(rows, row := Row(number, cells, after_gap)):
                yield from _taken(rows)
            rows.append(row)
            after_gap = False
        elif kind is Kind.GAP:
            after_gap = True
            if len(rows) == 9 and not any(row.may_be_spacer for row in rows):
                yield from _taken(rows)
        elif kind is not Kind.COMMENT:
            if rows:
                yield from _taken(rows)
            if kind is Kind.PUZZLE:
                marks.update(cells)
                yield number, cells
            elif kind is Kind.TITLE and in_table and is_delimited(line):
                raise ReadError(number, "this row of the table has no puzzle of 81 cells")
            in_table = in_table or (kind is not Kind.TITLE and is_delimited(line))
    yield from _taken(rows)
    for mark, number in wide_rules.items():
        if mark in marks:
            raise ReadError(number, "ambiguous: this may be a rule or a puzzle without clues; remove it or write 0s")


def _taken(rows: list[Row]) -> Puzzles:
    block, rows[:] = rows[:], []
    return join_rows(block)


def _xml_puzzles(pieces: Iterable[str], first_number: int) -> Puzzles:
    """The games of an OpenSudoku file."""
    parser, puzzles = expat.ParserCreate(), list[tuple[int, str]]()

    def read_game(name: str, attributes: dict[str, str]) -> None:
        if name == "game":
            number = first_number - 1 + parser.CurrentLineNumber
            kind, cells = _classify(number, attributes.get("data", ""))
            if kind is not Kind.PUZZLE:
                raise ReadError(number, "this game has no data attribute of 81 cells")
            puzzles.append((number, cells))

    def refuse_doctype(*_: object) -> None:
        raise ReadError(first_number - 1 + parser.CurrentLineNumber, "XML with a DOCTYPE is not read; remove it")

    parser.StartElementHandler = read_game
    parser.StartDoctypeDeclHandler = refuse_doctype
    for piece in itertools.chain(pieces, [""]):
        fault = None
        try:
            parser.Parse(piece, not piece)
        except expat.ExpatError as error:
            fault = ReadError(first_number - 1 + error.lineno, f"malformed XML: {expat.ErrorString(error.code)}")
        except ReadError as error:
            fault = error
        yield from puzzles
        puzzles.clear()
        if fault:
            raise fault
