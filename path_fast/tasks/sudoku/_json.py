"""Finds the puzzles in what the json library has read, however they are nested."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ._lines import BLANKS, Kind, LineError, classify

_SOLUTION_KEY = re.compile("solution|answer|solved|target|label|output", re.IGNORECASE)
_NEARLY_A_ROW, _NEARLY_A_GRID = range(7, 12), range(70, 93)


class Found(NamedTuple):
    place: str  # such as [3].puzzle
    cells: str  # 81 digits

    def completes(self, other: "Found | None") -> bool:
        if other is None or "0" in self.cells or "0" not in other.cells:
            return False
        return all(clue in ("0", cell) for clue, cell in zip(other.cells, self.cells, strict=True))


def puzzles_in(value: Any) -> Iterator[Found]:
    """Raises LineError. A finished grid that completes its neighbour is that one's solution, and no puzzle."""
    before = held = None
    try:
        for found in _grids(value, ""):
            if held and not held.completes(found):
                yield held
            held = None
            if "0" in found.cells:
                yield found
            elif not found.completes(before):
                held = found
            before = found
    except LineError:
        yield from filter(None, [held])
        raise
    yield from filter(None, [held])


def _grids(value: Any, place: str) -> Iterator[Found]:
    if isinstance(value, dict):
        others = (each for key, each in value.items() if not _SOLUTION_KEY.search(key))
        has_puzzle = any(map(_SOLUTION_KEY.search, value)) and any(next(_grids(each, place), None) for each in others)
        for key, each in value.items():
            if not (has_puzzle and _SOLUTION_KEY.search(key)):
                yield from _grids(each, f"{place}.{key}" if key.isidentifier() else f"{place}[{key[:20]!r}]")
    elif isinstance(value, str):
        if len(value) >= _NEARLY_A_GRID.start and (cells := _of_text(value, place)):
            yield Found(place, _digits(cells, place))
    elif isinstance(value, list):
        yield from _of_list(value, place)


def _of_text(text: str, place: str) -> str | None:
    try:
        kind, cells = classify(" ".join(text.splitlines()))
    except LineError as error:
        raise LineError(f"{error}{_at(place)}") from None
    return cells if kind is Kind.PUZZLE else None


def _of_list(items: list[Any], place: str) -> Iterator[Found]:
    if len(items) in _NEARLY_A_GRID and _mostly_cells(items):
        if len(items) != 81:
            raise LineError(f"{len(items)} cells, but a puzzle has 81{_at(place)}")
        yield Found(place, _digits(items, place))
    elif len(items) >= _NEARLY_A_ROW.start and sum(map(_is_row, items[:9])) > 4:
        rows = [row.replace(" ", "") if isinstance(row, str) and len(row) > 9 else row for row in items]
        for number, row in enumerate(rows):
            if not isinstance(row, list | str) or len(row) != 9:
                raise LineError(f"this row does not have 9 cells{_at(f'{place}[{number}]')}")
        if len(rows) % 9:
            raise LineError(f"incomplete grid: {len(rows)} rows, but a grid has 9{_at(place)}")
        for first in range(0, len(rows), 9):
            yield Found(place, _digits(itertools.chain(*rows[first : first + 9]), place))
    else:
        for number, each in enumerate(items):
            yield from _grids(each, f"{place}[{number}]")


def _is_row(value: Any) -> bool:
    value = value.replace(" ", "") if isinstance(value, str) and len(value) > 9 else value
    return isinstance(value, list | str) and len(value) in _NEARLY_A_ROW and _mostly_cells(value)


def _mostly_cells(values: list[Any] | str) -> bool:
    """A damaged grid has to be refused, and a list of ids, ratings or flags passed over."""
    return 3 * sum(_digit(value) is not None for value in values) > 2 * len(values)


def _digit(value: Any) -> str | None:
    if value is None or value != value or (isinstance(value, str) and value in ("", " ", *BLANKS)):
        return "0"
    if isinstance(value, str):
        return value if value in tuple("123456789") else None
    return str(int(value)) if type(value) in (int, float) and value in range(10) else None


def _digits(values: Iterable[Any], place: str) -> str:
    digits = []
    for value in values:
        if (digit := _digit(value)) is None:
            raise LineError(f"{str(value)[:30]!r} is not a cell; write a digit, or 0 or null for a blank{_at(place)}")
        digits.append(digit)
    return "".join(digits)


def _at(place: str) -> str:
    return f" (at {place})" if place else ""
