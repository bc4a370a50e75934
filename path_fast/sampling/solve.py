"""One solve: puzzles become jobs, the Thinker steers each, and the Painter denoises it."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import TYPE_CHECKING

import torch
from diffusers.utils.torch_utils import randn_tensor
from torch import Tensor

from ..search import Glimpse
from .denoise import Generators, Moment, denoise, join_late, moments, scheduler_for
from .fit import check_ready
from .inputs import Pictures, check_generators, puzzles_for
from .output import PaThOutput
from .schedule import Adaptive, AnySchedule, Schedule, Search, joining_late
from .thinking import Job, Steered, Think, ThinkingAhead, on_schedule

if TYPE_CHECKING:
    from .pipeline import PaThPipeline

Batches = Iterable[Tensor | tuple[Pictures, Generators]]
Watch = Callable[[Glimpse], object]
Read = Callable[[Tensor], Tensor]
_MOST_REPAINTS = 4


def checked_guidance(scale: object) -> float:
    if not (isinstance(scale, Real) and math.isfinite(scale)):
        raise ValueError(f"guidance_scale must be a finite number, got {scale!r}")
    return float(scale)


class Solve:
    """It has a scheduler of its own, so that threads may share a pipeline."""

    def __init__(self, pipe: "PaThPipeline", steps: int, guidance: float) -> None:
        steering, painter = pipe.steering, pipe.painter
        check_ready(steering, painter, pipe.painter_conditions)
        with_variance = painter is not None and painter.config.out_channels != steering.painted_shape[0]
        self.pipe, self.guidance = pipe, guidance
        self.scheduler = scheduler_for(pipe.scheduler, steps, with_variance)
        self.dtype = (steering if painter is None else painter).dtype
        self.ahead = ThinkingAhead(steering, pipe._canvas, self.scheduler, guidance)

    def stream(
        self,
        batches: Batches,
        schedule: AnySchedule,
        think: Think,
        watch: Watch | None = None,
        read: Read | None = None,
    ) -> Iterator[PaThOutput]:
        jobs = (self._job(*batch) if isinstance(batch, tuple) else self._job(batch, None) for batch in batches)
        stop_after = None if isinstance(schedule, Schedule) else schedule.stop_after
        for steered in self._steered(jobs, schedule, think, watch):
            pictures = self._painted(steered, stop_after)
            if broken := len(pictures) - int(pictures.isfinite().flatten(1).all(1).sum()):
                causes = f"the weights, the range of {self.dtype}, or the scheduler's settings"
                message = f"{broken} of {len(pictures)} pictures are not finite: check {causes}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            images = self.pipe.finished(pictures)
            symbols = read(images) if read and len(images) else None
            if read and symbols is not None and isinstance(schedule, Search):
                self._repaint_garbled(steered, schedule, read, images, symbols)
            yield PaThOutput(
                images=images,
                symbols=symbols,
                steps=steered.steps,
                guesses=steered.guesses,
                logits=steered.logits,
                clues=steered.clues,
                reread=steered.reread,
            )

    def trace(
        self,
        puzzles: Pictures,
        schedule: Schedule,
        generator: Generators,
        draft: tuple[Tensor, int] | None,
        think: Think,
    ) -> Iterator[Moment]:
        job, config = self._job(puzzles, generator), self.pipe.steering.config
        x_t = job.noise
        if draft is not None:
            (black, white), (pictures, skipped) = config.pixel_range, draft
            if pictures.is_floating_point() and not config.objects:
                pictures = black + (white - black) * pictures
            schedule, x_t = joining_late(schedule, skipped), join_late(self.scheduler, pictures, skipped, job.noise)
        (steered,) = on_schedule(think, [job], schedule, self.guidance != 1, self.pipe.thinker)
        if len(x_t) > 0:
            # The graphs' buffers serve one solve at a time, and the caller may start another between two steps.
            with self.pipe._canvas(len(x_t), graphs=False) as canvas:
                yield from moments(canvas, steered.steer, self.scheduler, x_t, self.guidance, generator)

    def _job(self, given: Pictures, generator: Generators) -> Job:
        steering, device = self.pipe.steering, self.pipe.device
        puzzles = puzzles_for(steering, given)
        check_generators(generator, len(puzzles))
        noise = randn_tensor((len(puzzles), *steering.picture_shape), generator or None, device, torch.float32)
        return Job(puzzles.to(device, self.dtype), noise, generator)

    def _steered(
        self, jobs: Iterable[Job], schedule: AnySchedule, think: Think, watch: Watch | None
    ) -> Iterator[Steered]:
        pipe, ahead = self.pipe, self.ahead
        if isinstance(schedule, Search):
            with pipe.progress_bar(itertools.count()) as bar:
                bar.set_description("searching")
                yield from ahead.searching(
                    jobs, schedule, pipe.finished, lambda seen: (bar.update(), watch and watch(seen))
                )
        elif isinstance(schedule, Adaptive):
            yield from ahead.adaptively(jobs, schedule)
        else:
            yield from on_schedule(think, jobs, schedule, self.guidance != 1, pipe.thinker)

    def _repaint_garbled(self, steered: Steered, search: Search, read: Read, images: Tensor, symbols: Tensor) -> None:
        """In place. Now and then the noise bends a glyph into another."""
        job, logits = steered.job, steered.logits
        assert logits is not None
        sureness, outputs = logits.float().softmax(2).cpu().max(2)
        if outputs.shape != symbols.shape:
            return
        for row in (sureness.amin(1) > search.confidence).nonzero().flatten().tolist():
            generator = job.generator[row] if isinstance(job.generator, list) else job.generator
            is_alike = outputs[row, :, None] == outputs[row]
            for _ in range(_MOST_REPAINTS):
                if (symbols[row, :, None] == symbols[row])[is_alike].all():
                    break
                alone = self._job(job.puzzles[row, None], generator)
                again = self.ahead.steered(alone, logits[row, None], steered.steps[row, None])
                images[row] = self.pipe.finished(self._painted(again, search.stop_after))[0]
                symbols[row] = read(images[row, None])[0]

    def _painted(self, steered: Steered, stop_after: int | None) -> Tensor:
        x_t, generator = steered.job.noise, steered.job.generator
        if len(x_t) == 0:
            return x_t
        total = stop_after or len(self.scheduler.timesteps)
        with self.pipe._canvas(len(x_t)) as canvas, self.pipe.progress_bar(total=total) as bar:
            steps = denoise(canvas, steered.steer, self.scheduler, x_t, self.guidance, generator, stop_after)
            for picture in _paced(steps):
                x_t = picture
                bar.update()
        return x_t


def _paced(steps: Iterable[Tensor]) -> Iterator[Tensor]:
    """Stay one step ahead of the GPU: enough to keep it busy, while the progress bar and Ctrl-C stay truthful."""
    previous = None
    for picture in steps:
        if previous is not None:
            previous.synchronize()
        if picture.is_cuda:
            previous = torch.cuda.current_stream(picture.device).record_event()
        yield picture
