"""A model folder: the weights, as a rule in bf16, in files under 16 MiB, with the run's record and a card."""

import copy
from pathlib import Path

import torch
from torch import nn

from .._files import SCRATCH_PREFIX, latest, replacing, staging
from ..engine.devices import survives_bf16
from ..interop.trm import FILE_NAME
from ..reference.weight_files import unsharded
from ..tasks.familiar import Familiar
from .card import card
from .migration import current_weights
from .models import Effort, Model
from .record import Record, RunError

MODEL, RECORD, CARD = "model", "training.json", "README.md"


def export(model: Model, network: nn.Module, record: Record, folder: Path, familiar: Familiar | None = None) -> None:
    """The folder is the old model or the new at every moment. What a user has put there stays, a README included."""
    is_edited = has_own_readme(latest(folder))
    record = record.model_copy(update={"rounded": survives_bf16(network)})
    dtype = torch.bfloat16 if record.rounded else torch.float32

    def is_outdated(file: Path) -> bool:
        """A file of ours, or a shard of one, that a save in other shards has left."""
        return file.parts[0].startswith((SCRATCH_PREFIX, ".new-save")) or unsharded(file) in written

    with replacing(folder, is_outdated) as scratch:
        model.save(copy.deepcopy(network).to("cpu", dtype), Effort(**record.recipe["effort"]), scratch)
        if familiar is not None:
            familiar.save(scratch)
        describe(record, scratch, with_card=not is_edited)
        written = {unsharded(file.relative_to(scratch)) for file in scratch.rglob("*")}


def describe(record: Record, folder: Path, with_card: bool = True) -> None:
    with staging(folder, last=RECORD) as scratch:
        (scratch / RECORD).write_text(record.model_dump_json(indent=1) + "\n", encoding="utf-8")
        if with_card:
            (scratch / CARD).write_text(card(record), encoding="utf-8")


def has_own_readme(folder: Path) -> bool:
    """Whether it has a README that is not just what its record gives."""
    if not (folder / CARD).is_file():
        return False
    try:
        return (folder / CARD).read_text("utf-8") != card(Record.parse((folder / RECORD).read_bytes(), folder / RECORD))
    except (OSError, ValueError):
        return True


def locate(folder: Path) -> tuple[Path, Record | None]:
    """The model in a run's folder, or `folder` itself. A pipeline that was saved by other means has no record."""
    folder = inside if (inside := latest(folder / MODEL)).is_dir() else latest(folder)
    if (folder / RECORD).is_file():
        return folder, Record.parse((folder / RECORD).read_bytes(), folder / RECORD)
    if not (folder / "model_index.json").is_file():
        if folder.is_file() or (folder / FILE_NAME).is_file():
            raise RunError(f"{folder} does not tell its task, as a run does; `solve --model` tries it on Sudoku")
        raise RunError(f"{folder} holds neither a run nor a saved model")
    return folder, None


def fill(model: Model, network: nn.Module, folder: Path) -> None:
    """Give `network` the weights in `folder`."""
    stored, wanted = current_weights(model.read(folder)), network.state_dict()
    if spoiled := [name for name, tensor in stored.items() if not tensor.isfinite().all()]:
        raise RunError(f"{folder}: {spoiled[0]} holds NaN or infinity")
    for name in sorted(stored.keys() | wanted.keys()):
        shapes = [tuple(side[name].shape) if name in side else "absent" for side in (stored, wanted)]
        if shapes[0] != shapes[1] and not ("absent" in shapes and name.split(".")[0] in model.training_only):
            raise RunError(f"{folder} does not fit the recipe: {name} is {shapes[0]} there, and {shapes[1]} here")
    network.load_state_dict(stored, strict=False)
