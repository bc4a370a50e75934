"""What a PaTh can do, whichever classes hold its parts."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor

from ..engine import Thinker
from ..engine.backends import BACKENDS, Choice, Options, fastest_on
from ..engine.breadth import Convergence, Starts, widened
from ..engine.denoiser import Denoiser
from ..reference.thinker import require_positive
from .denoise import Generators, Moment
from .denoisers import choose_for, plain_denoiser
from .fit import check_fit, check_ready
from .flops import Flops, count_parts, count_solve
from .inputs import Pictures, check_generators, puzzles_for
from .schedule import AnySchedule, Defaults, Schedule, from_stored, to_stored
from .solve import Batches, Painted, Read, Solve, Watch, checked_guidance
from .thinking import Think, with_breadth


class PaThModel:
    """`PaThPipeline` describes it. A subclass supplies the first names, as `DiffusionPipeline` has them."""

    register_modules: Any
    register_to_config: Any
    progress_bar: Any
    set_progress_bar_config: Any
    config: Any
    device: Any
    steering: Any
    painter: Any
    scheduler: Any

    is_frozen = False  # its owner promises to change no part, so a CPU's denoiser need check and hash them only once
    _kept_denoiser: tuple[Options, Denoiser] | None = None

    def __init__(
        self,
        steering: Any,
        painter: Any,
        scheduler: Any,
        guidance_scale: float = 2.0,
        schedule: Any = None,
        cpu_schedule: Any = None,
    ) -> None:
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
        parts = backend.unfused_parts(self._plain_denoiser()).items()
        return "\n".join(f"{part}: {f'runs as it is: {cause}' if cause else 'fused'}" for part, cause in parts)

    def release_graphs(self) -> None:
        """Give back the GPU memory that cached graphs hold. Later calls capture them again."""
        self.thinker.release_graphs()
        for backend in BACKENDS.values():
            backend.release(self)

    @torch.no_grad()
    def stream(
        self,
        batches: Batches,
        schedule: str | AnySchedule | None = None,
        guidance_scale: float | None = None,
        watch: Watch | None = None,
        read: Read | None = None,
    ) -> Iterator[Painted]:
        """Solve any number of batches, each alone or with its generator, in order and in bounded memory.

        A search calls `watch` after each turn of each puzzle. An exception from there ends the stream.
        `read` takes pictures to (batch, tokens) symbols. With it, an answer that a search was sure of is painted again
        if one output of the Thinker reads as two symbols.
        """
        schedule = self.make_schedule(schedule)
        yield from self._solve(schedule, guidance_scale).stream(batches, schedule, self.thinker, watch, read)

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
        solve = self._solve(schedule, guidance_scale)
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
        yield from self._solve(schedule, guidance_scale).trace(
            puzzles, schedule, generator, draft, think or self.thinker
        )

    def _solve(self, schedule: AnySchedule, guidance_scale: float | None) -> Solve:
        check_ready(self.steering, self.painter, self.painter_conditions)
        parts, guidance = (self.steering, self.painter, self.scheduler), self._guidance(guidance_scale)
        return Solve(*parts, schedule.steps, guidance, self._denoiser, self.progress_bar)

    def _guidance(self, given: float | None) -> float:
        return checked_guidance(self.config.guidance_scale if given is None else given)

    def finished(self, x: Tensor) -> Tensor:
        return self.steering.finished(x)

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
        parts = count_parts(self.steering, self.painter, self._plain_denoiser().conditions)
        guided = self._guidance(guidance_scale) != 1
        return count_solve(parts, fixed, guided, batch, self.steering.config.encoder_timestep)

    def _plain_denoiser(self) -> Denoiser:
        return plain_denoiser(self.steering, self.painter, self.scheduler, self.painter_conditions)

    def _denoiser(self, batch: int, graphs: bool = True) -> AbstractContextManager[Denoiser]:
        options = self.thinker._options()
        if self._kept_denoiser is not None and self._kept_denoiser[0] == options:
            return nullcontext(self._kept_denoiser[1].unsteered())
        plain = self._plain_denoiser()
        self.last_backend = choice = choose_for(plain, options, self.device)
        opened = BACKENDS[choice.name].denoiser(
            plain, batch, options._replace(graphs=graphs and options.graphs), owner=self
        )
        if self.is_frozen and choice.name == "cpu":
            with opened as denoiser:  # it holds nothing that has to be given back
                self._kept_denoiser = (options, denoiser.unsteered())
        return opened
