"""The one way to solve: read, think, paint, verdict. The commands, the demo page and the benchmarks all take it."""

import copy
import functools
import itertools
import os
import time
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ._names import located
from ._world import World
from .engine.backends import Options
from .engine.devices import default_dtype, device_named, seed_device
from .engine.spread import spread
from .evaluation import Answerer, Attempts, Hints, report
from .models import Effort
from .reference.thinker import require_positive
from .search import Progress
from .store.trained import Trained
from .tasks import DataError, PictureTask
from .tasks.answers import Answer, Format, OnFault, Puzzle, Source, single_sources
from .tasks.formats import PictureFormat, unfolded
from .tasks.protocol import Split
from .tasks.sudoku import PuzzleError

__all__ = ["Answer", "Solver", "load"]

GPU_BATCH, CPU_BATCH = 256, 32
_COSTLY_STEP = 1e9  # FLOPs. Then a CPU gains nothing from more than a puzzle a thread, and answers come sooner
Device = str | torch.device | None
Batch = list[tuple[int, Puzzle]]  # with their numbers


def load(model: str | os.PathLike[str] | None = None, device: Device | Sequence[Device] = None, **how: Any) -> "Solver":
    """A solver for a shipped model, a run, a saved model, a checkpoint, or OWNER/NAME on the Hugging Face hub.

    The keywords are those of `Solver`.
    """
    (solver := Solver(model, device, **how)).prepare()
    return solver


