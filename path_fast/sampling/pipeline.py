"""PaTh as a diffusers pipeline."""

import functools
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from diffusers import (
    DDIMScheduler,
    DDPMScheduler,
    DiffusionPipeline,
    PixArtTransformer2DModel,
    UNet2DConditionModel,
    UNet2DModel,
)
from diffusers.image_processor import VaeImageProcessor
from torch import Tensor

from ..engine import Thinker
from ..engine.backends import BACKENDS, Choice, Options, fastest_on
from ..engine.breadth import Convergence, Starts, widened
from ..engine.canvas import Canvas
from ..reference.thinker import depth_of, require_positive
from ..reference.weights import reading
from .canvases import choose_for, plain_canvas
from .denoise import Generators, Moment
from .fit import check_fit
from .flops import Flops, count_parts, count_solve
from .folder import read_parts, save_whole
from .inputs import Pictures, check_generators, puzzles_for
from .output import PaThOutput
from .schedule import AnySchedule, Defaults, Schedule, from_stored, to_stored
from .solve import Batches, Read, Solve, Watch, checked_guidance
from .steering import Steering
from .thinking import Think, with_breadth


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
        batches: Batches,
        schedule: str | AnySchedule | None = None,
        guidance_scale: float | None = None,
        watch: Watch | None = None,
        read: Read | None = None,
    ) -> Iterator[PaThOutput]:
        """Solve any number of batches, each alone or with its generator, in order and in bounded memory.

        A search calls `watch` after each turn of each puzzle. An exception from there ends the stream.
        `read` takes pictures to (batch, tokens) symbols. With it, an answer that a search was sure of is painted again
        if one output of the Thinker reads as two symbols.
        """
        schedule = self.make_schedule(schedule)
        solve = Solve(self, schedule.steps, self._guidance(guidance_scale))
        yield from solve.stream(batches, schedule, self.thinker, watch, read)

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
        solve = Solve(self, schedule.steps, self._guidance(guidance_scale))
        (out,) = solve.stream([(rows, generator)], schedule, with_breadth(self.thinker, breadth, convergence))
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
        solve = Solve(self, schedule.steps, self._guidance(guidance_scale))
        yield from solve.trace(puzzles, schedule, generator, draft, think or self.thinker)

    def _guidance(self, given: float | None) -> float:
        return checked_guidance(self.config.guidance_scale if given is None else given)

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
