"""`path-fast solve` with a TRM that reads and writes the digits of a 9 × 9 grid as tokens."""

import functools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ...engine.flops import supervision_step_flops
from ...engine.spread import spread
from ...interop import TRM
from .answers import Attempt
from .request import Request, Solver

_DIGITS = 10  # the blank, and 1 to 9


def solver(models: Sequence[TRM], request: Request) -> Solver:
    model = models[0]
    unsearched = request._replace(schedule=None) if request.schedule == "search" else request
    flags = ("out", "schedule", "steps", "sampler", "guidance", "animate")
    unsearched.refuse(*flags, because="a model that paints, and this one is symbolic")
    if model.seq_len not in (None, 81) or not _DIGITS <= model.vocab_size <= _DIGITS + 2:
        shape = f"{model.seq_len or 'any number of'} tokens from a vocabulary of {model.vocab_size}"
        raise ValueError(f"the model takes {shape}, and Sudoku has 81 from a vocabulary of 10 to 12")
    if request.puzzle_id is None and model.puzzle_emb is not None and len(model.puzzle_emb) > 1:
        raise ValueError(f"the model has {len(model.puzzle_emb)} puzzle embeddings: choose one with --puzzle-id")
    return functools.partial(spread, [functools.partial(_solve, each, request) for each in models])


def _solve(model: TRM, request: Request, batches: Iterator[Tensor]) -> Iterator[list[Attempt]]:
    """The digits are the last ten tokens. Before them TRM, HRM and EqR have a pad, and nano-trm also an end mark."""
    blank, device = model.vocab_size - _DIGITS, model.embed_tokens.device

    def digits(logits: Tensor) -> Tensor:
        return logits[..., blank + 1 :].argmax(-1).cpu() + 1

    for puzzles in batches:
        inputs, ids = puzzles.to(device) + blank, torch.full((len(puzzles),), request.puzzle_id or 0, device=device)
        if request.schedule == "search":
            found = model.search(inputs, request.n_sup, puzzle_ids=ids, seed=request.seed)
            a_step = supervision_step_flops(model.thinker, model.prefix_len + 81)
            rows = zip(digits(found.logits), found.steps.tolist(), found.guesses.tolist(), strict=True)
            yield [Attempt(grid[None], 0, steps, None, guesses, steps * a_step) for grid, steps, guesses in rows]
        else:
            starts = model.explore(inputs, request.breadth, request.n_sup, puzzle_ids=ids)
            chosen = zip(digits(starts.answers), starts.choose(request.choose).tolist(), strict=True)
            yield [Attempt(grids, best, request.n_sup or model.thinker.n_sup) for grids, best in chosen]
