"""What one line of a puzzle file holds."""

import re
import unicodedata
from enum import Enum, auto
from urllib.parse import unquote

BLANKS = "0._-*?xXoO"
# Blank marks that also draw rules and spacers. A space stands for an empty cell of a sheet.
FILLERS = frozenset("-_* ")
LINK = re.compile(r"\s*(?:[A-Za-z][\w+.-]*://|www\.|[\w-]+(?:\.[A-Za-z]{2,})+/[^\s?#]*[?#])\S*\s*\Z")

_CELL = f"[1-9{re.escape(BLANKS)}]"
_CELLS = re.compile(f"{_CELL}*")
_BLANK = re.compile(f"[{re.escape(BLANKS)}]")
_CLUE = re.compile("[1-9]")
_LETTER = re.compile(r"[^\W\d_xXoO]")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]{3,5}[!?])|//")  # "#N/A" and "#REF!" are a spreadsheet's errors.
_HASH_BLANKS = re.compile(r"(?=#*+[1-9]++#)[#1-9]{81}\s*")
_DELIMITER = re.compile("[,;\t|]")
_SEPARATORS = r"""\s,;|!:/"'`\[\](){}"""
_TOKEN = re.compile(f"[^{_SEPARATORS}]+")
_LONG_WORD = re.compile(rf"[\w{re.escape(BLANKS)}]{{40,}}")
_CELL_RUN = re.compile(f"[1-9{re.escape(BLANKS)}{_SEPARATORS}]{{30,}}")
_ASSIGNMENT = re.compile(r"^[^\[]*[=:(]\s*(?=\[)")
_NULL = re.compile(r"""\b(?:None|null|nan|NaN)\b|""|''|" "|' '""")
_WHOLE_FLOAT = re.compile(r"(?<![\d.])(\d)(?:\.0*)?(?:[eE]\+0+)?(?![\d.])")
_PUZZLE_COLUMN = re.compile(r"(?:^|[,;\t|])[ \"']*(?:puzzle|quiz|quizze|question)s?[ \"']*(?:[,;\t|]|$)", re.IGNORECASE)
_TO_ASCII = {
    **dict.fromkeys(range(0x2500, 0x2580), "+"),
    **dict.fromkeys(map(ord, "│┃║┆┇┊┋╎╏¦"), "|"),
    **dict.fromkeys(map(ord, "·•∙⋅・□☐○×"), "."),
    **dict.fromkeys([*range(0x2010, 0x2016), ord("−")], "-"),
    **dict.fromkeys([*range(0x2018, 0x2020)], '"'),
    **dict.fromkeys([0x200B, 0xFEFF], ""),
}


class Kind(Enum):
    COMMENT = auto()
    GAP = auto()  # an empty line or a drawn rule
    TITLE = auto()
    HEADER = auto()  # the column names of a table of puzzles
    ROW = auto()
    PUZZLE = auto()


class LineError(Exception):
    """A line that looks like part of a puzzle and is not one."""


def is_delimited(line: str) -> bool:
    return bool(_DELIMITER.search(line))


def classify(line: str) -> tuple[Kind, str]:
    """The kind of a line and its cells. A sheet's row keeps its empty margins, so it can be wider than nine."""
    if not line.isascii():
        line = unicodedata.normalize("NFKC", line).translate(_TO_ASCII)
    if LINK.match(line) and (puzzle := _unbroken_puzzle("\n".join(re.split("[/?&=#]", unquote(line.strip()))))):
        return Kind.PUZZLE, puzzle
    if _HASH_BLANKS.fullmatch(line):
        raise LineError("'#' starts a comment and cannot mark a blank; use 0")
    content = _COMMENT.split(line, maxsplit=1)[0]
    if content != line and not content.strip(' \t"'):
        return Kind.COMMENT, ""
    if puzzle := _unbroken_puzzle(content):
        return Kind.PUZZLE, puzzle
    cells = _separated_cells(content)
    if cells is not None:
        return _classify_cells(cells)
    if stray := _stray_cell(content):
        raise LineError(f"{_excerpt(stray)} is not a cell; write a digit, or 0 for a blank")
    if not _LETTER.search(content):
        if _CLUE.search(content):
            raise LineError(f"cannot divide {_excerpt(content)} into 9 or 81 cells")
        return Kind.GAP, ""
    # In "Puzzle #3: ..." and after a URL, the comment mark starts no comment.
    if puzzle := _unbroken_puzzle(line):
        return Kind.PUZZLE, puzzle
    if _resembles_puzzle(content):
        raise LineError(f"{_excerpt(content)} looks like a puzzle, but has characters that are not cells")
    is_header = _PUZZLE_COLUMN.search(content) and len(_TOKEN.findall(content)) > 1 and is_delimited(content)
    return Kind.HEADER if is_header else Kind.TITLE, ""


