"""The part of a recipe that a trained model still needs, and how overrides change a recipe."""

import functools
import tomllib
from collections.abc import Collection, Sequence
from typing import Any, Self

from pydantic import SerializeAsAny, ValidationError, model_validator

from ..models import Effort, Model
from ..settings import Settings
from ..tasks import Task

Table = dict[str, Any]
_SHAPE = ("pixels", "grid")


class RecipeError(ValueError):
    """A recipe that cannot be read or run. The message names the field."""


class ModelRecipe(Settings):
    name: str
    about: str = ""
    task: SerializeAsAny[Task]
    model: SerializeAsAny[Model]
    effort: Effort = Effort()

    @model_validator(mode="after")
    def _check_effort(self) -> Self:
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


def overridden(table: Table, overrides: Sequence[str]) -> Table:
    return functools.reduce(revised, map(parse_override, overrides), table)


def revised(recipe: Table, changes: Table) -> Table:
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
    return merged(recipe, changes)


def _task_class(kind: object) -> type[Settings]:
    """The kind is the user's own word here, or a built-in one, and never a stored "module:Class"."""
    try:
        return Task._member(str(kind), trusted=None)
    except ValueError as error:
        raise RecipeError(f"task: {error}") from None


def _changes_kind(old: object, new: object) -> bool:
    kinds = [table.get("kind") if isinstance(table, dict) else None for table in (old, new)]
    return None not in kinds and kinds[0] != kinds[1]


def merged(base: Table, changes: Table) -> Table:
    """Tables merge key by key, except that one of another `kind` starts afresh."""
    if _changes_kind(base, changes):
        return changes
    both = (key for key in changes if isinstance(base.get(key), dict) and isinstance(changes[key], dict))
    return base | changes | {key: merged(base[key], changes[key]) for key in both}


def parse_override(override: str) -> Table:
    field, equals, text = (part.strip() for part in override.partition("="))
    if not (field and equals):
        raise RecipeError(f"an override is FIELD=VALUE, such as stages.thinker.batch=64; got {override!r}")
    try:
        value = None if text == "none" else tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text  # a shell has taken the quotes off a string
    return nested(field, value)


def nested(field: str, value: object) -> Table:
    *outer, last = field.split(".")
    table: Table = {last: value}
    for key in reversed(outer):
        table = {key: table}
    return table
