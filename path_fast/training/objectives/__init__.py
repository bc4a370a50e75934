"""What the training loop asks of an objective. Each kind has a module here."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from ...settings import Plugin
from ...tasks import Dice, Examples
from ..survey import Survey

Metrics = dict[str, Tensor]  # "loss" is minimised, and the mean of each is logged


class Setup(NamedTuple):
    network: Any
    examples: Callable[[Dice], Examples]
    dice: Dice  # for one part of the batch
    parts: int  # that make up an update
    steps: int  # updates in the stage
    dtype: torch.dtype  # of the activations
    compiled: Callable[[Callable[..., Any]], Callable[..., Any]]  # torch.compile, where the recipe asks for it
    survey: Callable[[], Survey]  # of the examples. It is made once, and only if it is asked for
    layers: Callable[[], AbstractContextManager[Any]] = nullcontext  # puts convolutions on a backend's kernels


class Objective(Plugin):
    home: ClassVar[str] = __package__
    needs: ClassVar[tuple[str, ...]] = ()  # parts of the network

    @property
    def phase_starts(self) -> tuple[float, ...]:
        """The points of a stage at which the shape of the work changes. Each phase gets a graph of its own."""
        return (0,)

    @abstractmethod
    def start(self, setup: Setup) -> "Trainer[Any]": ...


Asked = TypeVar("Asked", bound=Objective)


class Trainer(nn.Module, Generic[Asked]):
    """An objective at work. Whatever it keeps between updates is a buffer, changed in place."""

    def __init__(self, settings: Asked, setup: Setup) -> None:
        super().__init__()
        if missing := [part for part in settings.needs if getattr(setup.network, part, None) is None]:
            raise ValueError(f"the objective {settings.kind!r} needs a model with the part {missing[0]!r}")
        if "painter" in settings.needs and not paints_as_ours(setup.network):
            raise ValueError(
                f"the objective {settings.kind!r} needs a Painter that predicts the picture, in 0 to 1; take 'pixels'"
            )
        self.settings, self.setup, self.dice = settings, setup, setup.dice

    @property
    def network(self) -> Any:
        return self.setup.network  # an attribute would put its weights into this module's state

    @abstractmethod
    def forward(self, progress: Tensor, phase: int) -> Metrics:
        """One part of a batch. It runs in a CUDA graph: fixed shapes, and nothing read back."""

    def finish(self) -> None:
        """Called once, on the weights that the stage hands on."""


def paints_as_ours(network: Any) -> bool:
    pixel_range = getattr(network, "steering_config", {}).get("pixel_range", (0, 1))
    return network.scheduler.config.prediction_type == "sample" and tuple(pixel_range) == (0, 1)
