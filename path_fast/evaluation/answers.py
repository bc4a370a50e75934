"""A model as its users and its exams meet it: batches of puzzles go in, and attempts come out."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from ..engine.backends import Options
from ..engine.breadth import Choice, Starts
from ..engine.flops import supervision_step_flops
from ..search import Progress
from ..tasks.answers import Attempt, Cost

Batch = tuple[Tensor, list[torch.Generator]]  # puzzles on the CPU, each with its source of noise
Read = Callable[[Tensor], Tensor]


class Candidates(NamedTuple):
    """Several starts, and how the model chooses between them."""

    starts: Starts
    choice: Choice

    @property
    def answers(self) -> Tensor:
        return self.starts.answers


class Trajectory(NamedTuple):
    answers: Tensor  # (puzzles, steps, ...): after each step of a recursion. The last one counts.


class Attempts(NamedTuple):
    """At one batch."""

    answers: Tensor | Candidates | Trajectory
    steps: Tensor  # (puzzles,) supervision steps
    guesses: Tensor | None = None
    step_flops: int | None = None
    grids: Tensor | None = None  # if the model has had the answers read already
    q_halt: Tensor | None = None

    def one_by_one(self, read: Read | None) -> Iterator[Attempt]:
        given, count = self.answers, len(self.steps)
        if isinstance(given, Candidates):
            starts, chosen = given.answers, given.starts.choose(given.choice).tolist()
        else:
            starts, chosen = given.answers[:, -1:] if isinstance(given, Trajectory) else given[:, None], [0] * count
        grids = read(starts.flatten(0, 1)) if read and self.grids is None else self.grids
        guesses = [None] * count if self.guesses is None else self.guesses.tolist()
        steps, flops = self.steps.tolist(), self.step_flops
        costs = [Cost(own, guessed, flops and own * flops) for own, guessed in zip(steps, guesses, strict=True)]
        read_starts = [None] * count if grids is None else grids.view(count, starts.shape[1], -1)
        return map(Attempt, starts.cpu(), chosen, costs, read_starts)


class Hints(NamedTuple):
    """What the caller can offer a search. `PaThPipeline.stream` and `Search` describe them."""

    read: Read | None = None
    watch: Callable[[Progress], object] | None = None
    solvable: bool = False


class Answerer:
    """It answers a batch at a time, in so many `steps` unless `answer` gives whole `Attempts`."""

    def __init__(self, answer: Callable[..., Any], steps: int = 0, thinker: Any = None, tokens: int = 0) -> None:
        self._answer, self.steps, self.thinker, self.tokens = answer, steps, thinker, tokens
        self.step_flops = supervision_step_flops(thinker, tokens) if tokens else None

    def __call__(self, puzzles: Tensor, noise: list[torch.Generator]) -> Tensor | Candidates | Trajectory:
        return next(self.stream([(puzzles, noise)])).answers

    def stream(self, batches: Iterable[Batch], hints: Hints = Hints()) -> Iterator[Attempts]:  # noqa: B008
        for puzzles, noise in batches:
            with torch.no_grad():
                made = self._answer(puzzles, noise)
            made = made if isinstance(made, Attempts) else Attempts(made, torch.full((len(puzzles),), self.steps))
            yield made._replace(step_flops=self.step_flops)

    def running(self, options: Options) -> Self:
        if self.thinker is None and options.fp8:
            raise ValueError("FP8 is for a Thinker, and this model has none")
        for name in ("backend", "graphs", "fp8", "precision") if self.thinker else ():
            setattr(self.thinker, name, getattr(options, name))
        return self
