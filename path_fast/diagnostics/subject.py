"""A trained model that paints, opened up so that its solves can be watched and disturbed."""

import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..engine.devices import default_dtype
from ..evaluation import Estimate, summarise
from ..models._unet import objects_of
from ..models.diffusion import USUAL_STEPS, Diffusion
from ..models.painter_thinker import PainterThinker
from ..sampling import Schedule
from ..sampling.denoise import Moment
from ..store.trained import Trained
from ..tasks import Exam, PictureTask

Row = dict[str, Any]


class TestSet(NamedTuple):
    """The puzzles that every model of a diagnosis is set."""

    exam: Exam
    limit: int
    batch: int
    seed: int

    def batches(self) -> tuple[Tensor, ...]:
        return torch.arange(min(self.limit, self.exam.size)).split(self.batch)


class Subject:
    """A PaTh, or a diffusion baseline, which has no `pipe`."""

    def __init__(self, trained: Trained, device: torch.device, dtype: torch.dtype | None, backend: str) -> None:
        model, effort = trained.recipe.model, trained.recipe.effort
        if not isinstance(model, PainterThinker | Diffusion):
            raise ValueError(f"{trained.folder} holds a model of kind {model.kind!r}, which paints no pictures")
        if effort.breadth > 1 or effort.schedule in ("adaptive", "search"):
            raise ValueError("a diagnosis follows one start on a fixed schedule: no breadth, 'adaptive' or 'search'")
        assert isinstance(trained.recipe.task, PictureTask)
        self.task, self.data, self.effort = trained.recipe.task, trained.data, effort
        self.pipe: Any = None
        network = trained.network(device, backend)
        self.dtype = dtype = dtype or default_dtype(device, network)
        if isinstance(model, Diffusion):
            self.name, self.steps = "diffusion", effort.steps or USUAL_STEPS
            self._trace = model.tracer(network, effort, dtype)
        else:
            self.pipe = model.pipeline(network, effort, dtype)
            if tuple(self.pipe.steering.config.pixel_range) != (0, 1):
                raise ValueError(f"a diagnosis plants pictures in [0, 1], and {trained.folder} has another pixel_range")
            self.schedule: Schedule = self.pipe.make_schedule(effort.schedule or "standard", effort.steps, effort.n_sup)
            self.name, self.steps, self.n_sup = "PaTh", self.schedule.steps, effort.n_sup or self.pipe.thinker.n_sup

    def trace(self, test_set: TestSet, numbers: Tensor, **changes: Any) -> Iterator[Moment]:
        """With the noise that `path-fast eval` gives these puzzles. `changes` are keywords of `PaThPipeline.trace`."""
        puzzles = torch.stack([*map(test_set.exam.puzzle, numbers.tolist())])
        noise = [torch.Generator().manual_seed(zlib.crc32(f"{test_set.seed} {n}".encode())) for n in numbers.tolist()]
        if self.pipe is None:
            return self._trace(puzzles, noise, **changes)
        usual = {"schedule": self.schedule, "generator": noise}
        return self.pipe.trace(puzzles, **usual | changes)

    def solve(self, test_set: TestSet, numbers: Tensor, **changes: Any) -> Tensor:
        return self.finished(deque(self.trace(test_set, numbers, **changes), maxlen=1)[0].x_t)

    def finished(self, x: Tensor) -> Tensor:
        return x if objects_of(self.task) else x.clamp(0, 1)


def interval(values: Tensor) -> Row | None:
    """The mean over puzzles and its 95% interval. NaN leaves a puzzle out."""
    found = summarise({"values": values})
    return rounded(found["values"]) if found else None


def rounded(found: Estimate) -> Row:
    return {key: round(value, 4) if abs(value) < torch.inf else None for key, value in found._asdict().items()}
