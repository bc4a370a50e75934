"""What mazes and Queens share: the AMAZE benchmark's scores, and its Parquet files."""

import base64
import importlib.util
import io
import json
import logging
import random
from collections.abc import Callable, Iterator, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from .._images import open_picture
from ..data import DataError
from ..pairs import Facts, Pair, Pairs, PairTask, Scores
from ..protocol import Split

_PICTURES = ("m_original_img", "sol_img")


def scores(found: Set[int], true: Set[int], cells: int) -> Scores:
    coverage, violation = len(found & true) / len(true), len(found - true) / max(1, len(found))
    return {
        "puzzle_accuracy": found == true,
        "cell_accuracy": 1 - len(found ^ true) / cells,
        "coverage": coverage,
        "violation": violation,
        "pass": max(0.0, coverage - violation),
        "exact": found == true,
    }


def known(puzzles: Sequence[Facts], source: object, **knows: Sequence[Any]) -> list[Facts]:
    """Those whose size, say, is among `size=`. The others are reported."""
    kept = list(puzzles)
    for name, values in knows.items():
        if strange := [facts[name] for facts in kept if facts[name] not in values]:
            kept = [facts for facts in kept if facts[name] in values]
            have, wanted = (", ".join(map(str, sorted(set(each)))) for each in (strange, values))
            cause = f"{len(strange)} puzzles have the {name} {have}, and the model knows {wanted} (task.{name}s)"
            if not kept:
                raise DataError(f"{source}: {cause}; that leaves none")
            logging.getLogger(__name__).warning("%s: %s. They are left out.", source, cause)
    return kept


class Schema(NamedTuple):
    column: str  # of JSON, which tells a file of mazes from one of boards
    facts: Callable[[Any], Facts]  # from that JSON
    pictures: tuple[str, ...] = ()  # further columns that the judge needs. They join the facts, for `picture`.


def parquet_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.suffix.lower() == ".parquet" and file.name[0] != ".")


def read(task: PairTask, folder: Path, split: Split, schema: Schema, **knows: Sequence[Any]) -> Pairs:
    """The rows of all the split's files, without repeats, and mixed so that the first few stand for all."""
    files = [file for file in parquet_files(folder) if _split_named(file.relative_to(folder)) == split]
    if not files:
        raise DataError(
            f"{folder} has no Parquet file with {split!r} in its name. Without --data, puzzles are generated"
        )
    rows = {text: facts for file in files for text, facts in _rows(file, schema)}
    if not rows:
        raise DataError(f"no {split} file in {folder} has rows with the column {schema.column!r}, as {task.kind} needs")
    kept = known(list(rows.values()), folder, **knows)
    random.Random(0).shuffle(kept)

    def block(numbers: range) -> list[Pair]:
        return [Pair(task.fitted(*(picture(kept[n], name) for name in _PICTURES)), kept[n]) for n in numbers]

    return Pairs(f"AMAZE {task.kind} in {folder.resolve().name} ({split})", len(kept), block)


def picture(facts: Facts, column: str) -> Image.Image:
    """AMAZE writes base64, and the `datasets` library a record with bytes."""
    value, name = facts[column].as_py(), f"{facts['row']}, {column}"
    try:
        value = value["bytes"] if isinstance(value, dict) else value
        content = base64.b64decode(value.rpartition(",")[2]) if isinstance(value, str) else memoryview(value)
    except (KeyError, TypeError, ValueError):
        raise DataError(f"{name} holds neither base64 nor bytes") from None
    return open_picture(io.BytesIO(content), name)


def _split_named(file: Path) -> Split | None:
    """By the file's name, or else by the nearest folder's."""
    splits: tuple[Split, ...] = ("test", "train")
    return next((split for part in reversed(file.parts) for split in splits if split in part.lower()), None)


def _rows(file: Path, schema: Schema) -> Iterator[tuple[str, Facts]]:
    if importlib.util.find_spec("pyarrow") is None:
        raise DataError(f"reading {file} takes `pip install pyarrow`")
    from pyarrow import ArrowException, parquet

    columns = [*_PICTURES, *schema.pictures]
    try:
        present = parquet.read_schema(file).names
        if schema.column not in present:
            logging.getLogger(__name__).warning("%s has no column %r, and is left out.", file, schema.column)
            return
        if missing := [name for name in columns if name not in present]:
            raise DataError(f"{file} has no column {missing[0]!r}")
        table = parquet.ParquetFile(file).read([schema.column, *columns])
    except (ArrowException, OSError) as error:
        raise DataError(f"cannot read {file}: {error}") from error
    for number, text in enumerate(table[schema.column].to_pylist()):
        row = f"{file}, row {number + 1}"
        try:
            facts = schema.facts(json.loads(text) if isinstance(text, str) else text)
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(f"{row}: {schema.column} is not as AMAZE writes it ({error!r})") from None
        yield str(text), facts | {"row": row} | {name: table[name][number] for name in columns}
