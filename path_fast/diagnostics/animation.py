"""A Sudoku solve as a GIF: the picture as it forms, beside what the Thinker believes.

A belief is what the Painter makes of the Thinker's logits from pure noise, so the picture has no part in it, and a
doubt shows as a blur. The judge only colours it.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from .._files import writing
from ..reference import ThinkerOutput, painter
from ..sampling import Schedule
from ..sampling.thinking import stepwise
from ..tasks import sudoku

_ZOOM, _MARGIN, _CAPTION = 2, 8, 24  # the last two in pixels
_LEVELS = 12  # of each tint. Noise hardly compresses, so more would swell the file.
_TINTS = {"plain": (255, 255, 255), "clue": (110, 170, 255), "clash": (255, 140, 30)}
_THINKING_MS, _PAINTING_MS, _LAST_MS = 300, 180, 2500


class Frame(NamedTuple):
    picture: Tensor  # (size, size)
    belief: Tensor
    painted: int  # denoising steps so far
    thought: int  # supervision steps so far


@torch.no_grad()
def film(
    pipe: Any, puzzles: Tensor, schedule: Schedule, guidance: float | None, generator: Any
) -> tuple[Tensor, list[Frame]]:
    """The pictures that a call gives, and the first one's frames: each step of its first think, then of painting."""
    logits: list[Tensor] = []
    t = torch.tensor([pipe.scheduler.config.num_train_timesteps - 1], device=pipe.device)
    noise = torch.randn(1, *puzzles.shape[1:], generator=torch.Generator().manual_seed(0))

    def see(thought: ThinkerOutput) -> None:
        logits.append(thought.logits[:1])

    def shown(pictures: Tensor) -> Tensor:
        return pipe.finished(pictures)[0, 0].float().cpu()

    def belief(after: int) -> Tensor:
        code = logits[after - 1]
        return shown(painter.paint(pipe.painter, pipe.steering.adapter, code, noise.to(code), t))

    frames: list[Frame] = []
    for step, moment in enumerate(
        pipe.trace(puzzles, schedule, guidance, generator, think=stepwise(pipe.thinker, see))
    ):
        if step == 0:
            frames += [Frame(shown(moment.noisy), belief(n), 0, n) for n in range(1, len(logits) + 1)]
        latest = frames[-1].belief if frames[-1].thought == len(logits) else belief(len(logits))
        frames.append(Frame(shown(moment.x_t), latest, step + 1, len(logits)))
    return pipe.finished(moment.x_t), frames


def write_gif(frames: list[Frame], clues: Tensor, path: Path) -> None:
    """Clues are blue, and a believed digit is orange where it stands twice in a row, column or box."""
    regions, last = sudoku.Sudoku().regions(), frames[-1]
    peers = (regions[:, :, None] == regions[:, None]).any(0).fill_diagonal_(False)
    digits = sudoku.load_judge().read(torch.stack([frame.belief for frame in frames])[:, None])
    clashes = ((digits[:, :, None] == digits[:, None]) & peers).any(2) & (digits > 0)
    tints = torch.where(clues > 0, list(_TINTS).index("clue"), list(_TINTS).index("clash") * clashes)
    pictures = [_drawn(frame, tint, last) for frame, tint in zip(frames, tints, strict=True)]
    durations = [_PAINTING_MS if frame.painted else _THINKING_MS for frame in frames[:-1]] + [_LAST_MS]
    with writing(path) as staged:
        pictures[0].save(staged, "GIF", save_all=True, append_images=pictures[1:], duration=durations, loop=0)


def _drawn(frame: Frame, tints: Tensor, last: Frame) -> Image.Image:
    side = _ZOOM * len(frame.picture)
    page = Image.new("L", (2 * side + 3 * _MARGIN, side + _MARGIN + _CAPTION), color=2)  # places in the palette
    captions = (
        f"The picture, denoising step {frame.painted} of {last.painted}",
        f"The Thinker's belief, step {frame.thought} of {last.thought}",
    )
    for panel, (picture, tint) in enumerate(((frame.picture, 0 * tints), (frame.belief, tints))):
        levels = (picture.nan_to_num().clamp(0, 1) * (_LEVELS - 1)).round().numpy()
        shades = _enlarged(levels, side) + _LEVELS * _enlarged(tint.view(9, 9).numpy(), side)
        left = _MARGIN + panel * (side + _MARGIN)
        page.paste(Image.fromarray(shades.astype(np.uint8)), (left, _CAPTION))
        ImageDraw.Draw(page).text((left, 4), captions[panel], fill=_LEVELS - 1, font=ImageFont.load_default(14))
    page.putpalette(
        [part * level // (_LEVELS - 1) for rgb in _TINTS.values() for level in range(_LEVELS) for part in rgb]
    )
    return page


def _enlarged(square: np.ndarray, side: int) -> np.ndarray:
    return square.repeat(side // len(square), 0).repeat(side // len(square), 1)
