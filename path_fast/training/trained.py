"""A stored model, with the task and the data that it is measured on."""

import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .._shipped import located
from ..engine import Thinker
from ..engine.devices import default_dtype
from ..evaluation import CHECKED, evaluate, grouped, over_tries, profiles, reported
from ..reference.weight_files import read_json
from ..sampling.folder import read_index
from ..tasks import Data, DataError
from ..tasks.familiar import Familiar
from ..tasks.protocol import Split
from .checkpoint import CHECKPOINT, Checkpoint
from .export import CARD, RECORD, describe, fill, has_own_readme, locate
from .migration import current_recipe
from .models import Effort
from .recipe import Recipe, RecipeError, kinds_in, load_recipe, overridden
from .record import RunError


class Trained:
    """A pipeline that `path-fast train` did not make is taken to be one for Sudoku-Extreme."""

    def __init__(
        self,
        folder: Path,
        overrides: Sequence[str] = (),
        data_folder: Path | None = None,
        trusted: Collection[str] = (),
    ) -> None:
        """`trusted` lists the classes of the user's own that it may import, besides those that `overrides` name."""
        self.folder, self.record = locate(folder := located(folder))
        if stray := [text for text in overrides if not text.strip().startswith(("task.", "effort."))]:
            raise RecipeError(f"only the task and the effort of a trained model can change, not {stray[0]!r}")
        table = current_recipe(self.record.recipe) if self.record else self._assumed_recipe()
        effort, asked = table["effort"] | self._saved_effort(), overridden({"effort": {}}, overrides)["effort"]
        leaves_search = (
            asked.get("schedule", "search") != "search" or asked.get("breadth", 1) != 1 or asked.get("trace")
        )
        if effort.get("schedule") == "search" and leaves_search:  # its budget would make a very long think
            effort |= {"schedule": None, "n_sup": None, "steps": None, "stop_after": None}
        table = overridden(table | {"effort": effort}, overrides)
        self._asked_task = table["task"]
        self.recipe = Recipe.of(table, {*trusted, *kinds_in(overridden({}, overrides))})
        if data_folder is None and (folder / CHECKPOINT).is_file():
            self.data = Checkpoint.load(folder, tensors=False).data
        else:
            self.data = Data(data_folder, synthetic=bool(self.record and self.record.synthetic and not data_folder))

    def network(self, device: torch.device, backend: str = "auto", precision: str | None = None) -> nn.Module:
        model, task = self.recipe.model, self.recipe.task
        if (network := model.load(task, self.folder)) is None:
            fill(model, network := model.build(task), self.folder)
        for thinker in (module for module in network.modules() if isinstance(module, Thinker)):
            thinker.backend, thinker.precision = backend, precision
        return network.to(device).eval()

    def familiar(self) -> Familiar | None:
        """As it was stored, or else from the task's examples, if they are at hand."""
        stored = Familiar.load(self.folder)
        if stored is not None and self.record and self.record.recipe["task"] == self._asked_task:
            return stored
        try:
            return Familiar.of(self.recipe.task, self.data)
        except DataError:
            return None

    def evaluate(
        self,
        device: torch.device,
        dtype: torch.dtype | None,
        backend: str,
        split: Split,
        limit: int | None,
        batch: int,
        seed: int,
        tries: int = 1,
        precision: str | None = None,
    ) -> dict[str, Any]:
        """Further `tries` take the next seeds, and add marks of their own to those of the first."""
        recipe, network = self.recipe, self.network(device, backend, precision)
        answer = recipe.model.answerer(network, recipe.effort, dtype := dtype or default_dtype(device, network))
        exam = recipe.model.with_own_marks(recipe.task.exam(self.data, split), recipe.task, network)
        began = time.perf_counter()
        attempts = [
            evaluate(exam, answer, limit or exam.size, batch, seed + later, quiet=False) for later in range(tries)
        ]
        for marks in attempts:
            checked = marks.pop(CHECKED, marks["puzzle_accuracy"])
            marks |= {CHECKED: checked} if recipe.effort.check else {}
        marks = attempts[0] | (over_tries(exam, attempts) if tries > 1 else {})
        groups = grouped(exam, marks).items()
        return {
            "split": exam.name,
            "split_size": exam.size,
            **reported(marks),
            "groups": {by: {group: reported(part) for group, part in parts.items()} for by, parts in groups},
            "profiles": profiles(marks),
            "effort": recipe.effort.model_dump(),
            "seed": seed,
            "tries": tries,
            "device": device.type,
            "dtype": str(dtype).removeprefix("torch."),
            "seconds": round(time.perf_counter() - began, 1),
        }

    def check_card(self, overwrite: bool) -> None:
        if self.record is None:
            raise ValueError("--card needs a model that `path-fast train` made")
        if has_own_readme(self.folder) and not overwrite:
            raise ValueError(f"{self.folder / CARD} has been edited, and --card would replace it; add --overwrite")

    def add_to_card(self, result: dict[str, Any], overwrite: bool = False) -> None:
        """An earlier result stays unless this one repeats it, or with `overwrite` has its split and effort."""
        self.check_card(overwrite)
        assert self.record is not None

        def identity(each: dict[str, Any]) -> list[object]:
            rest = () if overwrite else ("evaluated", "seed", "tries", "device", "dtype", "metrics")
            return [each["split"], Effort(**each["effort"]), *map(each.get, rest)]

        self.record.results = [*(old for old in self.record.results if identity(old) != identity(result)), result]
        describe(self.record, self.folder)

    def _saved_effort(self) -> dict[str, Any]:
        """What a pipeline holds itself comes before the recipe, since it may have been saved again."""
        if not (self.folder / "model_index.json").is_file():
            return {}
        index = read_index(self.folder)
        saved = {"sampler": "ddpm" if "DDPMScheduler" in str(index.get("scheduler")) else "ddim"}
        saved |= {"guidance": index["guidance_scale"]} if "guidance_scale" in index else {}
        return saved

    def _assumed_recipe(self) -> dict[str, Any]:
        config = read_json(self.folder / "steering" / "config.json")
        if (config.get("image_size"), config.get("image_channels")) != (144, 1):
            raise RunError(f"{self.folder} has no {RECORD} to tell its task, and its pictures are not Sudoku's")
        return load_recipe("sudoku-extreme").table() | {"effort": {}}
