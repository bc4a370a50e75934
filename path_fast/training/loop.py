"""The training loop: stage after stage, update after update."""

import copy
import functools
import itertools
import math
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch

from .._world import World
from ..engine import Thinker
from ..engine.backends import Options, Request, layers_for
from ..engine.devices import default_dtype
from ..evaluation import CHECKED, evaluate, summarise
from ..models.grid_thinker import GridThinker
from ..store.record import Position, Record, RunError
from ..store.trained import MODEL
from ..tasks import Data, Dice
from ..tasks.familiar import Familiar
from .checkpoint import Checkpoint
from .clock import Clock, Segment
from .export import export
from .findings import Findings, best_share
from .fitting import Material
from .log import Log
from .objectives import Setup
from .recipe import Recipe, RecipeError, Stage
from .step import Step
from .stopping import stop_requests

_VALIDATION_SEARCH = 10_000  # supervision steps for all puzzles. The last exam of a stage gets four times as many
_SEARCHED_AT_ONCE = 32


class Run:
    """A network and how far it has come. `record.invocations` ends with the command that is running."""

    def __init__(
        self,
        recipe: Recipe,
        record: Record,
        data: Data,
        material: Material,
        world: World,
        backend: str = "auto",
        graphs: bool = True,
        began: float | None = None,
    ) -> None:
        """`began` is when the command set to work, by `time.perf_counter`."""
        self.recipe, self.record, self.data, self.world = recipe, record, data, world
        self.clock, self.dtype = Clock(record.position, recipe.minutes, began), default_dtype(world.device)
        self.graphs, self._validated = graphs, dict[str, float]()
        self._earlier_seconds = record.position.seconds
        torch.manual_seed(recipe.seed)
        self.network = recipe.model.build(recipe.task).to(world.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for thinker in (module for module in self.network.modules() if isinstance(module, Thinker)):
            thinker.backend, thinker.graphs = backend, False  # the whole step has a graph of its own
        self._layers = layers_for(self.network, Request("paint", Options(backend), world.device, self.dtype))
        self.material = material
        self._findings = None
        if isinstance(recipe.model, GridThinker):
            recipe.model.start_from(material.survey(), self.network)
            self._findings = Findings(recipe.model, material.survey(), self.network)
        self._familiar = functools.cache(functools.partial(Familiar.of, recipe.task, data))
        self._exam = functools.cache(functools.partial(recipe.task.exam, data, "train"))

    @property
    def position(self) -> Position:
        return self.record.position

    def make_step(self, index: int) -> Step:
        (name, stage), world = list(self.recipe.stages.items())[index], self.world
        if stage.batch % (stage.accumulate * world.size):
            shares = f"{stage.accumulate} parts for each of {world.size} processes"
            raise RecipeError(f"stages.{name}.batch: {stage.batch} does not divide into {shares}")
        dice = Dice(stage.batch // stage.accumulate, world.device, world.rank, world.size)
        compiled = _compiled if self.recipe.compile and world.device.type == "cuda" else lambda function: function
        examples, survey = self.material
        setup = Setup(
            self.network, examples, dice, stage.accumulate, stage.steps, self.dtype, compiled, survey, self._layers
        )
        try:
            return Step(name, stage, setup, world, self.recipe.seed, self.graphs)
        except ValueError as error:
            raise RecipeError(f"stages.{name}: {error}") from error

    def dry_run(self) -> None:
        """Time every phase that lies ahead, and undo it. A fault in a late stage shows now, and not hours in."""
        untouched = copy.deepcopy(self.network.state_dict())
        for index, stage in self._stages_ahead():
            with closing(self.make_step(index)) as step:
                for start, end in itertools.pairwise((*stage.objective.phase_starts, 1)):
                    for number in range(2):  # the first compiles and captures
                        began = self.clock.read()
                        step(number, start)
                        step.read_metrics()
                    (seconds,) = self.world.largest(self.clock.read() - began)
                    self.clock.segments.append(
                        Segment(index, start * stage.steps, end * stage.steps, seconds, stage.haste)
                    )
            if stage.validation_interval:
                self._exam()
            self.network.load_state_dict(untouched)
            del step  # its memory, before the next one is made
        (self.position.seconds,) = self.world.largest(self.clock.read())

    def train(self, folder: Path, step_state: dict[str, torch.Tensor] | None = None) -> None:
        """To the end of the recipe, or to a request to stop. Either way `folder` then holds all that was done."""
        with ExitStack() as stack:
            stop = stack.enter_context(stop_requests())
            if not step_state:
                self._save(folder, None)
            log = stack.enter_context(Log(folder, self.clock, list(self.recipe.stages))) if self.world.leads else None
            if log and self._findings:
                self._findings.begin(folder)
            if log:
                log.forecast()
            for index, _ in self._stages_ahead():
                if index != self.position.stage:
                    self._enter(index)
                with closing(self.make_step(index)) as step:
                    if step_state:
                        step.load_whole_state(step_state)
                        step_state = None
                    if not self._train_stage(step, folder, log, stop):
                        return
                del step
            self._enter(len(self.recipe.stages))
            self._save(folder, None)
            if self._findings and self._validated and not self.data.synthetic:
                all_steps = sum(stage.steps for stage in self.recipe.stages.values())
                was_hurried = self.position.total_steps < all_steps
                self._findings.conclude(self._validated, was_hurried, self.recipe.effort.schedule == "search")

    def _train_stage(self, step: Step, folder: Path, log: Log | None, stop: threading.Event) -> bool:
        position, stage, pace = self.position, step.stage, _Pace(self.world.device)
        saved = position.seconds
        while position.covered < stage.steps:
            began = self.clock.read()
            step(position.step, position.covered / stage.steps)
            pace.wait_for_previous()
            now = self.clock.read()
            step_seconds, now, stopping = self.world.largest(now - began, now, stop.is_set())
            self.clock.advance(step_seconds, now)

            last = position.covered >= stage.steps
            saving = stopping or now - saved >= 60 * self.recipe.checkpoint_minutes
            validating = stage.validation_interval and (last or position.step % stage.validation_interval == 0)
            if last or saving or validating or position.step % self.recipe.log_every == 0:
                metrics = step.read_metrics()
                if not all(map(math.isfinite, metrics.values())):
                    where = f"by step {position.step} of the stage {step.name}"
                    raise RunError(f"training diverged {where}; the last checkpoint is intact. Try a lower lr")
                if ended := metrics.get("solved", 0) + metrics.get("failed", 0):
                    metrics["episode_accuracy"] = metrics["solved"] / ended  # far above the fresh one, it shows a leak
                if log:
                    log.write(metrics | (self._validate(step) if validating else {}))
                if validating and self.world.largest(best_share(self._validated))[0] == 1:
                    position.haste = stage.haste
            elif log:
                log.tick()
            if saving:
                self._save(folder, step)
                saved = position.seconds
            if stopping:
                return False
        step.finish()
        return True

    def _validate(self, step: Step) -> dict[str, float]:
        effort, count, batch = self.recipe.effort, self.recipe.watch_puzzles, step.setup.dice.rows
        if self._findings:
            count, batch = min(count, self._findings.survey.held_out or count), max(batch, _SEARCHED_AT_ONCE)
        if effort.schedule == "search":  # an untrained Thinker would spend its whole budget on every puzzle
            budget = math.ceil(_VALIDATION_SEARCH * (4 if self.position.covered >= step.stage.steps else 1) / count)
            effort = effort.model_copy(update={"n_sup": min(effort.n_sup or budget, budget)})
        with step.average.adopted():
            answer = self.recipe.model.answerer(self.network, effort, default_dtype(self.world.device, self.network))
        exam = self.recipe.model.with_own_scores(self._exam(), self.recipe.task, self.network)
        scores = evaluate(exam, answer, count, batch)
        self._validated = {name: each.value for name, each in summarise(scores).items() if name != CHECKED}
        return self._validated

    def _save(self, folder: Path, step: Step | None) -> None:
        step_state = {} if step is None else step.whole_state()
        (self.position.seconds,) = self.world.largest(self.clock.read())
        self.record.invocations[-1].seconds = self.position.seconds - self._earlier_seconds
        if self.world.leads:
            Checkpoint(self.record, self.data, self.network.state_dict(), step_state).save(folder)
            with ExitStack() if step is None else step.average.adopted():
                export(self.recipe.model, self.network, self.record, folder / MODEL, self._familiar())
                if self._findings:
                    self._findings.draw(folder)

    def _stages_ahead(self) -> list[tuple[int, Stage]]:
        stages = enumerate(self.recipe.stages.values())
        return [(index, stage) for index, stage in stages if index >= self.position.stage and stage.steps]

    def _enter(self, stage: int) -> None:
        self.position.stage, self.position.step, self.position.covered = stage, 0, 0
        self.position.haste = 1


class _Pace:
    """Keeps the host one update ahead of the GPU, which then never idles, while times and Ctrl-C stay truthful."""

    def __init__(self, device: torch.device) -> None:
        self.on_gpu = device.type == "cuda"
        self._previous: torch.cuda.Event | None = None

    def wait_for_previous(self) -> None:
        if self._previous is not None:
            self._previous.synchronize()
        if self.on_gpu:
            self._previous = torch.cuda.current_stream().record_event()


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False)
