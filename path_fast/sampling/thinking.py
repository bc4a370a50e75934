"""When the Thinker thinks. Each policy turns jobs into the `steer` functions that the denoising loop calls."""

import functools
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..engine import Thinker
from ..engine.breadth import Convergence, scattered
from ..engine.denoiser import GUIDED, NULL, Denoiser
from ..engine.ranges import span
from ..engine.session import Heads
from ..reference import State, ThinkerOutput
from ..reference.code_encoder import CodeEncoder
from ..search import ClueTokens, Progress, Rollouts, Searcher, Settling, Tree, run
from .clue_tokens import clue_tokens
from .denoise import Generators, Steer, moments, noise_from
from .modules import SteeringModules
from .null_cache import think_once
from .schedule import Adaptive, Schedule, Search, null_thinks

Think = Callable[[Tensor, State | None, int], ThinkerOutput]


class Job(NamedTuple):
    puzzles: Tensor
    noise: Tensor
    generator: Generators


class Steered(NamedTuple):
    job: Job
    steer: Steer
    steps: Tensor  # supervision steps, for each puzzle
    guesses: Tensor | None = None
    logits: Tensor | None = None
    clues: Tensor | None = None  # these are `Painted`'s
    reread: Tensor | None = None


def stepwise(thinker: Thinker, see: Callable[[ThinkerOutput], None]) -> Think:
    """The same thinking, with `see` called after each supervision step."""

    def think(c: Tensor, state: State | None, n_sup: int) -> ThinkerOutput:
        for _ in range(n_sup):
            see(thought := thinker(c, state, 1))
            state = thought.state
        return thought._replace(steps=n_sup)

    return think


def with_breadth(thinker: Thinker, breadth: int, convergence: Convergence) -> Think:
    """For a batch that has `breadth` rows a puzzle."""
    think = stepwise(thinker, lambda thought: convergence.see(thought.logits))
    return lambda c, state, n_sup: think(c, state or scattered(thinker, c, breadth), n_sup)


def on_schedule(
    think: Think, jobs: Iterable[Job], schedule: Schedule, guided: bool, thinker: Thinker | None = None
) -> Iterator[Steered]:
    """Given a `thinker`, the null branch gets that and its cache in place of `think`."""
    thinks: dict[int, Think] = {GUIDED: think, NULL: functools.partial(think_once, thinker) if thinker else think}
    null_n_sup = {sees_t: null_thinks(schedule, sees_t) for sees_t in (False, True)}

    def steer(
        job: Job,
        states: dict[int, State],
        read: dict[int, Tensor],
        denoiser: Denoiser,
        step: int,
        x_t: Tensor,
        t: Tensor,
    ) -> None:
        sees_t = denoiser.encoder.timestep_mlp is not None or denoiser.hint is not None
        if schedule.reset_every and step % schedule.reset_every == 0:
            states.clear()
        for branch, n_sup in ((GUIDED, schedule.thinks[step]), (NULL, guided * null_n_sup[sees_t][step])):
            if n_sup == 0:
                continue
            c, state = _encode(denoiser, branch, job, x_t, t, read), states.get(branch)
            # A null branch that was shared so far may have a row for each sample now.
            thought = thinks[branch](c, state and State(state.y.expand_as(c), state.z.expand_as(c)), n_sup)
            if schedule.carry:
                states[branch] = thought.state
            with span("adapter"):
                _steer(denoiser, branch, job, thought.logits)

    for job in jobs:
        yield Steered(job, functools.partial(steer, job, {}, {}), torch.full((len(job.noise),), sum(schedule.thinks)))


