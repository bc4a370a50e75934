"""Joins consecutive rows into grids."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from ._lines import BLANKS, FILLERS

# Where a sheet's nine columns can lie: side by side, or with an empty column between boxes.
_COLUMN_LAYOUTS = [(0, 1, 2, 3, 4, 5, 6, 7, 8), (0, 1, 2, 4, 5, 6, 8, 9, 10)]
_LONG_BLOCK = 900  # rows


class Row(NamedTuple):
    line: int
    cells: str
    after_gap: bool

    @property
    def may_be_spacer(self) -> bool:
        """Nine dashes or nine empty cells are a blank row or a rule, and only the rows around them can tell."""
        return not any(map(str.isalnum, self.cells)) and bool(FILLERS.intersection(self.cells.strip() or " "))

    @property
    def marks(self) -> set[str]:
        """The characters of the row's nine cells, without a sheet's margins."""
        return set(self.cells.replace(" ", "").ljust(9))


class ReadError(Exception):
    """A fault at a known line. The arguments are the line and the reason."""


class _Reading(NamedTuple):
    """One way to divide the rows so far, as a linked list that ends with the latest."""

    total: int
    rows: list[Row]
    before: "_Reading | None"
    doubtful_line: int | None


def ends_a_grid(rows: list[Row], following: Row) -> bool:
    """Whether a long block can be cut here, so that a file of rows alone need not be held whole."""
    if len(rows) < _LONG_BLOCK or any(row.may_be_spacer for row in rows[-9:]):
        return False
    if all(row.may_be_spacer for row in (rows[-10], following)):  # nine rows between two spacers
        return True
    return len(rows) == _LONG_BLOCK and not any(row.may_be_spacer for row in rows)


def join_rows(rows: list[Row]) -> Iterator[tuple[int, str]]:
    """The first line and the 81 cells of each grid in a block of rows."""
    rows = _without_spacers(rows)
    for start in range(0, len(rows), 9):
        grid = rows[start : start + 9]
        # Without this, a grid of 8 rows would borrow from a following grid of 10.
        if start + 9 < len(rows) and not rows[start + 9].after_gap:
            for height, row in enumerate(grid):
                if row.after_gap and height % 3:
                    raise ReadError(grid[0].line, f"the grid that starts here has {height} rows, not 9")
        yield grid[0].line, _without_margins(grid)


def _without_spacers(rows: list[Row]) -> list[Row]:
    """Keeps the fewest doubtful rows that make whole grids and leave spacers only between bands."""
    certain = [row for row in rows if not row.may_be_spacer]
    marks = set().union(*(row.marks for row in certain))
    if marks.isdisjoint(BLANKS):
        marks.add(" ")
    # A blank row is written with the same marks as the other blanks.
    rows = [row for row in rows if row.marks <= marks]
    readings = {0: _Reading(0, [], None, None)}  # by the height of the unfinished grid
    for doubtful, group in groupby(rows, key=lambda row: row.may_be_spacer):
        run = list(group)
        extended: dict[int, _Reading] = {}
        for height, reading in readings.items():
            for kept in range(min(len(run), 8) + 1) if doubtful else [len(run)]:
                rows_to_end_of_band = -height % 3
                if kept < min(len(run), rows_to_end_of_band):
                    continue
                longer = _Reading(reading.total + kept, run[:kept], reading, reading.doubtful_line)
                rival = extended.get(longer.total % 9)
                if rival is None or longer.total < rival.total:
                    extended[longer.total % 9] = longer
                elif longer.total == rival.total:
                    extended[longer.total % 9] = longer._replace(doubtful_line=run[0].line)
        readings = extended

    whole = readings.get(0)
    if whole is None and len(certain) % 9 == 0:
        return certain
    if whole is None:
        raise ReadError(
            rows[0].line, f"incomplete grid: {len(certain)} row(s) from here to line {rows[-1].line}, but a grid has 9"
        )
    if whole.doubtful_line is not None:
        raise ReadError(whole.doubtful_line, "ambiguous: this may be a blank row or a spacer; write 0 in blank cells")
    chosen: list[Row] = []
    while whole.before is not None:
        chosen.extend(reversed(whole.rows))
        whole = whole.before
    return chosen[::-1]


def _without_margins(grid: list[Row]) -> str:
    """The 81 cells of nine rows, without the empty columns that a sheet has around or between them."""
    marks = "".join(row.cells for row in grid).replace(" ", "")
    if len(marks) == 81:
        return marks
    width = min(len(row.cells) for row in grid)
    for row in grid:
        if len(row.cells) != width:
            raise ReadError(row.line, f"{len(row.cells)} cells, but another row of this grid has {width}")
    filled = {column for row in grid for column, cell in enumerate(row.cells) if cell != " "}
    first = min(filled)
    readings = {
        "".join(row.cells[margin + column] for row in grid for column in layout)
        for layout in _COLUMN_LAYOUTS
        for margin in range(max(0, first - layout[-1]), min(first + 1, width - layout[-1]))
        if filled <= {margin + column for column in layout}
    }
    if len(readings) != 1:
        problem = "ambiguous: cannot tell which 9 columns hold this grid" if readings else "wider than 9 columns"
        raise ReadError(grid[0].line, f"{problem}; write 0 in blank cells")
    return readings.pop()
