"""The model that `--model` names: a pipeline or a symbolic `TRM`, from any of the ways to store one."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .._shipped import located
from ..engine.devices import default_dtype
from ..interop import TRM
from ..store.trained import checkpoint_at
from .options import RUN_ERRORS, refusing


def load(source: Path | str, settings: list[str] | None = None, ema: bool | None = None) -> Any:
    """On the CPU, in fp32. `source` may be the name of a shipped model."""
    with refusing(*RUN_ERRORS):
        return checkpoint_at(located(source), parsed(settings), ema)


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
    if not equals or name in ("file", "ema", "quiet"):
        raise ValueError(f"--set takes NAME=VALUE for a setting of the model, got {text!r}")
    try:
        return name, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        return name, value
