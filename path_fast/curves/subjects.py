"""A model on its exam: which points it has, and what one of them costs and solves."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import xxhash
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ..engine.flops import supervision_step_flops
from ..evaluation import Answerer, Attempts, Estimate, Hints, estimate, evaluate
from ..evaluation.answers import Batch
from ..evaluation.upstream import score
from ..interop import TRM
from ..models._painting import Painting
from ..sampling.flops import count_parts, count_solve
from ..sampling.schedule import Adaptive, Schedule, Search
from ..solver import Solver
from ..store.told import SYMBOLS, in_words
from ..store.trained import MODEL
from .points import USUAL_STEPS, Point, Reach, along, deepening


class Outcome(NamedTuple):
    accuracy: Estimate
    flops: float | None  # these two are means over the puzzles
    seconds: float


class Subject(ABC):
    name: str
    conditions: dict[str, Any]  # all that its outcomes depend on, besides the point and the machine

    @abstractmethod
    def points(self, reach: Reach) -> Iterator[Point]:
        """Curve by curve."""

    @abstractmethod
    def measure(self, point: Point) -> Outcome:
        """After one puzzle that is not timed."""


class Solving(Subject):
    """Whatever a `Solver` takes, on the test puzzles of its task."""

    def __init__(self, solver: Solver, limit: int) -> None:
        self.solver, trained = solver.using(breadth=1, trace=False), solver.trained
        self.exam = solver.task.exam(trained.data, "test")
        self.count, self.own = min(limit, self.exam.size), self.solver.prepare().answerers[0]
        self.cycles = self.own.thinker and (self.own.thinker.h_cycles, self.own.thinker.l_cycles)
        whole = trained.folder.resolve()
        self.name = (whole.parent if whole.name == MODEL else whole).name  # a run's model is in a subfolder
        self.conditions = {"puzzles": self.exam.name, "count": self.count, "made_up": trained.data.synthetic}
        self.conditions |= {"seed": solver.seed, "batch": self.solver.batch}
        self.conditions["told"] = in_words(trained.record.told if trained.record else None)
        how = (trained.recipe.task, trained.read_as, self.solver.effort, solver.options, solver.dtype, self.cycles)
        self.conditions["digest"] = _digest(whole, how)

    def points(self, reach: Reach) -> Iterator[Point]:
        own, cycles, effort = self.own, self.cycles, self.solver.effort
        can_guess = effort.schedule == "search" or self.solver.task.kind in ("sudoku", "sudoku-symbols")
        if not cycles:
            field, last = self.solver.trained.recipe.model.lever(effort) or (None, 0)
            last = getattr(reach, field or "", None) or last
            yield from along("depth" if field == "n_sup" else "steps", field, last) if field else [Point("steps", {})]
            return
        n_sup, schedule = reach.n_sup or own.thinker.n_sup, getattr(own, "schedule", None)
        if can_guess:
            budget = schedule.budget if isinstance(schedule, Search) else USUAL_STEPS * own.thinker.n_sup
            yield from along("search", "n_sup", reach.budget or budget, cycles, schedule="search")
        if not isinstance(own, Painting):
            yield from deepening("depth", n_sup, cycles, schedule="standard")
            return
        schedule = own.schedule
        most = schedule.max_n_sup if isinstance(schedule, Adaptive) else own.thinker.n_sup
        painting = (
            {} if isinstance(schedule, Schedule) else {"steps": schedule.steps, "stop_after": schedule.stop_after}
        )
        painting = {name: value for name, value in painting.items() if value}
        yield from along("adaptive", "n_sup", most, cycles, schedule="adaptive", **painting)
        steps = min(reach.steps or USUAL_STEPS, len(own.pipe.scheduler))
        for name in ("efficient", "standard"):
            yield from deepening(name, n_sup, cycles, schedule=name, steps=steps)
        yield from along("steps", "steps", steps, cycles, schedule="standard", n_sup=n_sup)

    def measure(self, point: Point) -> Outcome:
        answerer = (solver := self.solver.using(**point.effort).prepare()).answerers[0]
        if point.cycles:  # the Thinker may be shared with the solvers of other points, which is why all set theirs
            answerer.thinker.h_cycles, answerer.thinker.l_cycles = point.cycles
        with solver._own_randomness():
            evaluate(self.exam, answerer, 1, 1, solver.seed)
            scores = evaluate(self.exam, metered := _Metered(answerer), self.count, self.solver.batch, solver.seed)
            flops = self._flops(answerer, metered.supervision_steps / self.count, solver.effort.guidance != 1)
        return Outcome(estimate(scores["puzzle_accuracy"].bool()), flops, metered.seconds / self.count)

    def _flops(self, answerer: Answerer, supervision_steps: float, guided: bool) -> float | None:
        if isinstance(answerer, Painting):
            return _flops_of_painting(answerer, supervision_steps, guided)
        if answerer.thinker:
            return supervision_steps * supervision_step_flops(answerer.thinker, answerer.tokens)
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:  # it sees no fused attention
            answerer(self.exam.puzzle(0)[None], [torch.Generator()])
        return counter.get_total_flops()


class OnDataSet(Subject):
    """Another project's TRM on a data set folder, scored as that project does."""

    def __init__(self, trm: TRM, file: Path, ema: bool | None, folder: Path, limit: int, batch: int, seed: int) -> None:
        self.trm, self.folder, self.limit, self.batch, self.seed = trm, folder, limit, batch, seed
        self.name, self.cycles = file.resolve().name, (trm.thinker.h_cycles, trm.thinker.l_cycles)
        first = score(trm, folder, "test", 1, 1, 1)
        self.conditions = {"puzzles": first["split"], "count": min(limit, first["split_size"]), "made_up": False}
        how = (trm.config, ema, trm.thinker._options(), trm.embed_tokens.dtype, _digest(folder / "test", None))
        self.conditions |= {"seed": seed, "batch": batch, "digest": _digest(file, how), "told": in_words({SYMBOLS})}

    def points(self, reach: Reach) -> Iterator[Point]:
        return deepening("depth", reach.n_sup or self.trm.thinker.n_sup, self.cycles)

    def measure(self, point: Point) -> Outcome:
        thinker, n_sup, tokens = self.trm.thinker, point.effort["n_sup"], list[int]()
        thinker.h_cycles, thinker.l_cycles = point.cycles or self.cycles
        with self.trm.register_forward_pre_hook(lambda _, given: tokens.append(given[0].shape[1])):
            score(self.trm, self.folder, "test", 1, 1, n_sup)
        torch.manual_seed(self.seed)
        began = time.perf_counter()
        accuracy = score(self.trm, self.folder, "test", self.limit, self.batch, n_sup)["metrics"]["exact_accuracy"]
        flops = n_sup * supervision_step_flops(thinker, self.trm.prefix_len + tokens[0])
        return Outcome(Estimate(**accuracy), flops, (time.perf_counter() - began) / self.conditions["count"])


