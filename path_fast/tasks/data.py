"""Where a task's data comes from."""

import hashlib
import importlib.util
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class DataError(ValueError):
    """Data that is missing or damaged."""


class Data(NamedTuple):
    """By default the Hugging Face hub. With a `folder`, its files; with `synthetic`, what a task can make itself."""

    folder: Path | None = None
    synthetic: bool = False

    def __str__(self) -> str:
        return "made up" if self.synthetic else "the task's default source" if self.folder is None else str(self.folder)


def from_hub(dataset: str, split: str, text_columns: tuple[str, ...] = ()) -> Any:
    """Naming `text_columns` reads only those, and keeps a long row of digits from being parsed as a number."""
    if importlib.util.find_spec("datasets") is None:
        raise DataError(f"downloading {dataset} takes `pip install datasets`; or give a folder with --data")
    from datasets import Features, Value, load_dataset

    features = Features({name: Value("string") for name in text_columns}) or None
    try:
        return load_dataset(dataset, split=split, features=features)
    except (OSError, ValueError) as error:
        raise DataError(f"cannot download {dataset} ({error}); or give a folder with --data") from error


def verify(name: str, sha256: str, *arrays: np.ndarray) -> None:
    """The checksum is of the values, as bytes, so it outlives a change of file format on the hub."""
    found = hashlib.sha256(b"".join(array.astype(np.uint8).tobytes() for array in arrays)).hexdigest()
    if found != sha256:
        raise DataError(f"{name} is not the expected data: its SHA-256 is {found}, not {sha256}")
