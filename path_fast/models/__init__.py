"""What the training loop and a solver ask of a model. Each kind has a module here."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from ..engine.breadth import Choice
from ..evaluation import Answerer
from ..reference.weight_files import add_checksums, read_weights
from ..settings import Plugin, Settings
from ..tasks import Exam, Task

WEIGHTS = "model.safetensors"
SHARD_BYTES = 16_000_000  # with its header, a file stays under 16 MiB


class Effort(Settings):
    """How a model answers. It takes the fields that apply to it, and None leaves the choice to the model."""

    TIMING: ClassVar[tuple[str, ...]] = ("schedule", "n_sup", "steps", "stop_after")

    schedule: Literal["standard", "efficient", "quick", "adaptive", "search"] | None = None
    n_sup: PositiveInt | None = None
    steps: PositiveInt | None = None  # of denoising
    stop_after: PositiveInt | None = None  # so many of them, in an adaptive schedule or a search
    sampler: Literal["ddim", "ddpm"] = "ddim"
    guidance: float = 2
    breadth: PositiveInt = 1  # starts for each puzzle
    choose: Choice = "convergence"
    check: bool = False  # also report, apart, what a rule check would get from those starts
    trace: bool = False  # score the answer after each step of the recursion
    reveal: PositiveInt | None = None  # cells that masked diffusion fills in a pass

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.trace and self.breadth > 1:
            raise ValueError("trace follows one start, so it takes no breadth")
        if self.schedule == "search" and (self.trace or self.breadth > 1):
            raise ValueError("a search takes neither trace nor breadth")
        return self


class Dynamics(Settings):
    """The Thinker's update, z ← z + λ(f(z; x) − z) + βε. EqR has 0.95, 0.01 and a random start of [1, 1]."""

    step_size: PositiveFloat = 1
    noise_scale: NonNegativeFloat = 0
    random_start: tuple[NonNegativeFloat, NonNegativeFloat] | None = None  # the deviations of a fresh y and z


class Model(Plugin):
    home: ClassVar[str] = __package__
    training_only: ClassVar[tuple[str, ...]] = ()  # parts of the network that only training uses, and a folder may lack
    offers: ClassVar[tuple[str, ...]] = ()  # which of the efforts "breadth", "trace" and "reveal" it has

    @abstractmethod
    def build(self, task: Task) -> nn.Module:
        """A fresh network, on the CPU in fp32."""

    @abstractmethod
    def answerer(self, network: nn.Module, effort: Effort, dtype: torch.dtype) -> Answerer:
        """It may hold a copy of the weights, and leaves `network` as it is."""

    def lever(self, effort: Effort) -> tuple[str, int] | None:
        """For a model without a Thinker: the field of an effort that sets its compute, and how far to sweep it."""
        return None

    def asks_of(self, task: Task) -> dict[str, Any]:
        """Fields of the task that have to follow the model, such as the size that a pretrained Painter paints."""
        return {}

    @property
    def declared_symbols(self) -> int | None:
        """How many a survey of the pictures has to find. None leaves that to it."""
        return None

    def with_own_scores(self, exam: Exam, task: Task, network: Any) -> Exam:
        """Further scores, which take the network."""
        return exam

    def save(self, network: nn.Module, effort: Effort, folder: Path) -> None:
        """`network` is a copy on the CPU, in the dtype to be stored. A format with defaults takes the effort's."""
        from huggingface_hub import save_torch_state_dict

        save_torch_state_dict(network.state_dict(), folder, max_shard_size=SHARD_BYTES)
        add_checksums(folder / WEIGHTS)

    def read(self, folder: Path) -> dict[str, Tensor]:
        """The state dict that `save` wrote, for a network of this recipe's to go on from."""
        return read_weights(folder / WEIGHTS)

    def load(self, task: Task, folder: Path) -> nn.Module | None:
        """The stored model with the settings that it holds itself. None for a format that holds only weights."""
        return None

    def adopted(self, checkpoint: Any, task: Task, puzzle_id: int | None, knows_task: bool) -> nn.Module:
        """The same from what `load_checkpoint` gave, which stays as it is. Unless it `knows_task`, that is Sudoku."""
        raise ValueError(f"a model of kind {self.kind!r} takes no --set or --ema")

    def require_alike(self, stored: Mapping[str, Any], names: Iterable[str], folder: Path) -> None:
        """For settings that leave no trace in the weights' shapes, and without which those mean something else."""
        for name in names:
            if (theirs := stored[name]) != (ours := getattr(self, name)):
                raise ValueError(
                    f"{folder} does not fit the recipe: model.{name} is {theirs!r} there, and {ours!r} here"
                )
