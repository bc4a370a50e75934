"""The network that the Thinker calls again and again: post-norm transformer blocks without biases or gains.

Attribute names are those of the official TRM, so its weights load as they are.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .positions import Rope, rope_tables, rotate

__all__ = ["NORM_EPS", "Block", "Linear", "Network", "Rope", "rms_norm", "rope_tables", "rotate", "truncated_normal"]

NORM_EPS = 1e-5
_DEVIATION_AFTER_CUT = 0.87962566


def rms_norm(x: Tensor, eps: float = NORM_EPS) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)).to(x.dtype)


def truncated_normal(*shape: int, std: float) -> Tensor:
    """A normal cut at two sigma, then widened so that its deviation really is `std`."""
    values = torch.empty(shape)
    if values.is_meta:  # arithmetic there imports all of torch.compile
        return values
    nn.init.trunc_normal_(values)  # returns nothing while diffusers loads a model
    return values * (std / _DEVIATION_AFTER_CUT)


def truncated_normal_like(like: Tensor, std: float) -> Tensor:
    """The same distribution from its inverse CDF. PyTorch samples by rejection, which no CUDA graph can hold."""
    uniform = 2 * torch.rand(like.shape, device=like.device) - 1
    return torch.erfinv(uniform * math.erf(math.sqrt(2))) * (math.sqrt(2) * std / _DEVIATION_AFTER_CUT)


class Linear(nn.Module):
    """A product whose weight is cast to the input's dtype, so that fp32 weights can drive bf16 compute."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(truncated_normal(out_features, in_features, std=in_features**-0.5))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.to(x.dtype))


class Attention(nn.Module):
    def __init__(self, hidden_size: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.qkv_proj = Linear(hidden_size, 3 * hidden_size)
        self.o_proj = Linear(hidden_size, hidden_size)

    def forward(self, h: Tensor, rope: Rope) -> Tensor:
        q, k, v = self.qkv_proj(h).unflatten(-1, (3, self.num_heads, -1)).unbind(2)
        q, k = rotate(q, rope), rotate(k, rope)
        mixed = F.scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


def inner_size(hidden_size: int, expansion: float) -> int:
    """Two thirds of the expansion, rounded up to a multiple of 256: 1536 at width 512."""
    return 256 * math.ceil(round(expansion * hidden_size * 2 / 3) / 256)


class SwiGLU(nn.Module):
    def __init__(self, hidden_size: int, expansion: float = 4.0) -> None:
        super().__init__()
        self.inner_size = inner_size(hidden_size, expansion)
        self.gate_up_proj = Linear(hidden_size, 2 * self.inner_size)
        self.down_proj = Linear(self.inner_size, hidden_size)

    def forward(self, h: Tensor) -> Tensor:
        gate, up = self.gate_up_proj(h).chunk(2, dim=-1)
        return self.down_proj(F.silu(gate) * up)


class Block(nn.Module):
    """Tokens are mixed by attention, or by an MLP across exactly `mlp_t_tokens` of them (MLP-T)."""

    def __init__(
        self,
        hidden_size: int,
        num_heads: int,
        expansion: float = 4.0,
        mlp_t_tokens: int | None = None,
        norm_eps: float = NORM_EPS,
    ) -> None:
        super().__init__()
        self.norm_eps = norm_eps
        if mlp_t_tokens is None:
            self.self_attn = Attention(hidden_size, num_heads)
        else:
            self.mlp_t = SwiGLU(mlp_t_tokens, expansion)
        self.mlp = SwiGLU(hidden_size, expansion)

    def forward(self, h: Tensor, rope: Rope | None) -> Tensor:
        if hasattr(self, "mlp_t"):
            h = rms_norm(h.mT + self.mlp_t(h.mT), self.norm_eps).mT  # this norm, too, runs across the tokens
        else:
            h = rms_norm(h + self.self_attn(h, rope), self.norm_eps)
        return rms_norm(h + self.mlp(h), self.norm_eps)


class Network(nn.Module):
    """One update of a state: z ← z + λ(f(z + injection) − z) + βε. TRM has λ = 1 and β = 0; EqR has 0.95 and 0.01."""

    def __init__(
        self,
        hidden_size: int,
        num_heads: int,
        num_layers: int,
        expansion: float = 4.0,
        mlp_t_tokens: int | None = None,
        norm_eps: float = NORM_EPS,
        step_size: float = 1.0,
        noise_scale: float = 0.0,
    ) -> None:
        super().__init__()
        self.step_size, self.noise_scale = step_size, noise_scale
        self.layers = nn.ModuleList(
            Block(hidden_size, num_heads, expansion, mlp_t_tokens, norm_eps) for _ in range(num_layers)
        )

    def forward(self, state: Tensor, injection: Tensor, rope: Rope | None) -> Tensor:
        h = state + injection
        for block in self.layers:
            h = block(h, rope)
        if self.step_size != 1:
            h = torch.lerp(state, h, self.step_size)
        return h + self.noise_scale * torch.randn_like(h) if self.noise_scale else h
