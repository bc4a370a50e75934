"""Makes the shipped MNIST glyphs and judge. From the repository root:

python -m tools.make_sudoku_assets MNIST_FOLDER WEIGHTS_FOLDER
"""

import argparse
from pathlib import Path

import torch
from safetensors.torch import load_file

from path_fast.tasks.sudoku import Judge, load_glyphs
from path_fast.tasks.sudoku._assets import ASSETS, GLYPHS_FILE, JUDGE_FILE, save_asset
from path_fast.tasks.sudoku._glyphs import to_cells

GLYPHS_PER_DIGIT = 128


def _legible(glyphs: torch.Tensor, digit: int, judge: Judge) -> torch.Tensor:
    """Those that the judge reads as `digit`, so that a drawn puzzle reads back as itself."""
    return glyphs[judge(to_cells(glyphs)).argmax(1) + 1 == digit]


def main() -> None:
    parser = argparse.ArgumentParser(description="Make the shipped MNIST glyphs and Sudoku judge.")
    parser.add_argument("mnist", type=Path, help="folder with MNIST's idx files")
    parser.add_argument("weights", type=Path, help="folder with judge.safetensors, the state dict of an nn.Sequential")
    parser.add_argument("--out", type=Path, default=ASSETS, help="where to write (default: the package's assets)")
    args = parser.parse_args()

    judge = Judge()
    judge.layers.load_state_dict(load_file(args.weights / "judge.safetensors"))
    save_asset(judge.half().state_dict(), args.out / JUDGE_FILE)

    judge.float().eval()
    groups = enumerate(load_glyphs(args.mnist, "test"), start=1)
    glyphs = torch.stack([_legible(group, digit, judge)[:GLYPHS_PER_DIGIT] for digit, group in groups])
    save_asset({"glyphs": glyphs}, args.out / GLYPHS_FILE)


if __name__ == "__main__":
    main()
