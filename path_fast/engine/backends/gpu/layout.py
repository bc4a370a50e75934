"""A network's weights and RoPE tables as the GPU's kernels read them. Importable without Triton.

Everything here is plain PyTorch that is run anew for each call, so no copy can go stale and autograd undoes it.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ....reference.blocks import Rope
from ... import core as plain
from ...core import Core
from ..interface import Sizes

MAX_MIXED_TOKENS = 128


def why_unsupported(width: int, head_dim: int, mlp_t_tokens: int | None) -> str | None:
    """Why the kernels cannot take a network of this shape."""
    if width > 2048 or width % 8:
        return f"the kernels take widths that are multiples of 8, up to 2048, not {width}"
    if mlp_t_tokens is None:
        return f"the kernels take heads of up to 128 channels, not {head_dim}" if head_dim > 128 else None
    if mlp_t_tokens > MAX_MIXED_TOKENS:
        return f"the MLP-T kernel takes up to {MAX_MIXED_TOKENS} tokens, not {mlp_t_tokens}"
    return None


def network_name(sizes: Sizes, dtype: torch.dtype) -> str:
    """All that a winner's plan depends on, besides the batch and the tokens."""
    mixer = "MLP-T" if sizes.mlp_t_tokens else f"heads of {padded_head(sizes.head_dim)}"
    return f"width {sizes.width}, {mixer}, inner {-(-sizes.inner // 32) * 32}, {number_format(dtype)}"


def number_format(dtype: torch.dtype) -> str:
    is_tf32 = dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return "tf32" if is_tf32 else str(dtype).removeprefix("torch.")


def core_of(network: Any, rope: Rope | None) -> Core:
    return padded(plain.core_of(network, rope))


def padded(core: Core) -> Core:
    """Attention with heads of 16, 32, 64 or 128 channels needs no copy."""
    weights = []
    for first in range(0, len(core.weights), 4):
        into, out, gate_up, down = core.weights[first : first + 4]
        if core.cos is None:
            into, out = _padded_units(into, out)
            weights += [F.pad(weight, (0, -weight.shape[1] % 16)) for weight in (into, out.T)]
        else:
            heads = len(out) // (2 * core.cos.shape[1])
            weights += [_padded_heads(into, 3 * heads), _padded_heads(out.T, heads).T]
        weights += _padded_units(gate_up, down)
    cos, sin = (None, None) if core.cos is None or core.sin is None else _padded_tables(core.cos, core.sin)
    return Core(weights, cos, sin, core.eps, core.step_size, core.noise_scale)


def _padded_tables(cos: Tensor, sin: Tensor) -> Rope:
    half, wide = cos.shape[1], padded_head(2 * cos.shape[1]) // 2
    if half == wide:
        return cos.contiguous(), sin.contiguous()
    # The kernels scale the scores for the padded head. Queries and keys each make up for half of that as they turn.
    gain = (wide / half) ** 0.25
    return F.pad(gain * cos, (0, wide - half)), F.pad(gain * sin, (0, wide - half))


def dense(tensor: Tensor) -> Tensor:
    """Contiguous, and aligned as TMA needs it, which a view may not be."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


def padded_head(head_dim: int) -> int:
    return next(size for size in (16, 32, 64, 128) if size >= head_dim)


def _padded_units(gate_up: Tensor, down: Tensor) -> tuple[Tensor, Tensor]:
    """MLP-T reads 32 hidden units at a time, and TMA wants aligned rows. TRM's own sizes need no padding."""
    if missing := -down.shape[1] % 32:
        return F.pad(gate_up.unflatten(0, (2, -1)), (0, 0, 0, missing)).flatten(0, 1), F.pad(down, (0, missing))
    return gate_up, down


def _padded_heads(weight: Tensor, heads: int) -> Tensor:
    """Zero rows go behind each half of a head, so that the channels which turn together stay half a head apart."""
    head_dim = len(weight) // heads
    missing = padded_head(head_dim) - head_dim
    return F.pad(weight.unflatten(0, (2 * heads, -1)), (0, 0, 0, missing // 2)).flatten(0, 1) if missing else weight
