"""ARC's JSON: Kaggle's files of challenges and of solutions, or ARC's own folders with a file for each task."""

import gzip
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, StrictInt, TypeAdapter, ValidationError

from ...data import DataError
from ._grids import COLOURS, LARGEST_SIDE

_KAGGLES = re.compile(r"(?:.*?[_-])??([^_-]*?)[_-]?(challenges|solutions)\.json(?:\.gz)?")
_LARGEST_FILE = 2**28  # bytes, unpacked
_DEPTHS = ("*", "*/*", "*/*/*")  # as in ARC-AGI/data/training/007bbfb7.json


def _as_array(rows: list[list[int]]) -> np.ndarray:
    if len({*map(len, rows)}) > 1:
        raise ValueError("its rows differ in length")
    return np.array(rows, np.uint8)


_Sized = Field(min_length=1, max_length=LARGEST_SIDE)
_Row = Annotated[list[Annotated[StrictInt, Field(ge=0, lt=COLOURS)]], _Sized]
_Grid = Annotated[list[_Row], _Sized, AfterValidator(_as_array)]


class _Shown(BaseModel):
    input: _Grid
    output: _Grid


class _Asked(BaseModel):
    input: _Grid
    output: _Grid | None = None


class _Task(BaseModel):
    train: Annotated[list[_Shown], Field(min_length=1)]
    test: Annotated[list[_Asked], Field(min_length=1)]


class Pair(NamedTuple):
    input: np.ndarray
    output: np.ndarray | None


class Puzzle(NamedTuple):
    """What ARC calls a task."""

    demonstrations: list[Pair]
    tests: list[Pair]


def has_arc_files(folder: Path) -> bool:
    return any(
        _KAGGLES.fullmatch(file.name.lower()) or file.parent.name == "evaluation" for file in _json_files(folder)
    )


def read_sets(folder: Path) -> dict[str, dict[str, Puzzle]]:
    """By the name of a set, such as "evaluation", and that of a task."""
    files = _json_files(folder)
    kaggles = defaultdict[str, dict[str, Path]](dict)
    for file, named in ((file, _KAGGLES.fullmatch(file.name.lower())) for file in files):
        if named and (other := kaggles[named[1] or "test"].setdefault(named[2], file)) != file:
            raise DataError(f"{other} and {file} are both the {named[2]} of the set {named[1]!r}")
    sets = defaultdict[str, dict[str, Puzzle]](dict)
    for name, own in kaggles.items():
        sets[name] = _kaggle_set(own)
    for file in () if kaggles else files:
        if _is_task(contents := _parsed(file)):  # a checkout also has a package.json and the like
            tasks, name = sets[file.parent.resolve().name.lower()], file.name.partition(".")[0]
            if name in tasks:
                raise DataError(f"{folder} has two tasks named {name} in folders named {file.parent.name}")
            tasks[name] = _puzzle(_valid(_Task, contents, file))
    if not sets:
        raise DataError(f"{folder} has no ARC tasks: neither a *_challenges.json nor a JSON file for each task")
    return dict(sets)


def _json_files(folder: Path) -> list[Path]:
    files = (file for depth in _DEPTHS for file in sorted(folder.glob(depth)))
    shown = (file for file in files if not any(part[0] == "." for part in file.relative_to(folder).parts))
    return [file for file in shown if file.name.lower().endswith((".json", ".json.gz"))]


def _is_task(contents: Any) -> bool:
    return isinstance(contents, dict) and "train" in contents


def _kaggle_set(files: dict[str, Path]) -> dict[str, Puzzle]:
    if "challenges" not in files:
        raise DataError(f"{files['solutions']} has no file of challenges beside it")
    tasks = _valid(dict[str, _Task], _parsed(files["challenges"]), files["challenges"])
    file = files.get("solutions")
    for name, outputs in _valid(dict[str, list[_Grid]], _parsed(file), file).items() if file else ():
        if name in tasks and len(outputs) != len(tests := tasks[name].test):
            raise DataError(f"{file}: {name} has {len(outputs)} solutions for {len(tests)} test inputs")
        for test, output in zip(tests, outputs, strict=True) if name in tasks else ():
            test.output = output
    return {name: _puzzle(task) for name, task in tasks.items()}


def _puzzle(task: Any) -> Puzzle:
    return Puzzle(*([Pair(pair.input, pair.output) for pair in pairs] for pairs in (task.train, task.test)))


def _parsed(file: Path) -> Any:
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            text = stream.read(_LARGEST_FILE + 1)
        if len(text) > _LARGEST_FILE:
            raise ValueError(f"it is larger than {_LARGEST_FILE >> 20} MiB")
        return json.loads(text)
    except (OSError, EOFError, ValueError) as error:
        raise DataError(f"{file} cannot be read as JSON: {error}") from None


def _valid(kind: Any, contents: Any, file: Path) -> Any:
    try:
        return TypeAdapter(kind).validate_python(contents)
    except ValidationError as error:
        first = error.errors()[0]
        raise DataError(f"{file}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
