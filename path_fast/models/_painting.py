"""How a PaTh answers, and how its folder holds an effort."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Generator, Tensor

from ..evaluation import Answerer, Attempts, Candidates, Hints
from ..evaluation.answers import Batch
from ..reference.weights import reading
from ..sampling.folder import read_index
from ..sampling.model import PaThModel
from ..sampling.schedule import AnySchedule, Schedule, Search, from_stored, named, to_stored
from . import Effort


class Painting(Answerer):
    """With one start it thinks ahead, so that a hard puzzle does not hold up those of the next batches."""

    def __init__(self, pipe: PaThModel, effort: Effort) -> None:
        schedule = pipe.make_schedule(effort.schedule, effort.steps, effort.n_sup, fixed=effort.breadth > 1)
        self.pipe, self.effort, self.schedule = pipe, effort, stopping(schedule, effort.stop_after)
        pipe.is_frozen = True
        steps = sum(schedule.thinks) if isinstance(schedule, Schedule) else 0
        super().__init__(self._explore, steps, pipe.thinker, pipe.steering.encoder.length)

    def stream(self, batches: Iterable[Batch], hints: Hints = Hints()) -> Iterator[Attempts]:  # noqa: B008
        if self.effort.breadth > 1:
            return super().stream(batches)
        schedule = self.schedule
        if isinstance(schedule, Search) and hints.solvable:
            schedule = replace(schedule, solvable=True)
        outs = self.pipe.stream(batches, schedule, watch=hints.watch, read=hints.read)
        return (Attempts(out.images, out.steps, out.guesses, self.step_flops, out.symbols) for out in outs)

    def _explore(self, puzzles: Tensor, noise: list[Generator]) -> Candidates:
        starts = self.pipe.explore(puzzles, self.effort.breadth, self.schedule, generator=noise)
        return Candidates(starts, self.effort.choose)


def defaults_of(effort: Effort, usual_n_sup: int) -> dict[str, Any]:
    """A pipeline's `schedule` and `cpu_schedule`."""
    if not (effort.steps or effort.n_sup):
        return {"schedule": effort.schedule, "cpu_schedule": None}
    return {
        key: stopping(named(effort.schedule or name, effort.n_sup, effort.steps, usual_n_sup), effort.stop_after)
        for key, name in {"schedule": "standard", "cpu_schedule": "quick"}.items()
    }


def saved_effort(folder: Path, recipe: dict[str, Any]) -> dict[str, Any]:
    """What a pipeline holds itself comes before its recipe, since it may have been saved again."""
    if not (folder / "model_index.json").is_file():
        return {}
    index = read_index(folder)
    saved: dict[str, Any] = {"sampler": "ddpm" if "DDPMScheduler" in str(index.get("scheduler")) else "ddim"}
    saved |= {"guidance": index["guidance_scale"]} if "guidance_scale" in index else {}
    with reading(folder):
        timing = Effort(**{name: recipe["effort"].get(name) for name in Effort.TIMING})
        exported = defaults_of(timing, recipe["model"].get("n_sup", 16))
        is_changed = any(
            index.get(key) and to_stored(from_stored(index[key])) != to_stored(exported[key]) for key in exported
        )
    return saved | (dict.fromkeys(Effort.TIMING) if is_changed else {})


def stopping(schedule: AnySchedule, stop_after: int | None) -> AnySchedule:
    if stop_after is None or isinstance(schedule, Schedule):
        return schedule
    return replace(schedule, stop_after=stop_after)
