"""A new run fits its recipe to its data: the size of the pictures, their grid, and the symbols in them."""

import functools
import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import torch

from ..models._unet import layout_of
from ..models.grid_thinker import GridThinker
from ..models.trm import Trm
from ..tasks import Data, Dice, Examples, SymbolTask
from ..tasks.symbols.arc import has_arc_files
from .recipe import Recipe, RecipeError, fields_of, load_recipe, with_fields
from .survey import NoSymbolsError, Survey

_FEWEST_ROWS, _LONGEST_FOR_MLP_T, _HEAD_SIZE = 4, 256, 32
_LOOKED_AT = 256  # pairs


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


def for_its_files(recipe: Recipe, data: Data, stated: Collection[str]) -> Recipe:
    """A recipe for a folder of upstream's builders also takes the JSON files that they are given."""
    folder = data.folder if recipe.task.kind == "dataset" and not data.synthetic else None
    if folder is None or (folder / "train" / "dataset.json").exists() or not has_arc_files(folder):
        return recipe
    if recipe.fallback is None:
        return Recipe.of(recipe.table() | {"task": {"kind": "arc"}})
    return _with_own_fields(load_recipe(recipe.fallback), recipe, stated)


def fitted(
    recipe: Recipe, data: Data, device: torch.device, stated: Collection[str], say: Callable[[str], None]
) -> tuple[Recipe, Material]:
    """If the pictures are no grid of symbols, the recipe's fallback takes its place, with the `stated` fields."""
    found = {f"task.{name}": value for name, value in recipe.task.found_in(data).items()}
    shown = with_fields(
        recipe, found | {name: size for name, size in _for_long_rows(recipe).items() if name not in stated}
    )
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
    material = Material.of(other, data, device)
    if getattr(other.model, "paints_changes", False) and not _are_drawn_on(material, device):
        say("the solutions are not drawn onto their puzzles, so it paints them whole")
        whole = ("model.paints_changes", "model.puzzle_pixels")
        other = with_fields(other, {name: False for name in whole if name not in stated})
    return other, material


def _are_drawn_on(material: Material, device: torch.device) -> bool:
    """Whether a solution is nearer to its puzzle than to the mean solution, as a mask or a negative is not."""
    pairs = material.examples(Dice(_LOOKED_AT, device, generator=torch.Generator(device).manual_seed(0)))
    return bool((pairs.solutions - pairs.puzzles).square().mean() <= pairs.solutions.var(0).mean())


def sized(recipe: Recipe, material: Material) -> Recipe:
    if not isinstance(recipe.model, GridThinker):
        return recipe
    found = recipe.model.found_by(material.survey(), recipe.task)
    return with_fields(recipe, {f"model.{name}": value for name, value in found.items()})


def _for_long_rows(recipe: Recipe) -> dict[str, object]:
    """MLP-T's weights grow with the square of a row's length, and its work is then nearly all of a step."""
    if not (recipe.batch_tokens and isinstance(recipe.task, SymbolTask) and isinstance(recipe.model, Trm)):
        return {}
    rows = max(_FEWEST_ROWS, 2 ** int(math.log2(recipe.batch_tokens / recipe.task.tokens)))
    smaller: dict[str, object] = {
        f"stages.{name}.batch": rows for name, each in recipe.stages.items() if each.batch > rows
    }
    attends = {"model.mlp_t": False, "model.num_heads": max(1, recipe.model.hidden_size // _HEAD_SIZE)}
    return smaller | (attends if recipe.task.tokens > _LONGEST_FOR_MLP_T and not recipe.model.tied else {})


def _fallback(recipe: Recipe, other: Recipe, stated: Collection[str], shown: Recipe) -> Recipe:
    """It keeps the task, at the fallback's size where that was left open."""
    theirs, task = fields_of(other.table()), recipe.table()["task"]
    if task.get("pixels") == 0:
        task["pixels"] = theirs["task.pixels"]
    if task.get("grid") == 0:  # a token's patch keeps its size
        task["grid"] = task["pixels"] * theirs["task.grid"] // theirs["task.pixels"]
    task |= {"channels": shown.table()["task"]["channels"]} if task.get("channels") == 0 else {}
    return _with_own_fields(Recipe.of(other.table() | {"task": task}), recipe, stated)


def _with_own_fields(other: Recipe, recipe: Recipe, stated: Collection[str]) -> Recipe:
    """All that the user has set, but for the task."""
    own, theirs = fields_of(recipe.table()), fields_of(other.table())
    kept = (name for name in (*stated, "name", "seed", "minutes") if name in own and name in theirs)
    return with_fields(other, {name: own[name] for name in kept if not name.startswith("task.")})
