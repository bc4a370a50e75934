"""A recipe says what is trained on what, in which stages."""

import functools
import itertools
import json
import math
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    model_validator,
)

from ..settings import Settings
from ..store.recipe import ModelRecipe, RecipeError, Table, merged, nested, overridden, parse_override, revised
from .objectives import Objective
from .objectives._recursion import Recursive
from .optimizers import Decay, OptimizerSettings

BUILT_IN = Path(__file__).with_name("recipes")


class Stage(Settings):
    objective: SerializeAsAny[Objective]
    optimizers: Annotated[dict[str, OptimizerSettings], Field(min_length=1)]  # what they do not name is frozen
    steps: NonNegativeInt  # 0 skips the stage
    batch: PositiveInt  # over all processes
    accumulate: PositiveInt = 1  # the batch passes through the model in this many parts
    ema: Decay = 0  # the stage hands on the moving average of its weights
    # Steps between two exams on fresh puzzles of the training split. None is four a stage, if it has episodes.
    watch_every: NonNegativeInt | None = None
    haste: Annotated[float, Field(ge=1)] = 1  # after an exam without a fault, the rest goes so many times as fast

    @property
    def validation_interval(self) -> int:
        usual = math.ceil(self.steps / 4) if isinstance(self.objective, Recursive) else 0
        return usual if self.watch_every is None else self.watch_every


class Recipe(ModelRecipe):
    stages: dict[str, Stage]
    sized_for: Literal["cpu", "gpu"] = "cpu"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    minutes: PositiveFloat | None = None  # a budget for the whole run. Stages are shortened in proportion to fit it.
    checkpoint_minutes: PositiveFloat = 5
    log_every: PositiveInt = 50
    watch_puzzles: PositiveInt = 256
    survey_pairs: PositiveInt = 20_000  # the most that a survey for symbols takes
    fallback: str | None = None  # the recipe for pictures that are no grid of symbols, or for ARC's JSON files
    batch_tokens: PositiveInt | None = None  # longer rows of symbols get a smaller batch, and attention for MLP-T
    start_from: str | None = None  # the default of --from
    fresh: tuple[str, ...] = ()  # patterns of the weights that are not taken from there, such as "painter.*"
    compile: bool = True  # on a GPU, torch.compile the networks around the Thinker

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        if not any(stage.steps for stage in self.stages.values()):
            raise ValueError("no stage has any steps")
        return self


def names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load_recipe(name: str, overrides: Sequence[str] = (), smoke: bool = False) -> Recipe:
    """A built-in recipe or a TOML or JSON file, with overrides such as "stages.thinker.batch=64"."""
    table = _read(name, Path(), ())
    smaller = table.pop("smoke", {})
    if smoke:
        stages = Recipe.of(table).stages.items()
        brief = {name: {"steps": min(stage.steps, 2), "batch": 2, "accumulate": 1} for name, stage in stages}
        table = merged(
            merged(table, {"stages": brief, "sized_for": "cpu", "watch_puzzles": 2, "survey_pairs": 8}), smaller
        )
    return Recipe.of(overridden(table, overrides))


def stated_fields(name: str, overrides: Sequence[str]) -> set[str]:
    """Those that the user's own files and overrides set, and that no release therefore changes."""
    own = _read(name, Path(), (), built_in=False)
    return {"name"}.union(*map(fields_of, (own, *map(parse_override, overrides))))


def fields_of(table: Table, prefix: str = "") -> Table:
    """Flat, with names such as "stages.thinker.batch"."""
    fields: Table = {}
    for key, value in table.items():
        fields |= fields_of(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return fields


def with_fields(recipe: Recipe, fields: Table) -> Recipe:
    """The other way. The kinds in a recipe have been imported already."""
    return Recipe.of(functools.reduce(merged, itertools.starmap(nested, fields.items()), recipe.table()))


def _read(name: str, beside: Path, children: tuple[Path, ...], built_in: bool = True) -> Table:
    if name in names() and not built_in:
        return {}
    path = (BUILT_IN / f"{name}.toml" if name in names() else beside / name).resolve()
    if not path.is_file():
        raise RecipeError(f"{name!r} is neither a file nor one of the recipes {', '.join(names())}")
    if path in children:
        raise RecipeError(f"{name} is its own base")
    try:
        text = path.read_text(encoding="utf-8-sig")
        table = dict(json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text))
    except (OSError, ValueError, TypeError) as error:
        raise RecipeError(f"{name}: {error}") from None
    base = _read(str(table.pop("base")), path.parent, (*children, path), built_in) if "base" in table else {}
    return revised(base, {"name": path.stem} | table)