def _unbroken_puzzle(line: str) -> str | None:
    """The word of 81 cells in a line, whatever ids, ratings and solution stand beside it."""
    words = [word for word in _LONG_WORD.findall(line) if _CELLS.fullmatch(word)]
    words = [word for word in words if len(word) == 81 or not FILLERS.issuperset(word)]
    if not words:
        return None
    unfinished = [word for word in words if _BLANK.search(word)]
    for word in unfinished or words:
        if len(word) != 81:
            raise LineError(f"{len(word)} cells, but a puzzle has 81")
    if len(set(unfinished or words)) > 1:
        raise LineError("several puzzles on one line; give each its own line")
    if not unfinished and len(words) == 1 and len(re.split(r"[,;\t ]+", line.strip(" "))) > 1:
        raise LineError("ambiguous: a finished grid among other fields, but no puzzle of 81 cells")
    return (unfinished or words)[0]


def _separated_cells(line: str) -> str | None:
    """The cells of a line that holds nothing but cells and separators."""
    if "[" in line:
        line = _NULL.sub(".", _ASSIGNMENT.sub("", line))
    # "5.0" is one cell among nine numbers, but three cells in "5.0|.7.|...".
    if len(_TOKEN.findall(line)) >= 9 or line.count(",") + line.count(";") + line.count("\t") >= 8:
        line = _WHOLE_FLOAT.sub(r"\1", line)
    tokens = _TOKEN.findall(line)
    if not _CELLS.fullmatch("".join(tokens)):
        return None
    if not any(bracket in line for bracket in "[](){}") and (cells := _sheet_cells(line)):
        return cells
    # Uneven groups would let a rating make up for a lost cell, or "10" pass as two cells.
    return "".join(tokens) if len(set(map(len, tokens))) <= 1 else None


def _sheet_cells(line: str) -> str | None:
    """The cells of a line in which position counts, with a space for each empty one."""
    delimiter = next((mark for mark in ",;\t|" if line.count(mark) >= 8), "|")
    fields = line.split(delimiter)
    if delimiter == "|" and len(fields) in (5, 11, 83) and not (fields[0] + fields[-1]).strip():
        fields = fields[1:-1]
    if len(fields) == 3:
        if all(len(box) == 7 and box[::2].isspace() for box in fields):
            fields = [box[1::2] for box in fields]
        if all(len(box) == 3 for box in fields):
            fields = list("".join(fields))
    cells = [field.strip(" \t\"'") or " " for field in fields]
    is_sheet = len(cells) >= 9 and all(cell == " " or re.fullmatch(_CELL, cell) for cell in cells)
    return "".join(cells) if is_sheet else None


def _classify_cells(cells: str) -> tuple[Kind, str]:
    marks = len(cells) - cells.count(" ")
    if marks and 81 in (len(cells), marks):
        return Kind.PUZZLE, cells if len(cells) == 81 else cells.replace(" ", "")
    if marks <= 9 <= len(cells):
        return Kind.ROW, cells
    if not _CLUE.search(cells) and (not marks or FILLERS.intersection(cells.replace(" ", ""))):
        return Kind.GAP, ""
    raise LineError(f"{len(cells)} cell{'s' * (len(cells) != 1)}, but a row has 9 and a puzzle has 81")


def _stray_cell(line: str) -> str | None:
    """The one field that keeps a line from being a row."""
    fields = [field.strip(" \"'") for field in _DELIMITER.split(line)]
    fields = fields if len(fields) >= 9 else line.split()
    strays = [field for field in fields if field and not re.fullmatch(_CELL, field)]
    is_row = len(fields) >= 9 and len(strays) == 1 and sum(bool(_CLUE.fullmatch(field)) for field in fields) >= 2
    return strays[0] if is_row else None


def _resembles_puzzle(line: str) -> bool:
    """Whether a line with letters is a damaged puzzle, which must not be passed over as a title."""
    runs = ["".join(_TOKEN.findall(run)) for run in _CELL_RUN.findall(line)]
    suspects = [run for run in runs if len(run) >= 30] + [word for word in _TOKEN.findall(line) if len(word) >= 70]
    return any(len(_CLUE.findall(suspect)) >= 5 for suspect in suspects)


def _excerpt(line: str) -> str:
    line = line.strip()
    return repr(line if len(line) <= 30 else line[:30] + "…")
