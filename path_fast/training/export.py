"""A model folder: the weights, as a rule in bf16, in files under 16 MiB, with the run's record and a card."""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .._companions import CARD, RECORD, Companions, checksum
from .._files import SCRATCH_PREFIX, latest, replacing, staging
from ..engine.devices import survives_bf16
from ..models import Effort, Model
from ..reference.weight_files import unsharded
from ..store.record import Record
from ..store.trained import Trained
from ..tasks.familiar import Familiar
from .card import card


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
    text = card(record)
    with staging(folder, last=RECORD) as scratch:
        described = record.model_copy(update={"card_checksum": checksum(text)})
        (scratch / RECORD).write_text(described.model_dump_json(indent=1) + "\n", encoding="utf-8")
        if with_card:
            (scratch / CARD).write_bytes(text.encode())


def has_own_readme(folder: Path) -> bool:
    """Whether it has a README that is not just what its record gave. Those of 0.1.0 have no checksum and no usage."""
    if not (stored := Companions.read(folder)).has_edited_card:
        return False
    try:
        return (folder / CARD).read_text("utf-8") != card(Record.model_validate(stored.record), with_usage=False)
    except ValueError:
        return True


def check_card(trained: Trained, overwrite: bool) -> None:
    if trained.record is None or not trained.folder.is_dir():
        raise ValueError("--card needs the folder of a model that `path-fast train` made")
    if has_own_readme(trained.folder) and not overwrite:
        raise ValueError(f"{trained.folder / CARD} has been edited, and --card would replace it; add --overwrite")


def add_to_card(trained: Trained, result: dict[str, Any], overwrite: bool = False) -> None:
    """An earlier result stays unless this one repeats it, or with `overwrite` has its split and effort."""
    check_card(trained, overwrite)
    assert trained.record is not None

    def identity(each: dict[str, Any]) -> list[object]:
        rest = () if overwrite else ("evaluated", "seed", "tries", "device", "dtype", "metrics")
        return [each["split"], Effort(**each["effort"]), *map(each.get, rest)]

    trained.record.results = [*(old for old in trained.record.results if identity(old) != identity(result)), result]
    describe(trained.record, trained.folder)