class _Metered(Answerer):
    """Counts the time that another spends on answering, without that of drawing puzzles and scoring answers."""

    def __init__(self, answerer: Answerer) -> None:
        self.answerer, self.seconds, self.supervision_steps = answerer, 0.0, 0

    def stream(self, batches: Iterable[Batch], hints: Hints = Hints()) -> Iterator[Attempts]:  # noqa: B008
        def drawn() -> Iterator[Batch]:
            source = iter(batches)
            while batch := self._next(source, -1):
                yield batch

        answers = self.answerer.stream(drawn(), hints)
        while made := self._next(answers, 1):
            self.supervision_steps += int(made.steps.sum())
            yield made

    def _next(self, items: Iterator[Any], sign: int) -> Any:
        began, item = time.perf_counter(), next(items, None)
        if sign > 0 and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.seconds += sign * (time.perf_counter() - began)
        return item


def _flops_of_painting(painting: Painting, supervision_steps: float, guided: bool) -> float | None:
    """As executed, without the null branch's thinking, which all puzzles share."""
    steering, schedule = painting.pipe.steering, painting.schedule
    if steering.config.hint is not None:
        return None
    parts = count_parts(steering, painting.pipe.painter, painting.pipe.painter_conditions)
    if not isinstance(schedule, Schedule):
        schedule = Schedule.quick(1, schedule.stop_after or schedule.steps)
    around = count_solve(parts._replace(supervision_step=0), schedule, guided, 2**62, False).executed
    return around + supervision_steps * supervision_step_flops(painting.thinker, steering.encoder.length)


def _digest(path: Path, settings: object) -> str:
    """Of a file, or of a folder's weights and arrays."""
    files = [path] if path.is_file() else sorted(f for f in path.rglob("*") if f.suffix in (".safetensors", ".npy"))
    digest = xxhash.xxh3_64(repr(settings).encode())
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()
