"""The network that the Thinker calls again and again: post-norm transformer blocks without biases or gains.

Attribute names are those of the official TRM, so its weights load as they are.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

NORM_EPS = 1e-5
ROPE_BASE = 10_000.0

Rope = tuple[Tensor, Tensor]  # cosines and sines, each (tokens, head_dim / 2) in fp32


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def rms_norm(x: Tensor) -> Tensor:
    wide = _widened(x)
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + NORM_EPS)).to(x.dtype)


def rope_tables(tokens: int, head_dim: int, device: torch.device) -> Rope:
    frequencies = 1.0 / ROPE_BASE ** (torch.arange(0, head_dim, 2, dtype=torch.float32, device=device) / head_dim)
    angles = torch.outer(torch.arange(tokens, dtype=torch.float32, device=device), frequencies)
    return angles.cos(), angles.sin()


def rotate(x: Tensor, rope: Rope) -> Tensor:
    """Turn channel j with channel j + head_dim / 2 of `x`, which is (batch, tokens, heads, head_dim)."""
    cos, sin = rope[0][:, None], rope[1][:, None]
    first, second = _widened(x).chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


def truncated_normal(*shape: int, std: float) -> Tensor:
    """A normal cut at two sigma, then widened so that its deviation really is `std`."""
    deviation_after_cut = 0.87962566
    values = torch.empty(shape)
    nn.init.trunc_normal_(values)  # returns nothing while diffusers loads a model
    return values * (std / deviation_after_cut)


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


class SwiGLU(nn.Module):
    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        # Two thirds of a fourfold expansion, rounded up to a multiple of 256: 1536 at width 512.
        self.inner_size = 256 * math.ceil(round(hidden_size * 8 / 3) / 256)
        self.gate_up_proj = Linear(hidden_size, 2 * self.inner_size)
        self.down_proj = Linear(self.inner_size, hidden_size)

    def forward(self, h: Tensor) -> Tensor:
        gate, up = self.gate_up_proj(h).chunk(2, dim=-1)
        return self.down_proj(F.silu(gate) * up)


class Block(nn.Module):
    def __init__(self, hidden_size: int, num_heads: int) -> None:
        super().__init__()
        self.self_attn = Attention(hidden_size, num_heads)
        self.mlp = SwiGLU(hidden_size)

    def forward(self, h: Tensor, rope: Rope) -> Tensor:
        h = rms_norm(h + self.self_attn(h, rope))
        return rms_norm(h + self.mlp(h))


class Network(nn.Module):
    def __init__(self, hidden_size: int, num_heads: int, num_layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Block(hidden_size, num_heads) for _ in range(num_layers))

    def forward(self, state: Tensor, injection: Tensor, rope: Rope) -> Tensor:
        h = state + injection
        for block in self.layers:
            h = block(h, rope)
        return h
