"""Makes the shipped MNIST glyphs and judge. From the repository root:

python -m tools.make_sudoku_assets MNIST_FOLDER WEIGHTS_FOLDER
"""

import argparse
from pathlib import Path

import torch
from safetensors.torch import load_file

from path_fast.tasks.sudoku import Judge, load_glyphs
from path_fast.tasks.sudoku._assets import ASSETS, GLYPHS_FILE, JUDGE_FILE, save_asset

GLYPHS_PER_DIGIT = 128


def main() -> None:
    parser = argparse.ArgumentParser(description="Make the shipped MNIST glyphs and Sudoku judge.")
    parser.add_argument("mnist", type=Path, help="folder with MNIST's idx files")
    parser.add_argument("weights", type=Path, help="folder with judge.safetensors, the state dict of an nn.Sequential")
    parser.add_argument("--out", type=Path, default=ASSETS, help="where to write (default: the package's assets)")
    args = parser.parse_args()

    glyphs = torch.stack([group[:GLYPHS_PER_DIGIT] for group in load_glyphs(args.mnist, "test")])
    save_asset({"glyphs": glyphs}, args.out / GLYPHS_FILE)

    judge = Judge()
    judge.layers.load_state_dict(load_file(args.weights / "judge.safetensors"))
    save_asset(judge.half().state_dict(), args.out / JUDGE_FILE)


if __name__ == "__main__":
    main()
