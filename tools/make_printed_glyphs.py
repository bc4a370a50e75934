"""Makes the shipped printed digits from the fonts that their card lists. From the repository root:

python -m tools.make_printed_glyphs FONT_FILE...
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from path_fast.tasks.sudoku._assets import ASSETS, PRINTED_FILE, save_asset
from path_fast.tasks.sudoku._glyphs import framed


def _drawn(digit: int, font: Path) -> torch.Tensor:
    page = Image.new("L", (128, 128))
    ImageDraw.Draw(page).text((64, 64), str(digit), fill=255, font=ImageFont.truetype(font, 80), anchor="mm")
    return framed(np.asarray(page))


def main() -> None:
    parser = argparse.ArgumentParser(description="Make the shipped printed digits.")
    parser.add_argument("fonts", type=Path, nargs="+")
    fonts = parser.parse_args().fonts
    glyphs = torch.stack([torch.stack([_drawn(digit, font) for font in fonts]) for digit in range(1, 10)])
    save_asset({"glyphs": glyphs}, ASSETS / PRINTED_FILE)


if __name__ == "__main__":
    main()
