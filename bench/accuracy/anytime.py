"""One solve of one puzzle gives its outcome at every budget, so a curve costs what its last point does.

The outcome at a budget is that of stopping there and painting the Thinker's latest belief once.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from path_fast import Adaptive, Schedule, Search
from path_fast.engine.devices import default_device, default_dtype
from path_fast.models import Effort
from path_fast.reference import State, ThinkerOutput
from path_fast.sampling.flops import count_parts
from path_fast.store.trained import Trained
from path_fast.tasks.sudoku._rules import broken_units

Mark = Callable[[Tensor], bool]  # whether a picture solves the puzzle
PAINTING = Schedule.quick(1, 5)  # of which only the first step is taken


class Outcome(NamedTuple):
    solved: bool
    flops: float  # as executed, without the null branch's thinking, which all puzzles share
    seconds: float


class _Belief(NamedTuple):
    logits: Tensor
    steps: int
    denoised: int
    seconds: float


class _EndedError(Exception):
    pass


def _now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


class Reasoner:
    """A PaTh, whose budgets are supervision steps."""

    def __init__(self, trained: Trained) -> None:
        device, recipe = default_device(), trained.recipe
        network = trained.network(device)
        self.pipe = recipe.model.pipeline(network, recipe.effort, default_dtype(device, network))
        self.parts, self.box = count_parts(self.pipe.steering, self.pipe.painter), getattr(recipe.task, "box", None)
        self.a_painting = (
            self.parts.adapter + self.parts.descend + (1 + (recipe.effort.guidance != 1)) * self.parts.ascend
        )
        self.painting_seconds = 0.0

    def warm_up(self, puzzle: Tensor) -> None:
        logits = torch.zeros(1, self.pipe.steering.encoder.length, self.pipe.steering.config.out_features)
        for _ in range(2):
            began = _now()
            self._painted(puzzle, logits.to(self.pipe.thinker.lm_head.weight), 0)
            self.painting_seconds = _now() - began

    def outcomes(self, schedule: Any, budgets: list[int], puzzle: Tensor, mark: Mark, seed: int) -> list[Outcome]:
        if isinstance(schedule, Search):
            return self._searched(schedule, budgets, puzzle, mark, seed)
        beliefs, marks, outcomes = self._beliefs(schedule, puzzle, seed), dict[bytes, bool](), []
        for budget in budgets:
            logits, steps, denoised, seconds = beliefs[min(budget, len(beliefs)) - 1]
            grid = logits.argmax(2).cpu()  # all that a Sudoku's picture shows. Other tasks paint the logits themselves
            if (key := (logits.float().cpu() if self.box is None else grid).numpy().tobytes()) not in marks:
                marks[key] = self._may_solve(grid) and mark(self._painted(puzzle, logits, seed))
            flops = steps * self.parts.supervision_step + (denoised + 1) * (self.parts.encoder + self.a_painting)
            outcomes.append(Outcome(marks[key], flops, seconds + self.painting_seconds))
        return outcomes

    def _beliefs(self, schedule: Schedule | Adaptive, puzzle: Tensor, seed: int) -> list[_Belief]:
        """After each supervision step."""
        tolerance = schedule.tolerance if isinstance(schedule, Adaptive) else 0
        fixed = Schedule.quick(schedule.max_n_sup, schedule.steps) if isinstance(schedule, Adaptive) else schedule
        thinker, beliefs, denoised, began = self.pipe.thinker, list[_Belief](), 0, _now()

        def think(c: Tensor, state: State | None, n_sup: int) -> ThinkerOutput:
            for _ in range(n_sup):
                before, (logits, state, _) = state or thinker.initial_state(c), thinker(c, state, 1)
                beliefs.append(_Belief(logits, len(beliefs) + 1, denoised, _now() - began))
                has_settled = (state.y - before.y).float().square().mean(2).amax().sqrt() < tolerance
                if has_settled or len(beliefs) == sum(fixed.thinks):
                    raise _EndedError
            return ThinkerOutput(logits, state, n_sup)

        with suppress(_EndedError):
            for _ in self.pipe.trace(puzzle, fixed, generator=torch.Generator().manual_seed(seed), think=think):
                denoised += 1
        return beliefs

    def _searched(self, schedule: Search, budgets: list[int], puzzle: Tensor, mark: Mark, seed: int) -> list[Outcome]:
        """One that has not ended within a budget counts as unsolved there."""
        began, times, noise = _now(), {}, torch.Generator().manual_seed(seed)
        (out,) = self.pipe.stream([(puzzle, noise)], schedule, watch=lambda seen: times.update({seen.steps: _now()}))
        steps, solved, fixed = int(out.steps), mark(out.images), self.parts.encoder + self.a_painting
        return [
            Outcome(
                solved and steps <= budget,
                spent * self.parts.supervision_step + fixed,
                times[spent] - began + self.painting_seconds,
            )
            for budget in budgets
            for spent in [min(steps, budget)]
        ]

    def _may_solve(self, outputs: Tensor) -> bool:
        """A Sudoku is not worth painting unless the Thinker's outputs, whatever digits they mean, obey the rules."""
        if self.box is None or outputs.shape[1] != (side := self.box[0] * self.box[1]) ** 2:
            return True
        kinds, grid = outputs.unique(return_inverse=True)
        return len(kinds) == side and int(broken_units(grid + 1, self.box)) == 0

    def _painted(self, puzzle: Tensor, logits: Tensor, seed: int) -> Tensor:
        def recall(c: Tensor, *_: object) -> ThinkerOutput:
            return ThinkerOutput(logits, State(c, c), 0)

        moments = self.pipe.trace(puzzle, PAINTING, generator=torch.Generator().manual_seed(seed), think=recall)
        return self.pipe.finished(next(moments).clean)


class Denoiser:
    """A diffusion baseline. Its answer within so many denoising steps is the clean picture predicted there."""

    def __init__(self, trained: Trained, steps: int) -> None:
        model, device, guidance = trained.recipe.model, default_device(), trained.recipe.effort.guidance
        self.trace = model.tracer(
            trained.network(device), Effort(steps=steps, guidance=guidance), default_dtype(device)
        )
        size, channels, _ = trained.recipe.task.layout
        with torch.device("meta"), torch.no_grad(), FlopCounterMode(display=False) as counter:
            model.build(trained.recipe.task).painter(torch.empty(1, 2 * channels, size, size), 0)
        self.a_step = counter.get_total_flops() * (1 + (guidance != 1))

    def warm_up(self, puzzle: Tensor) -> None:
        next(self.trace(puzzle, [torch.Generator()]))

    def outcomes(self, _: object, budgets: list[int], puzzle: Tensor, mark: Mark, seed: int) -> list[Outcome]:
        def timed() -> Iterator[tuple[Tensor, float]]:
            began = _now()
            for moment in self.trace(puzzle, [torch.Generator().manual_seed(seed)]):
                yield moment.clean.clamp(0, 1), _now() - began

        steps = list(timed())
        return [Outcome(mark(steps[n - 1][0]), n * self.a_step, steps[n - 1][1]) for n in budgets]
