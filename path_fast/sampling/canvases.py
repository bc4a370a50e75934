"""Which backend paints."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ..engine.backends import BACKENDS, Choice, Options, Request, choose
from ..engine.canvas import PARTS, Canvas
from ..engine.errors import SlowPathWarning
from .modules import SteeringModules


def plain_canvas(steering: SteeringModules, painter: Any, scheduler: Any, conditions: Mapping[str, Any]) -> Canvas:
    like = next((painter or steering).parameters())

    def placed(tensor: Tensor) -> Tensor:
        return tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)

    conditions = pytree.tree_map_only(Tensor, placed, conditions)
    hint = steering.make_hint(painter, scheduler, conditions.get("encoder_hidden_states"))
    return Canvas(steering.encoder, steering.adapter, painter, conditions, hint)


def choose_for(plain: Canvas, options: Options, device: torch.device) -> Choice:
    """It warns of every part that the backend leaves to plain PyTorch."""
    choice = choose(Request("paint", options, device, plain.dtype))
    obstacles = BACKENDS[choice.name].canvas_obstacles(plain)
    if choice.name != "reference" and (slow := [part for part, cause in obstacles.items() if cause]):
        message = f"path_fast is running plain PyTorch for {', '.join(slow)}; the pipeline's report() says why"
        warnings.warn(message, SlowPathWarning, stacklevel=3)
        if tuple(slow) == PARTS:
            return Choice("reference", str(obstacles["painter"]))
    return choice