class Solver:
    """It reads the weights when a puzzle first needs them, or in `prepare`.

    - `device`: by default a GPU if there is one. Of several, each takes the next batch when it is ready.
    - `dtype`, `backend`, `graphs`, `fp8`, `precision`: as for `path_fast.Thinker`.
    - `effort`: `schedule`, `n_sup`, `steps`, `sampler`, `guidance`, `breadth` and `choose`. None is the model's own.
    - `seed`: with a puzzle's own content it fixes that puzzle's noise. `batch`: how many are solved at a time.
    - `overrides`, `data`, `trust`: for a run, as `--set`, `--data` and `--trust` of `path-fast eval`.
    - `settings`, `ema`, `puzzle_id`: for a checkpoint, as `load_checkpoint` and `TRM` take them.
    - `revision`: a branch, tag or commit of a model on the hub.
    - `world`: the processes that share the work. Each is given all of it, and gets all the answers.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        device: Device | Sequence[Device] = None,
        *,
        dtype: torch.dtype | None = None,
        backend: str = "auto",
        graphs: bool = True,
        fp8: str | None = None,
        precision: str | None = None,
        seed: int = 0,
        batch: int | None = None,
        overrides: Sequence[str] = (),
        data: str | os.PathLike[str] | None = None,
        trust: Collection[str] = (),
        settings: Mapping[str, Any] | None = None,
        ema: bool | None = None,
        puzzle_id: int | None = None,
        revision: str | None = None,
        world: World | None = None,
        **effort: Any,
    ) -> None:
        if not (
            isinstance(seed, int) and 0 <= seed < 2**32 and (batch is None or (isinstance(batch, int) and batch > 0))
        ):
            raise ValueError(f"seed must be 0 to 2³² − 1, and batch above 0; got {seed!r} and {batch!r}")
        self.devices = [*map(device_named, [device] if isinstance(device, Device) else device)]
        self.options = Options(backend, graphs, None, fp8, precision).check()
        self.dtype, self.seed, self._batch, self.world = dtype, seed, batch, world or World(self.devices[0])
        folder = None if data is None else Path(data)
        self.trained = Trained(
            located(model, revision), [*overrides, *_as_overrides(effort)], folder, trust, settings, ema, puzzle_id
        )
        self.task, self.effort = self.trained.recipe.task, self.trained.recipe.effort
        self.answerers: list[Answerer] = []  # one a device, once it has been prepared
        self.loading_seconds = 0.0
        self._further: list[str] = []  # overrides that `using` has added
        self._networks: list[torch.nn.Module] = []

    def __call__(self, puzzle: Source) -> Answer:
        """The answer to one puzzle."""
        puzzles = [*itertools.islice(self.read(puzzle), 2)]
        if len(puzzles) != 1:
            raise PuzzleError(f"that holds {'several puzzles' if puzzles else 'no puzzle'}; solve() takes any number")
        return next(self.answer(puzzles))

    def solve(self, *sources: Source, on_fault: OnFault | None = None) -> Iterator[Answer]:
        """The answers, in order and as they are ready, to text, grids, files, folders, pictures, or iterables of those.

        A source that cannot be read raises, after the answers before it. With `on_fault`, that hears of it instead.
        """
        return self.answer(self.read(*sources, on_fault=on_fault))

    def paint(self, *sources: Source, anyway: bool = False, on_fault: OnFault | None = None) -> Iterator[Answer]:
        """The same for pictures that the model is to see as they are, which for all but Sudoku is what `solve` does.

        One that is unlike the model's training puzzles is a fault, unless it is to be painted `anyway`.
        """
        pictures = self._pictures(anyway)
        return self._answers(pictures, self._puzzles_in(pictures, sources, on_fault), None)

    def read(self, *sources: Source, on_fault: OnFault | None = None) -> Iterator[Puzzle]:
        """The first half of `solve`."""
        return self._puzzles_in(self._format, sources, on_fault)

    def shown(self, puzzles: list[Puzzle], kind: Format | None = None) -> tuple[torch.Tensor, list[torch.Generator]]:
        """As the model gets them, each with its source of noise."""
        noise = [torch.Generator().manual_seed(zlib.crc32(puzzle.key, self.seed)) for puzzle in puzzles]
        return (kind or self._format).shown(puzzles, noise), noise

    def answer(self, puzzles: Iterable[Puzzle], watch: Callable[[Progress], object] | None = None) -> Iterator[Answer]:
        """The second half. A search calls `watch` after each turn."""
        return self._answers(self._format, iter(puzzles), watch)

    def evaluate(
        self, split: Split = "test", limit: int | None = None, tries: int = 1, out: str | os.PathLike[str] | None = None
    ) -> dict[str, Any]:
        """What `path-fast eval --json` prints. Further `tries` take the next seeds. `out` gets ARC's answers."""
        require_positive(tries=tries, limit=1 if limit is None else limit)
        (answerer, *_), (network, *_), recipe = self.prepare().answerers, self._networks, self.trained.recipe
        exam = recipe.model.with_own_scores(self.task.exam(self.trained.data, split), self.task, network)
        began, seeds = time.perf_counter(), range(self.seed, self.seed + tries)
        with self._own_randomness():
            result = report(
                exam,
                answerer,
                limit or exam.size,
                self.batch,
                seeds,
                self.effort.check,
                self.world,
                None if out is None else Path(out),
            )
        how = {"effort": self.effort.model_dump(), "seed": self.seed, "tries": tries, "device": self.devices[0].type}
        dtype = str(self._dtype_on(self.devices[0], network)).removeprefix("torch.")
        return result | how | {"dtype": dtype, "seconds": round(time.perf_counter() - began, 1)}

    def using(self, **effort: Any) -> "Solver":
        """Another with the same weights, and with this effort."""
        other = copy.copy(self)
        other._further = [*self._further, *_as_overrides(effort)]
        other.effort, other.answerers = self.trained.revised(other._further).effort, []
        return other

    def prepare(self) -> "Solver":
        if not self.answerers:
            began, model = time.perf_counter(), self.trained.recipe.model
            self._networks = self._networks or [*map(self.trained.network, self.devices)]
            places = zip(self.devices, self._networks, strict=True)
            made = (model.answerer(each, self.effort, self._dtype_on(device, each)) for device, each in places)
            self.answerers = [each.running(self.options) for each in made]
            self.loading_seconds += time.perf_counter() - began
        return self

    @property
    def batch(self) -> int:
        if self._batch:
            return self._batch
        rows = GPU_BATCH if self.devices[0].type == "cuda" else CPU_BATCH
        if rows == CPU_BATCH and (self.prepare().answerers[0].step_flops or 0) > _COSTLY_STEP:
            rows = 2 if self.world.size > 1 else min(rows, max(2, torch.get_num_threads()))  # all must agree
        return max(1, rows // self.effort.breadth)

    def __repr__(self) -> str:
        places = ", ".join(map(str, self.devices))
        return f"Solver({self.trained.recipe.name!r}, for the task {self.task.kind!r}, on {places})"

    @functools.cached_property
    def _format(self) -> Format:
        return self.task.format() or self._pictures(anyway=False)

    def _pictures(self, anyway: bool) -> Format:
        if not isinstance(self.task, PictureTask) or hasattr(self.task, "objects"):
            raise ValueError(f"{self.trained.folder} holds {self.trained.recipe.name}, whose puzzles are not pictures")
        return PictureFormat(self.task, self.trained.familiar, anyway)

    def _puzzles_in(self, kind: Format, sources: Sequence[Source], on_fault: OnFault | None) -> Iterator[Puzzle]:
        def guarded(items: Callable[[], Iterator[Any]], source: object) -> Iterator[Any]:
            try:
                yield from items()
            except (PuzzleError, DataError, OSError) as error:
                if on_fault is None:
                    raise
                on_fault(f"{source}: {error.strerror}" if isinstance(error, OSError) else str(error))

        for given in single_sources(sources[0] if len(sources) == 1 else iter(sources)):
            for source in guarded(functools.partial(unfolded, given), given):
                yield from guarded(functools.partial(kind.puzzles_in, source, on_fault, len(sources) > 1), source)

    def _answers(
        self, kind: Format, puzzles: Iterator[Puzzle], watch: Callable[[Progress], object] | None
    ) -> Iterator[Answer]:
        failures: list[Exception] = []
        answered = self.world.shared(functools.partial(self._answered, kind, watch), self._batches(puzzles, failures))
        while True:
            with self._own_randomness(), torch.no_grad():
                if (answers := next(answered, None)) is None:
                    break
            yield from answers
        if failures:
            raise failures[0]

    def _batches(self, puzzles: Iterator[Puzzle], failures: list[Exception]) -> Iterator[Batch]:
        """On a CPU they start small, so that the first answers come at once. A failure ends them, and loses none."""
        size, batch = 2 if self.devices[0].type == "cpu" and not self._batch else self.batch, Batch()
        numbered = enumerate(puzzles, 1)
        while True:
            try:
                batch.append(next(numbered))
            except StopIteration:
                break
            except Exception as error:
                failures.append(error)
                break
            if len(batch) == size:
                yield batch
                size, batch = min(2 * size, self.batch), []
        if batch:
            yield batch

    def _answered(
        self, kind: Format, watch: Callable[[Progress], object] | None, batches: Iterator[Batch]
    ) -> Iterator[list[Answer]]:
        """Only the puzzles that are worth solving reach the model."""
        unanswered, hints = deque[Batch](), Hints(kind.read, watch, kind.checks_puzzles)

        def shown(batch: Batch) -> tuple[torch.Tensor, list[torch.Generator]]:
            unanswered.append(batch)  # solving reads ahead
            for device in (torch.device("cpu"), *self.devices):  # for random starts and noisy updates
                seed_device(device, self.seed)
            return self.shown([puzzle for _, puzzle in batch if puzzle.is_worth_solving], kind)

        def answers(batch: Batch, made: Attempts | None) -> list[Answer]:
            attempts = iter(made.one_by_one(kind.read) if made else ())
            return [kind.answer(n, puzzle, next(attempts) if puzzle.is_worth_solving else None) for n, puzzle in batch]

        for needs_model, run in itertools.groupby(batches, lambda each: any(p.is_worth_solving for _, p in each)):
            if needs_model:
                streams = [functools.partial(each.stream, hints=hints) for each in self.prepare().answerers]
                yield from (answers(unanswered.popleft(), made) for made in spread(streams, map(shown, run)))
            else:
                yield from (answers(batch, None) for batch in run)

    def _dtype_on(self, device: torch.device, network: torch.nn.Module) -> torch.dtype:
        return self.dtype or default_dtype(device, network)

    def _own_randomness(self) -> Any:
        """The caller's generators stay as they were."""
        return torch.random.fork_rng([each for each in self.devices if each.type == "cuda"])


def _as_overrides(effort: Mapping[str, Any]) -> list[str]:
    if unknown := effort.keys() - Effort.model_fields.keys():
        raise TypeError(f"a solver takes no {min(unknown)}; its effort is {', '.join(Effort.model_fields)}")
    return [f"effort.{name}={str(value).lower()}" for name, value in effort.items() if value is not None]
