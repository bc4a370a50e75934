"""The one loader: a run, a saved model or any checkpoint, with the task and the data that it is measured on."""

import functools
import json
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .._companions import RECORD
from .._files import latest
from .._names import located
from .._shipped import ASSETS
from ..engine import Thinker
from ..interop import TRM, load_checkpoint
from ..interop.trm import FILE_NAME, stored_record
from ..models import Effort, Model
from ..models._painting import saved_effort
from ..reference.weight_files import metadata_of, read_json
from ..reference.weights import reading
from ..sampling.folder import described_in
from ..tasks import Data, DataError, Task
from ..tasks.familiar import Familiar
from .migration import current_weights
from .recipe import ModelRecipe, RecipeError, Table, kinds_in, overridden
from .record import Record, RunError

MODEL, CHECKPOINT = "model", "checkpoint.safetensors"


class Trained:
    """A model that `path-fast train` did not make is taken to be one for 9 × 9 Sudoku, if its shapes allow that."""

    def __init__(
        self,
        folder: Path,
        overrides: Sequence[str] = (),
        data_folder: Path | None = None,
        trusted: Collection[str] = (),
        settings: Mapping[str, Any] | None = None,
        ema: bool | None = None,
        puzzle_id: int | None = None,
    ) -> None:
        """`trusted` lists the classes of the user's own that it may import, besides those that `overrides` name."""
        self.folder, self.record = locate(folder := located(folder))
        self._overrides, self._puzzle_id = overrides, puzzle_id
        self._trusted = {*trusted, *kinds_in(overridden({}, overrides))}
        self.read_as = (dict(settings or {}), ema, puzzle_id)
        is_checkpoint = self.record is None and not (self.folder / "model_index.json").is_file()
        self._checkpoint = (
            checkpoint_at(self.folder, settings, ema) if is_checkpoint or settings or ema is not None else None
        )
        stored = self.record.recipe if self.record else self._assumed_recipe()
        self._table = {name: stored[name] for name in ModelRecipe.model_fields if name in stored}
        self._table["effort"] = self._table["effort"] | saved_effort(self.folder, stored)
        self._asked_task = overridden(self._table, overrides)["task"]
        if self._asked_task == self._table["task"] and self._asked_task.get("kind") not in self._trusted:
            self._table["task"] = self._at_hand(self._asked_task)
        self.recipe = self.revised(())
        self.data = Data(data_folder, synthetic=bool(self.record and self.record.synthetic and not data_folder))
        if data_folder is None and (file := folder / CHECKPOINT).is_file():
            with reading(file):
                self.data = self.data._replace(
                    folder=Path(own) if (own := metadata_of(file).get("data_folder")) else None
                )

    def revised(self, further: Sequence[str]) -> ModelRecipe:
        overrides = [*self._overrides, *further]
        if stray := [text for text in overrides if not text.strip().startswith(("task.", "effort."))]:
            raise RecipeError(f"only the task and the effort of a trained model can change, not {stray[0]!r}")
        effort, asked = self._table["effort"], overridden({"effort": {}}, overrides)["effort"]
        leaves_search = (
            asked.get("schedule", "search") != "search" or asked.get("breadth", 1) != 1 or asked.get("trace")
        )
        if effort.get("schedule") == "search" and leaves_search:  # its budget would make a very long think
            effort = effort | dict.fromkeys(Effort.TIMING)
        elif "steps" in asked:  # whoever asks for denoising steps wants them taken
            effort = effort | {"stop_after": None}
        table = overridden(self._table | {"effort": effort}, overrides)
        return ModelRecipe.of(table, {*self._trusted, *kinds_in(overridden({}, further))})

    def network(self, device: torch.device, backend: str = "auto", precision: str | None = None) -> nn.Module:
        model, task = self.recipe.model, self.recipe.task
        if self._checkpoint is not None:
            network = model.adopted(self._checkpoint, task, self._puzzle_id, knows_task=self.record is not None)
        elif (network := model.load(task, self.folder)) is None:  # type: ignore[assignment]
            fill(model, network := model.build(task), self.folder)
        for thinker in (module for module in network.modules() if isinstance(module, Thinker)):
            thinker.backend, thinker.precision = backend, precision
        return network.to(device).eval()

    @functools.cached_property
    def familiar(self) -> Familiar | None:
        """As it was stored, or else from the task's examples, if they are at hand."""
        stored = Familiar.load(described_in(self.folder))
        if stored is not None and self.record and self.record.recipe["task"] == self._asked_task:
            return stored
        try:
            return Familiar.of(self.recipe.task, self.data)
        except DataError:
            return None

    def _at_hand(self, task: Table) -> Table:
        """A model of pictures can paint without its task's code."""
        try:
            Task._member(str(task.get("kind")), self._trusted)
        except ValueError as error:
            shape = self._shape() or {name: task.get(name) for name in ("pixels", "channels", "grid")}
            if all(shape.values()):
                return {"kind": "absent", "cause": str(error), "frame": task.get("frame"), **shape}
        return task

    def _shape(self) -> Table | None:
        """Of a PaTh's pictures."""
        if self._checkpoint is not None:
            config = self._checkpoint.steering.config if not isinstance(self._checkpoint, TRM) else {}
        else:
            config = read_json(file) if (file := self.folder / "steering" / "config.json").is_file() else {}
        shape = {
            "pixels": config.get("image_size"),
            "channels": config.get("image_channels"),
            "grid": config.get("grid"),
        }
        return shape if all(shape.values()) and not config.get("objects") else None

    def _assumed_recipe(self) -> Table:
        if isinstance(self._checkpoint, TRM):
            return {
                "name": self.folder.name,
                "task": {"kind": "sudoku-symbols"},
                "model": {"kind": "trm"},
                "effort": {},
            }
        if (shape := self._shape()) is None:
            raise RunError(f"{self.folder} has no {RECORD} to tell its task, and no settings of a model of pictures")
        is_sudoku = (shape["pixels"], shape["channels"]) == (144, 1)
        return {
            "name": self.folder.name,
            "task": {"kind": "sudoku"} if is_sudoku else {"kind": "pictures", **shape},
            "model": {"kind": "painter-thinker"},
            "effort": {} if self._checkpoint is None else {"guidance": self._checkpoint.config.guidance_scale},
        }


