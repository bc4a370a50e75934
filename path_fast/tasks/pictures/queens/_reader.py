"""A JSON list of boards, each with `regions`: a string of letters, or a list, for each row."""

import json
from pathlib import Path
from typing import Any

from ...data import DataError
from ...pairs import Facts

FILE_NAME = "boards.json"


def read_boards(file: Path) -> list[Facts]:
    try:
        entries = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise DataError(f"cannot read {file}: {error}") from None
    if not (entries and isinstance(entries, list)):
        raise DataError(f"{file} is not a list of boards")
    return [_board(entry, f"{file}, board {number}") for number, entry in enumerate(entries, 1)]


def _board(entry: Any, name: str) -> Facts:
    rows = entry.get("regions") if isinstance(entry, dict) else None
    if not (rows and isinstance(rows, list) and all(isinstance(row, str | list) for row in rows)):
        raise DataError(f'{name} needs "regions", with a string of letters for each row')
    cells = [[str(letter) for letter in row if str(letter).strip(" ,;\t")] for row in rows]
    letters = sorted({letter for row in cells for letter in row})
    if any(len(row) != len(rows) for row in cells):
        raise DataError(f"{name} has {len(rows)} rows, and not as many cells in each")
    if len(letters) != len(rows):
        raise DataError(f"{name} has {len(rows)} rows, but {len(letters)} regions: {' '.join(letters)}")
    return {"name": name, "size": len(rows), "board": [letters.index(letter) for row in cells for letter in row]}
