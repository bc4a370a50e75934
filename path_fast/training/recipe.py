"""A recipe says what is trained on what, in which stages."""

import functools
import itertools
import json
import math
import tomllib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    ValidationError,
    model_validator,
)

from ..settings import Settings
from ..tasks import Task
from .models import Effort, Model
from .objectives import Objective
from .objectives._recursion import Recursive
from .optimizers import Decay, OptimizerSettings

BUILT_IN = Path(__file__).with_name("recipes")
Table = dict[str, Any]
_SHAPE = ("pixels", "grid")


class RecipeError(ValueError):
    """A recipe that cannot be read or run. The message names the field."""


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
    def watch_interval(self) -> int:
        usual = math.ceil(self.steps / 4) if isinstance(self.objective, Recursive) else 0
        return usual if self.watch_every is None else self.watch_every


class Recipe(Settings):
    name: str
    about: str = ""
    task: SerializeAsAny[Task]
    model: SerializeAsAny[Model]
    stages: dict[str, Stage]
    effort: Effort = Effort()
    sized_for: Literal["cpu", "gpu"] = "cpu"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    minutes: PositiveFloat | None = None  # a budget for the whole run. Stages are shortened in proportion to fit it.
    checkpoint_minutes: PositiveFloat = 5
    log_every: PositiveInt = 50
    watch_puzzles: PositiveInt = 256
    survey_pairs: PositiveInt = 20_000  # the most that a survey for symbols takes
    fallback: str | None = None  # the recipe for pictures in which a survey finds no grid of symbols
    compile: bool = True  # on a GPU, torch.compile the networks around the Thinker

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not any(stage.steps for stage in self.stages.values()):
            raise ValueError("no stage has any steps")
        asked = {"breadth": self.effort.breadth > 1, "trace": self.effort.trace, "reveal": self.effort.reveal}
        if lacking := [name for name, wanted in asked.items() if wanted and name not in self.model.offers]:
            raise ValueError(f"a model of kind {self.model.kind!r} has no effort.{lacking[0]}")
        if self.effort.check and not self.task.judged_by_rules:
            raise ValueError(f"effort.check needs a rule check, and the task {self.task.kind!r} compares with a label")
        return self

    @classmethod
    def of(cls, table: Table, trusted: Collection[str] | None = None) -> Self:
        """A stored table comes with the kinds "module:Class" that the user has named, and may import no others."""
        try:
            return cls.model_validate(table, context={"trusted": trusted})
        except ValidationError as error:
            first = error.errors()[0]
            cause = "no such field" if first["type"] == "extra_forbidden" else first["msg"]
            place = ".".join(map(str, first["loc"])) or "recipe"
            raise RecipeError(f"{place}: {cause.removeprefix('Value error, ')}") from None

    def table(self) -> Table:
        return self.model_dump(mode="json")


def kinds_in(table: object) -> set[str]:
    if not isinstance(table, dict):
        return set()
    return {str(table.get("kind", ""))}.union(*map(kinds_in, table.values()))


def names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load_recipe(name: str, overrides: Sequence[str] = (), smoke: bool = False) -> Recipe:
    """A built-in recipe or a TOML or JSON file, with overrides such as "stages.thinker.batch=64"."""
    table = _read(name, Path(), ())
    smaller = table.pop("smoke", {})
    if smoke:
        stages = Recipe.of(table).stages.items()
        brief = {name: {"steps": min(stage.steps, 2), "batch": 2, "accumulate": 1} for name, stage in stages}
        table = _merged(
            _merged(table, {"stages": brief, "sized_for": "cpu", "watch_puzzles": 2, "survey_pairs": 8}), smaller
        )
    return Recipe.of(overridden(table, overrides))


def stated_fields(name: str, overrides: Sequence[str]) -> set[str]:
    """Those that the user's own files and overrides set, and that no release therefore changes."""
    own = _read(name, Path(), (), built_in=False)
    return {"name"}.union(*map(fields_of, (own, *map(_parse_override, overrides))))


def fields_of(table: Table, prefix: str = "") -> Table:
    """Flat, with names such as "stages.thinker.batch"."""
    fields: Table = {}
    for key, value in table.items():
        fields |= fields_of(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return fields


def with_fields(recipe: Recipe, fields: Table) -> Recipe:
    """The other way. The kinds in a recipe have been imported already."""
    return Recipe.of(functools.reduce(_merged, itertools.starmap(_nested, fields.items()), recipe.table()))


def overridden(table: Table, overrides: Sequence[str]) -> Table:
    return functools.reduce(_revised, map(_parse_override, overrides), table)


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
    return _revised(base, {"name": path.stem} | table)


def _revised(recipe: Table, changes: Table) -> Table:
    """What a recipe says about itself, and how it shrinks its task, do not hold for a task of another kind.

    The size and grid of its pictures do, since the model was sized for them. A task that extends the old one, as by a
    judge, keeps all its fields.
    """
    if _changes_kind(recipe.get("task"), changes.get("task")):
        old, new = recipe["task"], _task_class(changes["task"]["kind"])
        if ":" not in old["kind"] and issubclass(new, _task_class(old["kind"])):
            kept = old
        else:  # with 0, only a folder of pictures finds its own
            kept = {field: old[field] for field in _SHAPE if old.get(field) and field in new.model_fields}
        changes = changes | {"task": kept | changes["task"]}
        recipe = {key: value for key, value in recipe.items() if key != "about"}
        if isinstance(smoke := recipe.get("smoke"), dict):
            recipe["smoke"] = {key: value for key, value in smoke.items() if key != "task"}
    return _merged(recipe, changes)


def _task_class(kind: object) -> type[Settings]:
    """The kind is the user's own word here, or a built-in one, and never a stored "module:Class"."""
    try:
        return Task._member(str(kind), trusted=None)
    except ValueError as error:
        raise RecipeError(f"task: {error}") from None


def _changes_kind(old: object, new: object) -> bool:
    kinds = [table.get("kind") if isinstance(table, dict) else None for table in (old, new)]
    return None not in kinds and kinds[0] != kinds[1]


def _merged(base: Table, changes: Table) -> Table:
    """Tables merge key by key, except that one of another `kind` starts afresh."""
    if _changes_kind(base, changes):
        return changes
    both = (key for key in changes if isinstance(base.get(key), dict) and isinstance(changes[key], dict))
    return base | changes | {key: _merged(base[key], changes[key]) for key in both}


def _parse_override(override: str) -> Table:
    field, equals, text = (part.strip() for part in override.partition("="))
    if not (field and equals):
        raise RecipeError(f"an override is FIELD=VALUE, such as stages.thinker.batch=64; got {override!r}")
    try:
        value = None if text == "none" else tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text  # a shell has taken the quotes off a string
    return _nested(field, value)


def _nested(field: str, value: object) -> Table:
    *outer, last = field.split(".")
    table: Table = {last: value}
    for key in reversed(outer):
        table = {key: table}
    return table