def checkpoint_at(path: Path, settings: Mapping[str, Any] | None = None, ema: bool | None = None) -> Any:
    if path.parent == ASSETS and (settings or ema is not None):
        raise ValueError("--set and --ema are for a checkpoint file, given with --model")
    return load_checkpoint(path, ema=ema, **settings or {})


def locate(path: Path) -> tuple[Path, Record | None]:
    """The model in a run's folder, or `path` itself. One that was saved by other means has no record."""
    path = inside if (inside := latest(path / MODEL)).is_dir() else latest(path)
    if (file := described_in(path) / RECORD).is_file():
        return path, Record.parse(file.read_bytes(), file)
    if (inner := stored_record(path)) is not None:
        return path, Record.parse(json.dumps(inner), path)
    if path.is_dir() and not any((path / name).is_file() for name in ("model_index.json", FILE_NAME)):
        raise RunError(f"{path} holds neither a run nor a saved model; name a checkpoint inside it, if it has one")
    return path, None


def fill(model: Model, network: nn.Module, folder: Path, fresh: Sequence[str] = ()) -> None:
    """Give `network` the weights in `folder`, but for those that a `fresh` pattern names."""
    stored, wanted = (
        {name: tensor for name, tensor in side.items() if not any(fnmatch(name, pattern) for pattern in fresh)}
        for side in (current_weights(model.read(folder)), network.state_dict())
    )
    if spoiled := [name for name, tensor in stored.items() if not tensor.isfinite().all()]:
        raise RunError(f"{folder}: {spoiled[0]} holds NaN or infinity")
    for name in sorted(stored.keys() | wanted.keys()):
        shapes = [tuple(side[name].shape) if name in side else "absent" for side in (stored, wanted)]
        if shapes[0] != shapes[1] and not ("absent" in shapes and name.split(".")[0] in model.training_only):
            raise RunError(f"{folder} does not fit the recipe: {name} is {shapes[0]} there, and {shapes[1]} here")
    network.load_state_dict(stored, strict=False)
