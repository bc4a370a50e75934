"""The three ways to begin: afresh, from a checkpoint, or from an exported model."""

import json
import time
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

import torch

from .._names import located
from .._world import joined
from ..store.migration import current_recipe, current_step_state, current_weights, retired_stages
from ..store.recipe import kinds_in
from ..store.record import Invocation, Options, Position, Record, RunError
from ..store.told import UNKNOWN
from ..store.trained import CHECKPOINT, MODEL, Trained, fill, locate
from ..tasks import Data
from .checkpoint import Checkpoint, claimed
from .fitting import Material, fitted, for_its_files, sized
from .log import say
from .loop import Run
from .recipe import Recipe, Table, fields_of

# These may change when a run is resumed.
_FREE_FIELDS = (
    "about",
    "minutes",
    "checkpoint_minutes",
    "log_every",
    "watch_puzzles",
    "compile",
    "sized_for",
    "effort",
)


def train(
    recipe: Recipe,
    out: Path,
    data: Data,
    device: torch.device,
    *,
    resume: bool = False,
    start_from: Path | None = None,
    options: Options | None = None,
    command: str = "",
    stated: Collection[str] | None = None,
) -> Record:
    """A resumed run keeps its recipe, and is refused if that differs in a `stated` field, by default in any."""
    if resume and start_from:
        raise RunError("--resume and --from exclude each other")
    with joined(device) as world, ExitStack() as stack:
        if resume:
            Checkpoint.load(out, tensors=False)  # before a mistyped folder is created
        if world.leads:
            stack.enter_context(claimed(out, resume))
        checkpoint = Checkpoint.load(out) if resume else None
        if checkpoint:
            data = data if data.folder else checkpoint.data
            if (was_smoke := checkpoint.record.synthetic) != data.synthetic:
                raise RunError(f"{out} is {'a' if was_smoke else 'no'} smoke run, and --smoke must agree with that")
        recipe = for_its_files(recipe, data, stated or ())
        told = recipe.task.told_by(data) | recipe.model.asks_of(recipe.task)
        recipe = Recipe.of(recipe.table() | {"task": recipe.table()["task"] | told})
        began = time.perf_counter()
        if checkpoint:
            stated = None if stated is None else {*stated, *fields_of({"task": told})}
            recipe = _as_begun(recipe, checkpoint.record, stated, out)
            if checkpoint.record.complete and _is_exported(checkpoint.record, out, recipe):
                return checkpoint.record
            checkpoint, material = _migrated(checkpoint, out), Material.of(recipe, data, world.device)
            if sized(recipe, material) != recipe:
                raise RunError(f"{data} no longer shows the symbols that {out} has learned")
            asked = checkpoint.record.asked
        else:
            before = fields_of(recipe.table())
            recipe, material = fitted(recipe, data, world.device, stated or (), say if world.leads else lambda _: None)
            after = fields_of(recipe.table())
            asked = {field: before.get(field) for field in before | after if before.get(field) != after.get(field)}
        options = options or Options()
        record = Record(recipe=recipe.table(), asked=asked, synthetic=data.synthetic, options=options)
        start_from = None if checkpoint else start_from or (Path(recipe.start_from) if recipe.start_from else None)
        weights, earlier = locate(located(start_from)) if start_from else (None, checkpoint and checkpoint.record)
        if weights and earlier is None and not (weights / "model_index.json").is_file():
            raise RunError(f"{weights} holds neither a run nor a saved pipeline")
        if weights and earlier is None:
            record.inherited = [UNKNOWN]
        if earlier:
            record.invocations, record.inherited = earlier.invocations, sorted(earlier.told - record.told)
            if checkpoint or (not earlier.complete and list(earlier.recipe["stages"]) == list(recipe.stages)):
                record.position = _carried_over(earlier, recipe)
        record.invocations.append(Invocation.starting(command, data, world))

        torch.backends.cudnn.benchmark = True
        run = Run(recipe, record, data, material, world, options.backend, options.graphs, began)
        if checkpoint:
            run.network.load_state_dict(checkpoint.network)
        elif weights:
            fill(recipe.model, run.network, weights, recipe.fresh)
        run.dry_run()
        run.clock.check_budget()
        try:
            run.train(out, checkpoint.step if checkpoint else None)
        except OSError as error:
            advice = "; the last checkpoint is intact, and --resume goes on from it" * (out / CHECKPOINT).exists()
            raise RunError(f"cannot write into {out}: {error.strerror or error}{advice}") from error
        return record


def started_with(out: Path) -> tuple[Options, bool]:
    """The options of the run in `out`, and whether it is a smoke run."""
    record = Checkpoint.load(out, tensors=False).record
    if record.options is not None:
        return record.options, record.synthetic
    free = {field: value for field, value in fields_of(record.recipe).items() if field.split(".")[0] in _FREE_FIELDS}
    overrides = [
        f"{field}={'none' if value is None else json.dumps(value, ensure_ascii=False)}" for field, value in free.items()
    ]
    return Options(overrides=overrides), record.synthetic


def _as_begun(recipe: Recipe, stored: Record, stated: Collection[str] | None, out: Path) -> Recipe:
    """A later release may have other defaults and other built-in recipes, and the checkpoint fits its own."""
    given = recipe.table()
    begun = Recipe.of(current_recipe(stored.recipe), kinds_in(given)).table()
    _require_same(fields_of(begun) | stored.asked, fields_of(given), out, stated)
    return Recipe.of(begun | {field: given[field] for field in _FREE_FIELDS})


def _migrated(checkpoint: Checkpoint, out: Path) -> Checkpoint:
    """A stage whose objective has been replaced starts again."""
    record, step = checkpoint.record, current_step_state(checkpoint.step)
    retired, ahead = retired_stages(record.recipe), list(record.recipe["stages"])[record.position.stage :]
    if first := [name for name in ahead if retired.get(name) in ("clues", "clusters")]:
        cause = f"its first stage, {first[0]}, whose objective this release has replaced"
        raise RunError(f"{out} stopped in {cause}. Its model opens, but train anew in another --out")
    if ahead and ahead[0] in retired:
        record.position.step, record.position.covered, step = 0, 0, {}
    return checkpoint._replace(network=current_weights(checkpoint.network), step=step)


def _is_exported(record: Record, out: Path, recipe: Recipe) -> bool:
    """A kill may have come between the checkpoint and the export, or the export may have been damaged since."""
    try:
        exported = Trained(out / MODEL, trusted=kinds_in(recipe.table()))
        exported.network(torch.device("cpu"))
    except (ValueError, OSError):
        return False
    return exported.record is not None and exported.record.position == record.position


def _carried_over(earlier: Record, recipe: Recipe) -> Position:
    """The same share of the stage, which may now have another length."""
    position = earlier.position.model_copy()
    if position.covered:
        name = list(recipe.stages)[position.stage]
        position.covered *= recipe.stages[name].steps / earlier.recipe["stages"][name]["steps"]
    return position


def _require_same(old: Table, new: Table, out: Path, stated: Collection[str] | None) -> None:
    for field in sorted(old.keys() | new.keys() if stated is None else stated):
        is_left_open = new.get(field) is None and field.endswith((".banks", ".watch_every"))
        if old.get(field) != new.get(field) and field.split(".")[0] not in _FREE_FIELDS and not is_left_open:
            change = f"{field} was {old.get(field)!r}, and is now {new.get(field)!r}"
            raise RunError(f"{out} holds another run: {change}. To change a recipe, use --from and a new --out")
