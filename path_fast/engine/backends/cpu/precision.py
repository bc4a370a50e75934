"""Which number format a network runs in, and which of its products int8 has to leave in fp32.

int8 gives a row one scale, so one large number in a weight, or in the activations that it makes, leaves little of the
others. No rule on the weights alone finds every such case. So new weights are tried on fixed noise, beside fp32.
"""

import math
import warnings

import torch
from torch import Tensor

from ....kernels.cpu import thinker
from ....kernels.cpu.library import Library
from ....kernels.cpu.thinker import Network
from ...errors import SlowPathWarning
from ...self_check import noise, relative_error

ALLOWED_ERROR = 0.04  # of a network's result, for each block; they add in squares
_TOKENS = 28
_NAMES = ("qkv_proj", "o_proj", "gate_up_proj", "down_proj")


def precision_for(kernels: Library, asked: str | None, dtype: torch.dtype) -> str:
    """Unless one is asked for, compute follows the input's dtype as far as the processor does."""
    return asked or ("bf16" if dtype == torch.bfloat16 and kernels.instruction_set.has_bf16 else "fp32")


def packed_for(kernels: Library, network: Network, like: Tensor, precision: str) -> Network:
    """Without a gradient. It depends on the weights alone, and not on the values of `like`."""

    def make() -> Network:
        return _in_int8(kernels, network, like) if precision == "int8" else network.packed(kernels, like, precision)

    return network.cached(kernels, like, precision, make)


def _in_int8(kernels: Library, network: Network, like: Tensor) -> Network:
    tokens, count = like.shape[1] if network.cos is None else _TOKENS, len(network.weights)
    x = noise(1, tokens, like.shape[2], like=like.new_empty(0, dtype=torch.float32))
    if network.cos is not None:
        angles = noise(tokens, network.cos.shape[1], like=x)
        network = network._replace(cos=angles.cos(), sin=angles.sin())
    wide = network.packed(kernels, x, "fp32")
    x = x.flip(1) + thinker.apply(kernels, wide, x)  # a state has the network's own outliers
    exact, allowed = thinker.apply(kernels, wide, x), ALLOWED_ERROR * math.sqrt(count / len(_NAMES))
    del wide

    def tried(in_fp32: list[bool]) -> tuple[Network, float]:
        packed = network.packed(kernels, x, "int8", in_fp32)
        return packed, relative_error(thinker.apply(kernels, packed, x), exact)

    packed, error = tried(in_fp32 := [False] * count)
    if error <= allowed or not exact.isfinite().all():
        return packed
    # MLP-T's two weights share a format, which the first decides.
    alone = [tried([other != own for other in range(count)])[1] for own in range(count)]
    for worst in torch.tensor(alone).argsort(descending=True).tolist():
        in_fp32[worst] = True
        packed, error = tried(in_fp32)
        if error <= allowed:
            break
    names = _NAMES if network.cos is not None else ("mlp_t", "mlp_t", *_NAMES[2:])
    widened = ", ".join(f"{names[i % 4]} of block {i // 4}" for i in range(count) if in_fp32[i])
    message = f"int8 is too coarse for these weights, so path_fast keeps in fp32: {widened}"
    warnings.warn(message, SlowPathWarning, stacklevel=2)
    return packed
