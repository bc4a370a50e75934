"""PaTh as a diffusers pipeline."""

import functools
import itertools
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from diffusers import (
    DDIMScheduler,
    DDPMScheduler,
    DiffusionPipeline,
    ImagePipelineOutput,
    PixArtTransformer2DModel,
    UNet2DConditionModel,
    UNet2DModel,
)
from diffusers.image_processor import VaeImageProcessor
from diffusers.utils.torch_utils import randn_tensor
from torch import Tensor

from ..engine import Thinker
from ..engine.backends import BACKENDS, Choice, Options, fastest_on
from ..engine.breadth import Convergence, Starts, widened
from ..engine.canvas import Canvas
from ..reference.thinker import depth_of, require_positive
from ..reference.weights import reading
from ..search import Glimpse
from .canvases import choose_for, plain_canvas
from .denoise import Generators, Moment, denoise, join_late, moments, scheduler_for
from .fit import check_fit, check_ready
from .flops import Flops, count_parts, count_solve
from .folder import read_parts, save_whole
from .inputs import Pictures, check_generators, puzzles_for
from .schedule import Adaptive, AnySchedule, Defaults, Schedule, Search, from_stored, joining_late, to_stored
from .steering import Steering
from .thinking import Job, Steered, Think, ThinkingAhead, on_schedule, with_breadth


@dataclass
class PaThOutput(ImagePipelineOutput):
    steps: Tensor  # (batch,) on the CPU: the supervision steps that each puzzle got in all
    guesses: Tensor | None = None  # the same for the guesses of a search
    logits: Tensor | None = None  # (batch, tokens, outputs): the answers that a search found, and had painted
    # (batch, tokens), after a search with an encoder that reads codes: which cells it took for clues in the end, and
    # which of all it had read otherwise at first.
    clues: Tensor | None = None
    reread: Tensor | None = None


