"""The models that come with the package."""

from pathlib import Path

ASSETS = Path(__file__).resolve().parent / "assets"
DEFAULT = "sudoku-search"
PAPER_SIZE = "sudoku-path"
PAPERS_WAY = "sudoku-small"  # it thinks inside every denoising step, and needs no search


def names() -> list[str]:
    folders = (folder for folder in ASSETS.iterdir() if folder.is_dir())
    return sorted(folder.name for folder in folders if any(folder.glob("model*")))
