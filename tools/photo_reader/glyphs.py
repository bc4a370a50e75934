"""Digits and letters as masks, in print and by hand."""

import random
import string
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from path_fast.tasks.sudoku import load_glyphs

Face = Callable[[str, float], Image.Image]  # a character's mask, given the height of the digits in pixels


class Faces:
    def __init__(self, font_folders: Sequence[Path], mnist: Path) -> None:
        """Each folder is as likely as any other, however many styles it holds."""
        families = ([*map(_masks, sorted(folder.rglob("*.[ot]tf")))] for folder in font_folders)
        self.families = [family for family in families if family]
        self.written = [group.numpy() for group in load_glyphs(mnist, "train")]

    def printed(self) -> Face:
        masks, stretch = random.choice(random.choice(self.families)), random.uniform(0.85, 1.15)
        made: dict[tuple[str, float], Image.Image] = {}

        def face(character: str, height: float) -> Image.Image:
            if (character, height) not in made:
                mask, scale = masks[character], height / masks["8"].height
                size = (max(1, round(mask.width * scale * stretch)), max(1, round(mask.height * scale)))
                made[character, height] = mask.resize(size, Image.Resampling.BILINEAR)
            return made[character, height]

        return face

    def handwritten(self) -> Face:
        """MNIST's pen is broad, so most hands thin it. It also lacks the European 1 and 7."""
        thinning, is_european = random.choice((0, 1, 2, 3, 4)), random.random() < 0.5

        def face(character: str, height: float) -> Image.Image:
            ink = cv2.resize(random.choice(self.written[int(character) - 1]), (84, 84))
            depth = cv2.distanceTransform((ink > 110).astype(np.uint8), cv2.DIST_L2, 3)
            is_ridge = depth > cv2.dilate(depth, np.ones((3, 3))) - 0.6
            mask = Image.fromarray((255 * ((depth > thinning) | (is_ridge & (depth > 0)))).astype(np.uint8))
            _, top, _, bottom = mask.getbbox() or (0, 0, 84, 84)
            if is_european and character in "17":
                y = top + 3 if character == "1" else (top + bottom) // 2 + 4
                x, reach = int(depth[y].argmax()), random.uniform(12, 24)
                ends = (
                    (x, y, x - reach, y + reach) if character == "1" else (x - 0.7 * reach, y + 1, x + 0.7 * reach, y)
                )
                ImageDraw.Draw(mask).line(ends, 255, max(3, 8 - 2 * thinning))
            mask = mask.crop(mask.getbbox())
            scale = height * random.uniform(0.85, 1.15) / max(mask.size)
            return mask.resize([max(1, round(side * scale)) for side in mask.size], Image.Resampling.BILINEAR)

        return face


def _masks(file: Path) -> dict[str, Image.Image]:
    font, masks = ImageFont.truetype(file, 56), {}
    for character in string.digits + string.ascii_letters:
        page = Image.new("L", (160, 160))
        ImageDraw.Draw(page).text((80, 80), character, 255, font, anchor="mm")
        masks[character] = page.crop(page.getbbox())
    return masks