class PaThPipeline(DiffusionPipeline):
    """Paints the solutions of puzzles that are given as pictures.

    `scheduler` is a `DDIMScheduler` or a `DDPMScheduler`. `guidance_scale` is the default of every call, and is saved
    with the model: one whose null branch was never trained needs 1. So is `schedule`, which is a name, a `Schedule`,
    an `Adaptive` or a `Search`; on a CPU, `cpu_schedule` comes before it.

    `last_backend` tells what the latest call's encoder, adapter and Painter ran on, and `thinker.last_backend` the same
    for the Thinker. `painter_conditions` holds further keywords of the UNet's forward, such as `class_labels`, with
    tensors of batch 1; they are not saved.
    """

    _optional_components: ClassVar[list[str]] = ["painter"]

    def __init__(
        self,
        steering: Steering,
        painter: UNet2DModel | UNet2DConditionModel | PixArtTransformer2DModel | None,
        scheduler: DDIMScheduler | DDPMScheduler,
        guidance_scale: float = 2.0,
        schedule: Any = None,
        cpu_schedule: Any = None,
    ) -> None:
        super().__init__()
        check_fit(steering, painter)
        painter = None if painter is None else painter.eval()
        self.register_modules(steering=steering.eval(), painter=painter, scheduler=scheduler)
        self.register_to_config(guidance_scale=self._guidance(guidance_scale))
        self.register_to_config(schedule=to_stored(schedule), cpu_schedule=to_stored(cpu_schedule))
        self.last_backend: Choice | None = None
        self.painter_conditions: dict[str, Any] = {}

    @property
    def thinker(self) -> Thinker:
        return self.steering.thinker

    @property
    def _dtype(self) -> torch.dtype:
        return (self.steering if self.painter is None else self.painter).dtype

    def run_on(
        self,
        backend: str = "auto",
        graphs: bool = True,
        attention: str | None = None,
        fp8: str | None = None,
        precision: str | None = None,
    ) -> Self:
        """Choose how the whole pipeline runs. The arguments are those of `path_fast.Thinker`."""
        Options(backend, graphs, attention, fp8, precision).check()
        thinker = self.thinker
        thinker.backend, thinker.graphs, thinker.attention, thinker.fp8 = backend, graphs, attention, fp8
        thinker.precision = precision
        return self

    def report(self) -> str:
        """A line for each part around the Thinker: whether it has fused kernels, or else why it runs as it is."""
        backend = BACKENDS.get(self.thinker.backend) or fastest_on(self.device)
        parts = backend.canvas_obstacles(self._plain_canvas()).items()
        return "\n".join(f"{part}: {f'runs as it is: {cause}' if cause else 'fused'}" for part, cause in parts)

    def release_graphs(self) -> None:
        """Give back the GPU memory that cached graphs hold. Later calls capture them again."""
        self.thinker.release_graphs()
        for backend in BACKENDS.values():
            backend.release(self)

    def __call__(
        self,
        puzzles: Pictures,
        schedule: str | AnySchedule | None = None,
        num_inference_steps: int | None = None,
        n_sup: int | None = None,
        guidance_scale: float | None = None,
        generator: Generators = None,
        output_type: str = "pt",
        return_dict: bool = True,
    ) -> Any:
        """Solve `puzzles`, which are (batch, channels, size, size) in [0, 1], or PIL pictures, and give a `PaThOutput`.

        - `schedule`: "standard", "efficient", "quick", "adaptive", "search", or an object of your own. The
          default is the model's, and if it has none "standard" on a GPU and "quick" elsewhere.
        - `num_inference_steps`, `n_sup`: the denoising steps and supervision steps of a named schedule.
        - `guidance_scale`: 1 turns guidance off, and None takes the model's own.
        - `generator`: the source of the pictures' noise, or a list with one for each puzzle. Any noise inside the
          Thinker follows `torch.manual_seed`.
        - `output_type`: `.images` is "pt" (fp32 in [0, 1], shaped like `puzzles`), "np" or "pil".
        """
        if output_type not in ("pt", "np", "pil"):
            raise ValueError(f"output_type must be 'pt', 'np' or 'pil', got {output_type!r}")
        if output_type != "pt" and self.steering.config.objects:
            raise ValueError("a scene is painted as latents: take them as 'pt', and give them to the task's pictures()")
        schedule = self.make_schedule(schedule, num_inference_steps, n_sup)
        (out,) = self.stream([(puzzles, generator)], schedule, guidance_scale)
        images = VaeImageProcessor(do_normalize=False).postprocess(out.images, output_type)
        return PaThOutput(**{**out, "images": images}) if return_dict else (images,)

    @torch.no_grad()
    def stream(
        self,
        batches: Iterable[Tensor | tuple[Pictures, Generators]],
        schedule: str | AnySchedule | None = None,
        guidance_scale: float | None = None,
        watch: Callable[[Glimpse], object] | None = None,
    ) -> Iterator[PaThOutput]:
        """Solve any number of batches, each alone or with its generator, in order and in bounded memory.

        A search calls `watch` after each turn of each puzzle. An exception from there ends the stream.
        """
        yield from self._stream(batches, self.make_schedule(schedule), guidance_scale, self.thinker, watch)

    @torch.no_grad()
    def explore(
        self,
        puzzles: Pictures,
        breadth: int,
        schedule: str | AnySchedule | None = None,
        guidance_scale: float | None = None,
        generator: Generators = None,
    ) -> Starts:
        """Solve each puzzle from `breadth` starts, each with its own noise. `.best()` gives one picture a puzzle.

        The Thinker's starting states follow `torch.manual_seed`, and not `generator`.
        """
        if not isinstance(schedule := self.make_schedule(schedule, fixed=True), Schedule):
            raise ValueError("breadth compares equally long starts, so it takes no adaptive schedule and no search")
        puzzles = puzzles_for(self.steering, puzzles)
        check_generators(generator, len(puzzles))
        rows, convergence = widened(puzzles, breadth), Convergence()
        if isinstance(generator, list):
            generator = [one for one in generator for _ in range(breadth)]
        (out,) = self._stream(
            [(rows, generator)], schedule, guidance_scale, with_breadth(self.thinker, breadth, convergence)
        )
        if not len(rows):
            convergence.see(out.images.new_empty(0, self.steering.encoder.length, self.steering.config.out_features))
        return convergence.starts(out.images, breadth)

    @torch.no_grad()
    def trace(
        self,
        puzzles: Pictures,
        schedule: str | AnySchedule | None = None,
        guidance_scale: float | None = None,
        generator: Generators = None,
        draft: tuple[Tensor, int] | None = None,
        think: Think | None = None,
    ) -> Iterator[Moment]:
        """The solve that a call makes, one denoising step at a time.

        - `draft`: pictures and a number of steps. Those steps are skipped, and the next starts from these, noised.
        - `think`: is called in place of the Thinker for the puzzles, though not for the null branch.
        """
        if not isinstance(schedule := self.make_schedule(schedule, fixed=True), Schedule):
            raise ValueError("an adaptive schedule or a search thinks ahead, so it cannot be followed step by step")
        guidance_scale = self._guidance(guidance_scale)
        scheduler, job = self._begin(schedule.steps), self._job(puzzles, generator)
        x_t = job.noise
        if draft is not None:
            (black, white), (pictures, skipped) = self.steering.config.pixel_range, draft
            if pictures.is_floating_point() and not self.steering.config.objects:
                pictures = black + (white - black) * pictures
            schedule, x_t = joining_late(schedule, skipped), join_late(scheduler, pictures, skipped, job.noise)
        ((_, steer, *_),) = on_schedule(think or self.thinker, [job], schedule, guidance_scale != 1, self.thinker)
        if len(x_t) > 0:
            # The graphs' buffers serve one solve at a time, and the caller may start another between two steps.
            with self._canvas(len(x_t), graphs=False) as canvas:
                yield from moments(canvas, steer, scheduler, x_t, guidance_scale, generator)

    def _stream(
        self,
        batches: Iterable[Tensor | tuple[Pictures, Generators]],
        schedule: AnySchedule,
        guidance_scale: float | None,
        think: Think,
        watch: Callable[[Glimpse], object] | None = None,
    ) -> Iterator[PaThOutput]:
        guidance_scale, scheduler = self._guidance(guidance_scale), self._begin(schedule.steps)
        jobs = (self._job(*batch) if isinstance(batch, tuple) else self._job(batch, None) for batch in batches)

        ahead = ThinkingAhead(self.steering, self._canvas, scheduler, guidance_scale)
        if isinstance(schedule, Search):
            steered = self._searching(ahead, jobs, schedule, watch)
        elif isinstance(schedule, Adaptive):
            steered = ahead.adaptively(jobs, schedule)
        else:
            steered = on_schedule(think, jobs, schedule, guidance_scale != 1, self.thinker)
        stop_after = None if isinstance(schedule, Schedule) else schedule.stop_after
        for (_, x_t, generator), steer, *facts in steered:
            if len(x_t) > 0:
                with self._canvas(len(x_t)) as canvas, self.progress_bar(total=stop_after or schedule.steps) as bar:
                    for picture in _paced(
                        denoise(canvas, steer, scheduler, x_t, guidance_scale, generator, stop_after)
                    ):
                        x_t = picture
                        bar.update()
            if broken := len(x_t) - int(x_t.isfinite().flatten(1).all(1).sum()):
                causes = f"the weights, the range of {self._dtype}, or the scheduler's settings"
                warnings.warn(f"{broken} of {len(x_t)} pictures are not finite: check {causes}", RuntimeWarning, 2)
            yield PaThOutput(self.finished(x_t), *facts)

    def _searching(
        self, ahead: ThinkingAhead, jobs: Iterable[Job], schedule: Search, watch: Callable[[Glimpse], object] | None
    ) -> Iterator[Steered]:
        with self.progress_bar(itertools.count()) as bar:
            bar.set_description("searching")
            yield from ahead.searching(
                jobs, schedule, self.finished, lambda seen: (bar.update(), watch and watch(seen))
            )

    def _guidance(self, given: float | None) -> float:
        scale = self.config.guidance_scale if given is None else given
        if not (isinstance(scale, Real) and math.isfinite(scale)):
            raise ValueError(f"guidance_scale must be a finite number, got {scale!r}")
        return float(scale)

    def _begin(self, steps: int) -> Any:
        """Check the parts, and give this solve's scheduler."""
        check_ready(self.steering, self.painter, self.painter_conditions)
        with_variance = self.painter is not None and self.painter.config.out_channels != self.steering.picture_shape[0]
        return scheduler_for(self.scheduler, steps, with_variance)

    def finished(self, x: Tensor) -> Tensor:
        """As a call returns it: pixels are brought to [0, 1], and a scene's latents stay as they are."""
        black, white = self.steering.config.pixel_range
        return x if self.steering.config.objects else ((x - black) / (white - black)).clamp(0, 1)

    def make_schedule(
        self,
        schedule: str | AnySchedule | None = None,
        num_inference_steps: int | None = None,
        n_sup: int | None = None,
        fixed: bool = False,
    ) -> AnySchedule:
        """The schedule that a call with these arguments follows.

        The model's own default gives way to the device's where it cannot serve: if it has no name and is to be scaled,
        or if its length depends on the puzzle and a `fixed` one is wanted. A default search can be scaled. "search"
        paints as an adaptive default does, and "adaptive" as a default search does.
        """
        own = (self.device.type == "cpu" and self.config.cpu_schedule) or self.config.schedule
        usual = "standard" if self.device.type == "cuda" else "quick"
        defaults = Defaults(own and from_stored(own), usual, self.thinker.n_sup)
        return defaults.resolve(schedule, num_inference_steps, n_sup, fixed, self.scheduler.config.num_train_timesteps)

    def flops(
        self, schedule: str | Schedule | None = None, guidance_scale: float | None = None, batch: int = 1
    ) -> Flops:
        """The cost of one puzzle, by the authors' count and as executed. A `batch` shares one null branch."""
        require_positive(batch=batch)
        fixed = self.make_schedule(schedule, fixed=True)
        if not isinstance(fixed, Schedule):
            raise ValueError("an adaptive solve's cost depends on the puzzle: count Schedule.quick(n) for its `.steps`")
        parts = count_parts(self.steering, self.painter, self._plain_canvas().conditions)
        guided = self._guidance(guidance_scale) != 1
        return count_solve(parts, fixed, guided, batch, self.steering.config.encoder_timestep)

    def _plain_canvas(self) -> Canvas:
        return plain_canvas(self.steering, self.painter, self.scheduler, self.painter_conditions)

    def _canvas(self, batch: int, graphs: bool = True) -> AbstractContextManager[Canvas]:
        plain, options = self._plain_canvas(), self.thinker._options()
        self.last_backend = choice = choose_for(plain, options, self.device)
        return BACKENDS[choice.name].canvas(
            plain, batch, options._replace(graphs=graphs and options.graphs), owner=self
        )

    def _job(self, given: Pictures, generator: Generators) -> Job:
        puzzles = puzzles_for(self.steering, given)
        check_generators(generator, len(puzzles))
        noise = randn_tensor(
            (len(puzzles), *self.steering.picture_shape), generator or None, self.device, torch.float32
        )
        return Job(puzzles.to(self.device, self._dtype), noise, generator)

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: str | os.PathLike[str],
        *,
        dtype: torch.dtype | None = None,
        torch_dtype: torch.dtype | None = None,
        variant: str | None = None,
        **parts: Any,
    ) -> Self:
        """Read a local folder to the CPU, in fp32 unless `dtype` or its older name `torch_dtype` says otherwise.

        A `steering`, `painter`, `scheduler` or `guidance_scale` that is given takes the place of the stored one.
        Weights come from safetensors alone, and a `CheckpointError` names a file that is damaged or does not fit.
        """
        folder = Path(pretrained_model_name_or_path)
        parts = read_parts(folder, parts, dtype or torch_dtype, variant)
        with reading(folder):
            return cls(**parts)

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        safe_serialization: bool = True,
        variant: str | None = None,
        max_shard_size: int | str | None = None,
    ) -> None:
        """As in diffusers. However it ends, the folder then loads as the old model or as the new."""
        if not safe_serialization:
            raise ValueError("a PaThPipeline is stored as safetensors only")
        self.steering.register_to_config(**depth_of(self.thinker), cpu_precision=self.thinker.cpu_precision)
        write = functools.partial(super().save_pretrained, variant=variant, max_shard_size=max_shard_size)
        save_whole(Path(save_directory), write, variant)


def _paced(steps: Iterable[Tensor]) -> Iterator[Tensor]:
    """Stay one step ahead of the GPU: enough to keep it busy, while the progress bar and Ctrl-C stay truthful."""
    previous = None
    for picture in steps:
        if previous is not None:
            previous.synchronize()
        if picture.is_cuda:
            previous = torch.cuda.current_stream(picture.device).record_event()
        yield picture
