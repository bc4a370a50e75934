"""The versioned safetensors files that ship with the task."""

from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from ..._files import writing
from ..._shipped import ASSETS as ASSETS
from ...reference.weight_files import checksums, metadata_of, read_checked
from ...reference.weights import reading

GLYPHS_FILE = "mnist/glyphs.safetensors"
PRINTED_FILE = "printed-digits/glyphs.safetensors"
JUDGE_FILE = "sudoku-judge/judge.safetensors"
PHOTO_READER_FILE = "sudoku-photo-reader/reader.safetensors"
_FORMAT_VERSION = "1"


def save_asset(tensors: dict[str, Tensor], path: Path) -> None:
    with writing(path) as staged:
        save_file(tensors, staged, {"format_version": _FORMAT_VERSION} | checksums(tensors))


def load_asset(path: Path) -> dict[str, Tensor]:
    with reading(path):
        if (version := metadata_of(path).get("format_version")) != _FORMAT_VERSION:
            raise ValueError(f"format version {version}, but this release reads version {_FORMAT_VERSION}")
        return read_checked(path)
