"""The model that `--model` names: a pipeline or a symbolic `TRM`, from any of the ways to store one."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
import typer
from torch import nn

from .._names import located
from .._shipped import ASSETS
from ..engine.devices import default_dtype
from ..interop import TRM
from ..interop.trm import FILE_NAME, stored_record
from ..store.trained import checkpoint_at
from ..tasks import Data, DataError
from .options import RUN_ERRORS, refusing

if TYPE_CHECKING:
    from ..solver import Solver

Result = TypeVar("Result")


def load(source: Path | str, settings: list[str] | None = None, ema: bool | None = None) -> Any:
    """On the CPU, in fp32. `source` may be the name of a shipped model."""
    with refusing(*RUN_ERRORS):
        return checkpoint_at(located(source), parsed(settings), ema)


def is_bare_checkpoint(path: Path, data: Path | None) -> bool:
    """One file that does not tell its task, or that is to be scored on a data set folder as upstream does it."""
    is_one_file = path.is_file() or ((path / FILE_NAME).is_file() and not any(path.glob("*.json")))
    return is_one_file and (stored_record(path) is None or (data is not None and any(data.glob("*/dataset.json"))))


def with_data_at_hand(solver: "Solver", work: Callable[[], Result]) -> Result:
    """Only a shipped model may fall back on generated puzzles: for any other, those might not be what it learned."""
    try:
        return work()
    except DataError as error:
        if solver.trained.data.folder is not None or solver.trained.folder.resolve().parent != ASSETS:
            raise
        typer.echo(f"{error}\nUntil then: generated puzzles, drawn with the shipped glyphs.", err=True)
        solver.trained.data = Data(synthetic=True)
        return work()


def parsed(settings: list[str] | None) -> dict[str, Any]:
    return dict(map(_setting, settings or ()))


def placed(model: Any, device: torch.device, dtype: torch.dtype | None, **how: Any) -> Any:
    """`how` holds attributes of the Thinker, such as its backend."""
    parts = [model] if isinstance(model, TRM) else [*filter(None, (model.steering, model.painter))]
    dtype = dtype or default_dtype(device, *parts)
    for part in parts:
        nn.Module.to(part, device, dtype)  # diffusers' own `to` warns of fp32 modules, of which there are none
    for name, value in how.items():
        setattr(model.thinker, name, value)
    return model


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or name in ("file", "ema", "quiet", "revision"):
        raise ValueError(f"--set takes NAME=VALUE for a setting of the model, got {text!r}")
    try:
        return name, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        return name, value
