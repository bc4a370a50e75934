"""The models that come with the package."""

import os
from pathlib import Path

ASSETS = Path(__file__).resolve().parent / "assets"
DEFAULT = "sudoku-search"
PAPER_SIZE = "sudoku-path"
PAPERS_WAY = "sudoku-small"  # it thinks inside every denoising step, and needs no search


def names() -> list[str]:
    folders = (folder for folder in ASSETS.iterdir() if folder.is_dir())
    return sorted(folder.name for folder in folders if any(folder.glob("model*")))


def located(model: str | os.PathLike[str] | None) -> Path:
    """A path as it is, unless nothing is there and it is the name of a shipped model."""
    if model is None:
        return ASSETS / DEFAULT
    return ASSETS / model if str(model) in names() and not Path(model).exists() else Path(model)
