"""A new run fits its recipe to its data: the size of the pictures, their grid, and the symbols in them."""

import functools
from collections.abc import Callable, Collection
from typing import NamedTuple

import torch

from ..models._unet import layout_of
from ..models.grid_thinker import GridThinker
from ..tasks import Data, Dice, Examples
from .recipe import Recipe, RecipeError, fields_of, load_recipe, with_fields
from .survey import NoSymbolsError, Survey


class Material(NamedTuple):
    """What a run learns from."""

    examples: Callable[[Dice], Examples]
    survey: Callable[[], Survey]

    @classmethod
    def of(cls, recipe: Recipe, data: Data, device: torch.device) -> "Material":
        examples = recipe.task.examples(data, device)

        @functools.cache
        def survey() -> Survey:
            layout, symbols = layout_of(recipe.task), recipe.model.declared_symbols
            return Survey.of(examples, layout, device, symbols, recipe.survey_pairs)

        return cls(examples, survey)


def fitted(
    recipe: Recipe, data: Data, device: torch.device, stated: Collection[str], say: Callable[[str], None]
) -> tuple[Recipe, Material]:
    """If the pictures are no grid of symbols, the recipe's fallback takes its place, with the `stated` fields."""
    found = recipe.task.found_in(data)
    shown = with_fields(recipe, {f"task.{name}": value for name, value in found.items()})
    try:
        if getattr(shown.task, "grid", None) == 0:
            raise NoSymbolsError("they show no rows and columns of like cells")
        material = Material.of(shown, data, device)
        return sized(shown, material), material
    except NoSymbolsError as error:
        cause = f"the pictures are no grid of symbols: {error}"
        if recipe.fallback is None:
            raise RecipeError(f"{cause}. If they are, give task.grid or model.symbols") from None
        say(f"{cause}. So it learns by patches. If they are such a grid, give task.grid or model.symbols")
    other = _fallback(recipe, load_recipe(recipe.fallback, smoke=data.synthetic), stated, shown)
    return other, Material.of(other, data, device)


def sized(recipe: Recipe, material: Material) -> Recipe:
    if not isinstance(recipe.model, GridThinker):
        return recipe
    found = recipe.model.found_by(material.survey(), recipe.task)
    return with_fields(recipe, {f"model.{name}": value for name, value in found.items()})


def _fallback(recipe: Recipe, other: Recipe, stated: Collection[str], shown: Recipe) -> Recipe:
    """It keeps the task, at the fallback's size where that was left open, and all else that the user has set."""
    own, theirs, task = fields_of(recipe.table()), fields_of(other.table()), recipe.table()["task"]
    task |= {name: theirs[f"task.{name}"] for name in ("pixels", "grid") if task.get(name) == 0}
    task |= {"channels": shown.table()["task"]["channels"]} if task.get("channels") == 0 else {}
    kept = {name: own[name] for name in (*stated, "name", "seed", "minutes") if name in own and name in theirs}
    return with_fields(
        Recipe.of(other.table() | {"task": task}), {n: v for n, v in kept.items() if not n.startswith("task.")}
    )
