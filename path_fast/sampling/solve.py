"""One solve: puzzles become jobs, the Thinker steers each, and the Painter denoises it."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..engine.denoiser import Denoiser
from ..search import Progress
from .denoise import Generators, Moment, denoise, join_late, moments, noise_from, scheduler_for
from .inputs import Pictures, check_generators, puzzles_for
from .modules import SteeringModules
from .schedule import Adaptive, AnySchedule, Schedule, Search, joining_late
from .thinking import Job, Steered, Think, ThinkingAhead, on_schedule

Batches = Iterable[Tensor | tuple[Pictures, Generators]]
Watch = Callable[[Progress], object]
Read = Callable[[Tensor], Tensor]
_MOST_REPAINTS = 4


class Painted(NamedTuple):
    """The outcome for one batch."""

    images: Tensor
    steps: Tensor  # (batch,) on the CPU: the supervision steps that each puzzle got in all
    guesses: Tensor | None = None  # the same for the guesses of a search
    logits: Tensor | None = None  # (batch, tokens, outputs): the answers that a search found, and had painted
    # (batch, tokens), after a search with an encoder that reads codes: which cells it took for clues in the end, and
    # which of all it had read otherwise at first.
    clues: Tensor | None = None
    reread: Tensor | None = None
    symbols: Tensor | None = None  # what a stream's `read` made of the pictures


def checked_guidance(scale: object) -> float:
    if not (isinstance(scale, Real) and math.isfinite(scale)):
        raise ValueError(f"guidance_scale must be a finite number, got {scale!r}")
    return float(scale)


class Solve:
    """It has a scheduler of its own, so that threads may share a pipeline."""

    def __init__(
        self,
        steering: SteeringModules,
        painter: Any,
        scheduler: Any,
        steps: int,
        guidance: float,
        open_denoiser: Callable[..., AbstractContextManager[Denoiser]],
        progress_bar: Callable[..., Any],
    ) -> None:
        with_variance = painter is not None and painter.config.out_channels != steering.painted_shape[0]
        self.steering, self.guidance, self.open_denoiser, self.progress_bar = (
            steering,
            guidance,
            open_denoiser,
            progress_bar,
        )
        self.scheduler = scheduler_for(scheduler, steps, with_variance)
        weight = next(steering.encoder.parameters())
        self.device, self.dtype = weight.device, weight.dtype
        self.ahead = ThinkingAhead(steering, open_denoiser, self.scheduler, guidance)

    def stream(
        self,
        batches: Batches,
        schedule: AnySchedule,
        think: Think,
        watch: Watch | None = None,
        read: Read | None = None,
    ) -> Iterator[Painted]:
        jobs = (self._job(*batch) if isinstance(batch, tuple) else self._job(batch, None) for batch in batches)
        stop_after = None if isinstance(schedule, Schedule) else schedule.stop_after
        for steered in self._steered(jobs, schedule, think, watch):
            pictures = self._painted(steered, stop_after)
            if broken := len(pictures) - int(pictures.isfinite().flatten(1).all(1).sum()):
                causes = f"the weights, the range of {self.dtype}, or the scheduler's settings"
                message = f"{broken} of {len(pictures)} pictures are not finite: check {causes}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            images = self.steering.finished(pictures)
            symbols = read(images) if read and len(images) else None
            if read and symbols is not None and isinstance(schedule, Search):
                self._repaint_garbled(steered, schedule, read, images, symbols)
            yield Painted(images, *steered[2:], symbols)

    def trace(
        self,
        puzzles: Pictures,
        schedule: Schedule,
        generator: Generators,
        draft: tuple[Tensor, int] | None,
        think: Think,
    ) -> Iterator[Moment]:
        job, config = self._job(puzzles, generator), self.steering.config
        x_t, canvas = job.noise, self.steering.canvas(job.puzzles)
        if draft is not None:
            (black, white), (pictures, skipped) = config.pixel_range, draft
            if pictures.is_floating_point() and not config.objects:
                pictures = black + (white - black) * pictures
            schedule, x_t = joining_late(schedule, skipped), join_late(self.scheduler, pictures, skipped, x_t, canvas)
        (steered,) = on_schedule(think, [job], schedule, self.guidance != 1, self.steering.thinker)
        if len(x_t) > 0:
            # The graphs' buffers serve one solve at a time, and the caller may start another between two steps.
            with self.open_denoiser(len(x_t), graphs=False) as denoiser:
                for moment in moments(denoiser, steered.steer, self.scheduler, x_t, self.guidance, generator):
                    yield moment.on(canvas)

    def _job(self, given: Pictures, generator: Generators) -> Job:
        puzzles = puzzles_for(self.steering, given)
        check_generators(generator, len(puzzles))
        noise = noise_from(generator, (len(puzzles), *self.steering.picture_shape), self.device)
        return Job(puzzles.to(self.device, self.dtype), noise, generator)

    def _steered(
        self, jobs: Iterable[Job], schedule: AnySchedule, think: Think, watch: Watch | None
    ) -> Iterator[Steered]:
        if isinstance(schedule, Search):
            yield from self.ahead.searching(jobs, schedule, watch)
        elif isinstance(schedule, Adaptive):
            yield from self.ahead.adaptively(jobs, schedule)
        else:
            yield from on_schedule(think, jobs, schedule, self.guidance != 1, self.steering.thinker)

    def _repaint_garbled(self, steered: Steered, search: Search, read: Read, images: Tensor, symbols: Tensor) -> None:
        """In place. Now and then the noise bends a glyph into another."""
        job, logits = steered.job, steered.logits
        assert logits is not None
        sureness, outputs = logits.float().softmax(2).cpu().max(2)
        if outputs.shape != symbols.shape:
            return
        is_garbled = (sureness.amin(1) > search.confidence) & _garbled(outputs, symbols, logits.shape[2])
        for row in is_garbled.nonzero().flatten().tolist():
            generator = job.generator[row] if isinstance(job.generator, list) else job.generator
            for _ in range(_MOST_REPAINTS):
                alone = self._job(job.puzzles[row, None], generator)
                again = self.ahead.steered(alone, logits[row, None], steered.steps[row, None])
                images[row] = self.steering.finished(self._painted(again, search.stop_after))[0]
                symbols[row] = read(images[row, None])[0]
                if not _garbled(outputs[row, None], symbols[row, None], logits.shape[2]):
                    break

    def _painted(self, steered: Steered, stop_after: int | None) -> Tensor:
        x_t, generator = steered.job.noise, steered.job.generator
        if len(x_t) == 0:
            return x_t
        total = stop_after or len(self.scheduler.timesteps)
        with self.open_denoiser(len(x_t)) as denoiser, self.progress_bar(total=total) as bar:
            steps = denoise(denoiser, steered.steer, self.scheduler, x_t, self.guidance, generator, stop_after)
            for picture in _paced(steps):
                x_t = picture
                bar.update()
        canvas = self.steering.canvas(steered.job.puzzles)
        return x_t if canvas is None else x_t + canvas


def _garbled(outputs: Tensor, symbols: Tensor, count: int) -> Tensor:
    """For each picture, whether one of the `count` outputs reads as two symbols."""
    one_reading = symbols.new_zeros(len(symbols), count).scatter_(1, outputs, symbols)
    return (one_reading.gather(1, outputs) != symbols).any(1)


def _paced(steps: Iterable[Tensor]) -> Iterator[Tensor]:
    """Stay one step ahead of the GPU: enough to keep it busy, while the progress bar and Ctrl-C stay truthful."""
    previous = None
    for picture in steps:
        if previous is not None:
            previous.synchronize()
        if picture.is_cuda:
            previous = torch.cuda.current_stream(picture.device).record_event()
        yield picture
