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
from ..engine.denoiser import GUIDED
from ..evaluation import Hints
from ..sampling import Schedule, Search
from ..sampling.thinking import stepwise
from ..search import Progress
from ..tasks import sudoku

_ZOOM, _MARGIN, _CAPTION = 2, 8, 24  # the last two in pixels
_LEVELS = 12  # of each tint. Noise hardly compresses, so more would swell the file.
TINTS = {"plain": (255, 255, 255), "clue": (110, 170, 255), "clash": (255, 140, 30), "guess": (80, 230, 110)}
_MOST_SEARCH_FRAMES = 36
_BELIEF_AT = 0.8  # of the timesteps. At the very last, glyphs are too faint to read
_THINKING_MS, _PAINTING_MS, _LAST_MS = 300, 180, 2500


class Frame(NamedTuple):
    picture: Tensor  # (size, size)
    belief: Tensor
    painted: int  # denoising steps so far
    thought: int  # supervision steps so far
    guessed: Tensor | None = None  # in a search: the cells that this belief takes on trust
    guesses: int = 0  # so far


@torch.no_grad()
def belief_picture(pipe: Any, logits: Tensor, puzzle: Tensor) -> Tensor:
    """(size, size), for one puzzle's (tokens, outputs) logits."""
    t = torch.tensor([int(_BELIEF_AT * len(pipe.scheduler))], device=pipe.device)
    noise = torch.randn(1, *pipe.steering.picture_shape, generator=torch.Generator().manual_seed(0))
    logits = logits.to(pipe.thinker.lm_head.weight)
    with pipe._denoiser(1, graphs=False) as denoiser:
        denoiser.steer(GUIDED, denoiser.adapter.cue(logits[None], puzzle[None].to(logits)))
        painted, canvas = denoiser.predict(noise.to(logits), t)[0], pipe.steering.canvas(puzzle.to(logits))
        return _shown(pipe, painted if canvas is None else painted + canvas)


def _shown(pipe: Any, pictures: Tensor) -> Tensor:
    return pipe.finished(pictures)[0, 0].float().cpu()


@torch.no_grad()
def frames_of(answerer: Any, puzzles: Tensor, generator: Any) -> list[Frame]:
    """The first puzzle's frames: each step of its first think, then of painting. An adaptive schedule gives way."""
    pipe, schedule, effort = answerer.pipe, answerer.schedule, answerer.effort
    if isinstance(schedule, Search):
        return _search_frames(answerer, puzzles, generator)
    if not isinstance(schedule, Schedule):
        schedule = pipe.make_schedule(None, effort.steps, effort.n_sup, fixed=True)
    logits: list[Tensor] = []
    frames: list[Frame] = []
    think = stepwise(pipe.thinker, lambda thought: logits.append(thought.logits[0]))
    for step, moment in enumerate(pipe.trace(puzzles, schedule, None, generator, think=think)):
        if step == 0:
            frames += [
                Frame(_shown(pipe, moment.noisy), belief_picture(pipe, each, puzzles[0]), 0, n)
                for n, each in enumerate(logits, 1)
            ]
        latest = (
            frames[-1].belief if frames[-1].thought == len(logits) else belief_picture(pipe, logits[-1], puzzles[0])
        )
        frames.append(Frame(_shown(pipe, moment.x_t), latest, step + 1, len(logits)))
    return frames


def _search_frames(answerer: Any, puzzles: Tensor, generator: Any) -> list[Frame]:
    """A long search shows its start, its end and an even sample between. The picture is the puzzle until the end."""
    pipe, schedule, seen = answerer.pipe, answerer.schedule, list[Progress]()
    (out,) = answerer.stream([(puzzles, generator)], Hints(sudoku.load_judge().read, seen.append, solvable=True))
    third, last = _MOST_SEARCH_FRAMES // 3, len(seen) - 1
    sample = {*range(third), *(last * n // third for n in range(third)), *range(last - third + 1, last + 1)}
    frames = [
        Frame(
            puzzles[0, 0].float().cpu(),
            belief_picture(pipe, each.logits, puzzles[0]),
            0,
            each.steps,
            each.guessed,
            each.guesses,
        )
        for number, each in enumerate(seen)
        if number in sample
    ]
    painted = frames[-1]._replace(picture=out.answers[0, 0].cpu(), painted=schedule.stop_after or schedule.steps)
    return [*frames, painted]


def tints_of(frames: list[Frame], is_clue: Tensor) -> Tensor:
    """(frames, 81) places in TINTS. A believed digit clashes where it stands twice in a row, column or box."""
    regions, names = sudoku.Sudoku().regions(), list(TINTS)
    peers = (regions[:, :, None] == regions[:, None]).any(0).fill_diagonal_(False)
    digits = sudoku.load_judge().read(torch.stack([frame.belief for frame in frames])[:, None])
    clashes = ((digits[:, :, None] == digits[:, None]) & peers).any(2) & (digits > 0)
    guessed = torch.stack([torch.zeros_like(is_clue) if each.guessed is None else each.guessed for each in frames])
    return (
        (names.index("clash") * clashes)
        .masked_fill(guessed, names.index("guess"))
        .masked_fill(is_clue, names.index("clue"))
    )


def write_gif(frames: list[Frame], clues: Tensor, path: Path) -> None:
    """Clues are blue, guesses green, and clashes orange."""
    pictures = [
        _drawn(frame, tint, frames[-1]) for frame, tint in zip(frames, tints_of(frames, clues > 0), strict=True)
    ]
    durations = [_PAINTING_MS if frame.painted else _THINKING_MS for frame in frames[:-1]] + [_LAST_MS]
    with writing(path) as staged:
        pictures[0].save(staged, "GIF", save_all=True, append_images=pictures[1:], duration=durations, loop=0)


def _drawn(frame: Frame, tints: Tensor, last: Frame) -> Image.Image:
    side = _ZOOM * len(frame.picture)
    page = Image.new("L", (2 * side + 3 * _MARGIN, side + _MARGIN + _CAPTION), color=2)  # places in the palette
    captions = (
        f"The picture, denoising step {frame.painted} of {last.painted}",
        f"The Thinker's belief, step {frame.thought} of {last.thought}"
        + f", guess {frame.guesses}" * (frame.guesses > 0),
    )
    for panel, (picture, tint) in enumerate(((frame.picture, 0 * tints), (frame.belief, tints))):
        levels = (picture.nan_to_num().clamp(0, 1) * (_LEVELS - 1)).round().numpy()
        shades = _enlarged(levels, side) + _LEVELS * _enlarged(tint.view(9, 9).numpy(), side)
        left = _MARGIN + panel * (side + _MARGIN)
        page.paste(Image.fromarray(shades.astype(np.uint8)), (left, _CAPTION))
        ImageDraw.Draw(page).text((left, 4), captions[panel], fill=_LEVELS - 1, font=ImageFont.load_default(14))
    page.putpalette(
        [part * level // (_LEVELS - 1) for rgb in TINTS.values() for level in range(_LEVELS) for part in rgb]
    )
    return page


def _enlarged(square: np.ndarray, side: int) -> np.ndarray:
    return square.repeat(side // len(square), 0).repeat(side // len(square), 1)
