"""`path-fast portrait`."""

import importlib.util
from pathlib import Path
from typing import Annotated

import torch
import typer

from .._files import check_target, writing
from ..interop import TRM
from ..tasks import SymbolTask
from . import options

_FRAME_MILLISECONDS, _LAST_FRAME_MILLISECONDS = 250, 2000


def portrait(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run of a TRM, such as one of eqr-marupeke.")],
    out: Annotated[Path, typer.Option(help="A new GIF.")],
    puzzle: Annotated[int, typer.Option(min=1, help="Which of the test puzzles.")] = 1,
    starts: Annotated[int, typer.Option(min=1, max=64)] = 6,
    steps: Annotated[int, typer.Option(min=2, max=256, help="Supervision steps, with a frame for each.")] = 24,
    step_size: Annotated[float | None, typer.Option(min=0.01, max=1, help="A small λ slows the thinking down.")] = None,
    seed: options.Seed = 0,
    data: options.RunData = None,
    device: options.Device = None,
    trust: options.Trust = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Animate a symbolic model's guesses, beside the phase portrait of its state."""
    from ..diagnostics.portrait import follow, frames
    from ..store.trained import Trained

    place = options.device_and_dtype(device, None)[0]
    with options.refusing(*options.RUN_ERRORS):
        check_target(out, overwrite)
        if importlib.util.find_spec("matplotlib") is None:
            raise ValueError("drawing takes `pip install matplotlib`")
        trained = Trained(folder, data_folder=data, trusted=trust or ())
        trm, task = trained.network(place), trained.recipe.task
        if not (isinstance(trm, TRM) and isinstance(task, SymbolTask) and task.blank is not None):
            raise ValueError("a portrait is of a TRM that fills in the blanks of a grid")
        if puzzle > (exam := task.exam(trained.data, "test")).size:
            raise ValueError(f"there are only {exam.size} test puzzles")
        trm.thinker.L_level.step_size = step_size or trm.thinker.L_level.step_size
        torch.manual_seed(seed)
        first, *rest = frames(follow(trm, task, exam, puzzle - 1, starts, steps), task)
        durations = [_FRAME_MILLISECONDS] * len(rest) + [_LAST_FRAME_MILLISECONDS]
        with writing(out, overwrite) as staged:
            first.save(staged, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    typer.echo(out)
