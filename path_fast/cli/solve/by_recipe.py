"""`path-fast solve` with any other model that was trained on Sudoku. It answers as it does in `eval`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...engine.devices import default_dtype
from ...evaluation import Candidates, Trajectory
from ...tasks.sudoku import Sudoku
from ...training.trained import Trained
from .answers import Attempt
from .request import Request, Solver


def solver(folder: Path, request: Request, device: torch.device, dtype: torch.dtype | None, **how: Any) -> Solver:
    efforts = {
        name: getattr(request, name) for name in ("schedule", "steps", "n_sup", "sampler", "guidance", "breadth")
    }
    trained = Trained(folder, [f"effort.{name}={value}" for name, value in efforts.items() if value is not None])
    recipe, network = trained.recipe, trained.network(device, how["backend"], how["precision"])
    answer, task = recipe.model.answerer(network, recipe.effort, dtype or default_dtype(device, network)), recipe.task
    request.refuse("animate", because=f"a PaTh, and this is {recipe.name}")
    if isinstance(task, Sudoku):
        draw, read = task.drawer(), task.reader()
    else:
        request.refuse("out", because="a model that paints, and this one is symbolic")
        draw, read = (lambda grid, _: grid + 1), (lambda tokens: (tokens.cpu() - 1).clamp(min=0))
    steps = recipe.effort.n_sup or getattr(recipe.model, "n_sup", 0)

    @torch.no_grad()
    def solve(batches: Iterator[Tensor]) -> Iterator[list[Attempt]]:
        for puzzles in batches:
            noise = request.generators(puzzles)
            given = answer(torch.stack([*map(draw, puzzles, noise)]), noise)
            if isinstance(given, Candidates):
                starts, chosen = given.answers, given.starts.choose(request.choose).tolist()
            else:
                starts, chosen = (
                    given.answers[:, -1:] if isinstance(given, Trajectory) else given[:, None],
                    [0] * len(puzzles),
                )
            yield [
                Attempt(read(each), best, steps, each[best].cpu()) for each, best in zip(starts, chosen, strict=True)
            ]

    return solve
