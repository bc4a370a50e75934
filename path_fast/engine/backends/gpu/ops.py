"""The fused passes as `torch.library` operators, which `torch.compile` takes whole. Importable without Triton.

Tiles are chosen, and kernels checked on their first use, inside an operator: that is, when it runs and never while it
is traced. An operator keeps no tensor, and waits for the GPU only in that check, so any graph can hold it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...core import Core, draw_seed
from .layout import dense

_CORE = "Tensor[] weights, Tensor? cos, Tensor? sin, float eps, float step_size, float noise_scale"
_KERNELS = "str backend, str? attention"


def _split(arguments: Sequence[Any]) -> tuple[Core, Sequence[Any]]:
    """A schema has no named tuples, so a `Core` travels as its fields, and the choice of kernels follows them."""
    return Core(*arguments[: len(Core._fields)]), arguments[len(Core._fields) :]


def update(core: Core, state: Tensor, injection: Tensor, backend: str, attention: str | None) -> Tensor:
    """`network(state, injection, rope)`, with a gradient if one is wanted."""
    x, weights = state + injection, [weight.to(state.dtype) for weight in core.weights]
    taped = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *weights))
    damped_towards, core = state if core.step_size != 1 else None, core._replace(weights=weights)
    return _network(x, damped_towards, draw_seed(x, core), taped, *core, backend, attention)[0]


@torch.library.custom_op(
    "path_fast::rounds",
    mutates_args=(),
    schema=f"(Tensor c, Tensor y, Tensor z, Tensor? seed, int rounds, int l_cycles, Tensor[] h_weights, {_CORE}, "
    f"{_KERNELS}, str? fp8) -> (Tensor, Tensor)",
)
def rounds(
    c: Tensor, y: Tensor, z: Tensor, seed: Tensor | None, count: int, l_cycles: int, h_weights: list[Tensor], *rest: Any
) -> tuple[Tensor, Tensor]:
    """Rounds without a gradient. `rest` is a `Core`, the backend, the attention and the FP8 mode."""
    from .recursion import recurse
    from .thinker_check import checked_plan

    core, kernels = _split(rest)
    y, z = (tensor.clone(memory_format=torch.contiguous_format) for tensor in (y, z))
    with torch.cuda.device_of(c), torch.autocast(c.device.type, enabled=False):
        recurse(core, checked_plan(core, c, *kernels), dense(c), y, z, count, l_cycles, h_weights, seed)
    return y, z


@rounds.register_fake
def _(c: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return c.new_empty(c.shape), c.new_empty(c.shape)


@torch.library.custom_op(
    "path_fast::network",
    mutates_args=(),
    schema=f"(Tensor x, Tensor? state, Tensor? seed, bool taped, {_CORE}, {_KERNELS}) -> Tensor[]",
)
def _network(x: Tensor, state: Tensor | None, seed: Tensor | None, taped: bool, *rest: Any) -> list[Tensor]:
    """One call of the network on x = state + injection. Behind its result comes the tape, if one was asked for."""
    from .gradients import forward
    from .thinker_check import checked_plan

    core, (backend, attention) = _split(rest)
    with torch.cuda.device_of(x), torch.autocast(x.device.type, enabled=False):
        plan = checked_plan(core, x, backend, attention, backward=taped)
        return forward(core, plan, dense(x), None if state is None else dense(state), seed, taped)


@_network.register_fake
def _(x: Tensor, state: Any, seed: Any, taped: bool, weights: list[Tensor], cos: Any, *_: Any) -> list[Tensor]:
    (batch, tokens, width), out = x.shape, [x.new_empty(x.shape)]

    def empty(cols: int, dtype: torch.dtype = x.dtype) -> Tensor:
        return x.new_empty(batch * tokens, cols, dtype=dtype)

    for first in range(0, len(weights) if taped else 0, 4):
        if cos is None:
            out += [x.new_empty(batch, width, dtype=torch.float32), empty(0), empty(width), empty(0, torch.float32)]
        else:
            heads = len(weights[first]) // 3
            out += [empty(3 * heads), empty(heads), empty(width), empty(1, torch.float32)]
        out += [empty(weights[first + 3].shape[1]), empty(width), empty(1, torch.float32)]
    return out


@torch.library.custom_op(
    "path_fast::network_backward",
    mutates_args=(),
    schema=f"(Tensor grad, Tensor x, Tensor[] tape, {_CORE}, {_KERNELS}) -> Tensor[]",
)
def _network_backward(grad: Tensor, x: Tensor, tape: list[Tensor], *rest: Any) -> list[Tensor]:
    """From the gradient of the last block's output to those of x and of each weight."""
    from .gradients import backward
    from .plan import plan_for

    core, (backend, attention) = _split(rest)
    with torch.cuda.device_of(x), torch.autocast(x.device.type, enabled=False):
        return backward(core, plan_for(core, x, backend, attention), dense(x), tape, dense(grad))


@_network_backward.register_fake
def _(grad: Tensor, x: Tensor, tape: list[Tensor], weights: list[Tensor], *_: Any) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in (x, *weights)]


def _keep(ctx: Any, inputs: Sequence[Any], output: list[Tensor]) -> None:
    x, _state, _seed, _taped, *rest = inputs
    (core, ctx.kernels), tape = _split(rest), output[1:]
    ctx.core, ctx.weight_count = core._replace(weights=[], cos=None, sin=None), len(core.weights)
    ctx.save_for_backward(x, core.cos, core.sin, *core.weights, *tape)
    ctx.mark_non_differentiable(*tape)
    ctx.set_materialize_grads(False)  # or autograd would fill a gradient with zeros for each tensor of the tape


def _differentiate(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
    x, cos, sin, *saved = ctx.saved_tensors
    core, tape = ctx.core._replace(weights=saved[: ctx.weight_count], cos=cos, sin=sin), saved[ctx.weight_count :]
    grad, state_grad = grads[0], None
    if core.step_size != 1:
        grad, state_grad = core.step_size * grad, (1 - core.step_size) * grad
    x_grad, *weight_grads = _network_backward(grad, x, tape, *core, *ctx.kernels)
    return x_grad, state_grad, None, None, weight_grads, *[None] * (len(core) - 1 + len(ctx.kernels))


_network.register_autograd(_differentiate, setup_context=_keep)