class ThinkingAhead:
    """Thinking runs ahead of painting, so that the next jobs' puzzles take the places of those that have ended."""

    def __init__(
        self,
        steering: SteeringModules,
        open_denoiser: Callable[[int], AbstractContextManager[Denoiser]],
        scheduler: Any,
        guidance: float,
    ) -> None:
        self.steering, self.thinker, self.open_denoiser = steering, steering.thinker, open_denoiser
        self.scheduler, self.guidance = scheduler, guidance
        self._null_logits: list[Tensor] = []
        self._like = next(steering.encoder.parameters()).new_empty(0, steering.encoder.length, self.thinker.hidden_size)

    def adaptively(self, jobs: Iterable[Job], schedule: Adaptive) -> Iterator[Steered]:
        arrivals = (
            (job, [Settling(c, schedule.max_n_sup, schedule.tolerance) for c in self._tokens(job)]) for job in jobs
        )
        for found in run(self.thinker, self._like, Heads(), arrivals):
            yield self.steered(found.tag, found.logits.to(self._like), found.steps)

    def steered(self, job: Job, logits: Tensor, steps: Tensor) -> Steered:
        return Steered(job, functools.partial(self._steer, job, logits), steps)

    def searching(
        self,
        jobs: Iterable[Job],
        schedule: Search,
        watch: Callable[[Progress], object] | None,
    ) -> Iterator[Steered]:
        config, encoder = self.steering.config, self.steering.encoder
        if config.objects or config.hint is not None or config.out_features < 2:
            raise ValueError("a search needs pictures as puzzles, no hint, and at least two outputs to choose between")
        head, painted = self.steering.dead_end_head, self._painted_clues()
        # Only training to search makes the Thinker's outputs mean the encoder's codes, as a tree needs them to.
        head = head if head is not None and head.is_trained else None

        def searchers(job: Job) -> list[Searcher]:
            if head is not None and len(job.noise):
                with self.open_denoiser(len(job.noise)) as denoiser:
                    readings, grounds = denoiser.read(job.puzzles)
                return [
                    Tree(*each, schedule.budget, schedule.confidence, schedule.solvable)
                    for each in zip(readings.float().numpy(force=True), grounds.numpy(force=True), strict=True)
                ]
            seeds = (zlib.crc32(noise.numpy().tobytes()) for noise in job.noise.cpu())
            return [
                Rollouts(c, seed, painted, schedule.budget, schedule.guesses, schedule.confidence)
                for c, seed in zip(self._tokens(job), seeds, strict=True)
            ]

        def embed(given: list[Any]) -> Tensor:
            codes, grounds = torch.from_numpy(np.array(given)).to(self._like.device).unbind(1)
            return encoder.embed(codes % (encoder.codes + 1), grounds)

        arrivals = ((job, searchers(job)) for job in jobs)
        for found in run(
            self.thinker, self._like, Heads(head), arrivals, torch.stack if head is None else embed, watch
        ):
            logits = found.logits.to(self._like)
            steered = self.steered(found.tag, logits, found.steps)._replace(guesses=found.guesses, logits=logits)
            if read := [(each.clues, each.first_clues) for each in found.searchers if isinstance(each, Tree)]:
                clues, first = torch.from_numpy(np.array(read)).unbind(1)
                steered = steered._replace(clues=clues >= 0, reread=clues != first)
            yield steered

    def _painted_clues(self) -> ClueTokens:
        head = self.thinker.lm_head.weight

        def paint_and_encode(logits: Tensor) -> Tensor:
            dice = torch.Generator().manual_seed(0)  # also for DDPM, which would draw from the caller's
            noise = torch.randn(len(logits), *self.steering.picture_shape, generator=dice).to(head.device)
            job = Job(noise.to(head.dtype), noise, None)  # the null branch takes only its shape
            steer = functools.partial(self._steer, job, logits.to(head))
            with self.open_denoiser(len(noise)) as denoiser:
                clean = next(moments(denoiser, steer, self.scheduler, noise, self.guidance, dice)).clean
            return self._tokens(job._replace(puzzles=self.steering.finished(clean).to(head.dtype)))

        table = functools.partial(clue_tokens, paint_and_encode, self.steering.encoder.length, len(head))
        return functools.lru_cache(maxsize=8)(table)

    def _tokens(self, job: Job) -> Tensor:
        if len(job.noise) == 0:
            return self._like
        first_t = self.scheduler.timesteps[:1].to(job.noise.device)
        with self.open_denoiser(len(job.noise)) as denoiser:
            return _encode(denoiser, GUIDED, job, job.noise.to(job.puzzles.dtype), first_t)

    def _steer(self, job: Job, logits: Tensor, denoiser: Denoiser, step: int, x_t: Tensor, t: Tensor) -> None:
        if step > 0:
            return
        if self.guidance != 1 and (not self._null_logits or _hint_is_noisy(denoiser, t)):
            self._null_logits = [think_once(self.thinker, _encode(denoiser, NULL, job, x_t, t)).logits]
        with span("adapter"):
            for branch, code in zip((GUIDED, NULL), (logits, *self._null_logits), strict=False):
                _steer(denoiser, branch, job, code)


def _encode(
    denoiser: Denoiser, branch: int, job: Job, x_t: Tensor, t: Tensor, read: dict[int, Tensor] | None = None
) -> Tensor:
    """The null branch sees zeros. One row then stands for all, unless a hint gives each its own noise.

    `read` keeps each branch's puzzle for the next denoising steps, if the encoder reads that by itself.
    """
    puzzles, noisy = job.puzzles, _hint_is_noisy(denoiser, t)
    if branch == NULL:
        puzzles, x_t = (torch.zeros_like(rows if noisy else rows[:1]) for rows in (puzzles, x_t))
    with span("encoder"):
        if read is not None and isinstance(denoiser.encoder, CodeEncoder):
            if branch not in read:
                read[branch] = denoiser.encode(puzzles, None, t)  # type: ignore[arg-type]
            return denoiser.encoder.with_draft(read[branch], x_t)
        if denoiser.hint is not None:
            noise = noise_from(job.generator, x_t.shape, x_t.device) if noisy else x_t
            x_t = denoiser.hint(x_t, t, noise)
        return denoiser.encode(puzzles, x_t, t)


def _steer(denoiser: Denoiser, branch: int, job: Job, logits: Tensor) -> None:
    puzzles = job.puzzles if branch == GUIDED else torch.zeros_like(job.puzzles[: len(logits)])
    denoiser.steer(branch, denoiser.adapter.cue(logits, puzzles))


def _hint_is_noisy(denoiser: Denoiser, t: Tensor) -> bool:
    return denoiser.hint is not None and int(t) < denoiser.hint.threshold
