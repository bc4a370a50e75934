"""Which backend paints."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ..engine.backends import BACKENDS, Choice, Options, Request, choose
from ..engine.denoiser import PARTS, Denoiser
from ..engine.errors import SlowPathWarning
from .modules import SteeringModules


def plain_denoiser(steering: SteeringModules, painter: Any, scheduler: Any, conditions: Mapping[str, Any]) -> Denoiser:
    like = next((painter or steering).parameters())

    def placed(tensor: Tensor) -> Tensor:
        return tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)

    conditions = pytree.tree_map_only(Tensor, placed, conditions)
    hint = steering.make_hint(painter, scheduler, conditions.get("encoder_hidden_states"))
    return Denoiser(steering.encoder, steering.adapter, painter, conditions, hint)


def choose_for(plain: Denoiser, options: Options, device: torch.device) -> Choice:
    """It warns of every part that the backend leaves to plain PyTorch."""
    choice = choose(Request("paint", options, device, plain.dtype))
    causes = BACKENDS[choice.name].unfused_parts(plain)
    if choice.name != "reference" and (slow := [part for part, cause in causes.items() if cause]):
        message = f"path_fast is running plain PyTorch for {', '.join(slow)}; the pipeline's report() says why"
        warnings.warn(message, SlowPathWarning, stacklevel=3)
        if tuple(slow) == PARTS:
            return Choice("reference", str(causes["painter"]))
    return choice
