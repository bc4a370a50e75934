"""diffusers' `UNet2DModel` as our recipes make it, with the same attributes and state dict. `painter.py` runs it."""

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .stock import Config, StandIn

_GROUPS, _HEAD_DIM = 32, 8


class ResnetBlock2D(nn.Module):
    def __init__(self, inputs: int, outputs: int, time: int) -> None:
        super().__init__()
        self.out_channels, self.in_channels = outputs, inputs
        self.norm1, self.conv1 = nn.GroupNorm(_GROUPS, inputs), nn.Conv2d(inputs, outputs, 3, padding=1)
        self.time_emb_proj = nn.Linear(time, outputs)
        self.norm2, self.conv2 = nn.GroupNorm(_GROUPS, outputs), nn.Conv2d(outputs, outputs, 3, padding=1)
        self.conv_shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else None

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        h = self.conv1(F.silu(self.norm1(x))) + self.time_emb_proj(F.silu(time))[:, :, None, None]
        return self.conv2(F.silu(self.norm2(h))) + (x if self.conv_shortcut is None else self.conv_shortcut(x))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner_dim, self.heads, self.group_norm = width, width // _HEAD_DIM, nn.GroupNorm(_GROUPS, width)
        self.to_q, self.to_k, self.to_v = (nn.Linear(width, width) for _ in "qkv")
        self.to_out = nn.ModuleList([nn.Linear(width, width)])

    def forward(self, x: Tensor) -> Tensor:
        tokens, layers = self.group_norm(x).flatten(2).mT, (self.to_q, self.to_k, self.to_v)
        q, k, v = (layer(tokens).unflatten(2, (self.heads, -1)).transpose(1, 2) for layer in layers)
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return x + self.to_out[0](mixed).mT.reshape(x.shape)


def _resampler(width: int, stride: int) -> Any:
    return nn.ModuleList([nn.ModuleDict({"conv": nn.Conv2d(width, width, 3, stride, padding=1)})])


class DownBlock2D(nn.Module):
    def __init__(self, inputs: Sequence[int], width: int, time: int, halves: bool) -> None:
        super().__init__()
        self.resnets = nn.ModuleList(ResnetBlock2D(each, width, time) for each in inputs)
        self.downsamplers = _resampler(width, 2) if halves else None

    def forward(self, hidden_states: Tensor, temb: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The result, and the skips."""
        skips = [hidden_states := layer(hidden_states, temb) for layer in self.resnets]
        skips += [hidden_states := layer.conv(hidden_states) for layer in self.downsamplers or ()]
        return hidden_states, skips


class UNetMidBlock2D(nn.Module):
    def __init__(self, width: int, time: int) -> None:
        super().__init__()
        self.attentions = nn.ModuleList([Attention(width)])
        self.resnets = nn.ModuleList(ResnetBlock2D(width, width, time) for _ in range(2))

    def forward(self, h: Tensor, time: Tensor) -> Tensor:
        return self.resnets[1](self.attentions[0](self.resnets[0](h, time)), time)


class UpBlock2D(nn.Module):
    def __init__(self, inputs: Sequence[int], width: int, time: int, doubles: bool) -> None:
        super().__init__()
        self.resnets = nn.ModuleList(ResnetBlock2D(each, width, time) for each in inputs)
        self.upsamplers = _resampler(width, 1) if doubles else None

    def forward(self, h: Tensor, skips: Sequence[Tensor], time: Tensor) -> Tensor:
        for resnet, skip in zip(self.resnets, reversed(skips), strict=True):
            h = resnet(torch.cat([h, skip], dim=1), time)
        for layer in self.upsamplers or ():
            h = layer.conv(F.interpolate(h, scale_factor=2))
        return h


class UNet(StandIn, nn.Module):
    free = ("sample_size", "in_channels", "out_channels", "block_out_channels", "layers_per_block")
    free += ("down_block_types", "up_block_types")  # type: ignore[assignment]
    stock: ClassVar[Mapping[str, Any]] = {
        **dict.fromkeys(("attn_norm_num_groups", "class_embed_type", "num_class_embeds"), None),
        **dict.fromkeys(("num_train_timesteps", "time_embedding_dim"), None),
        **{"act_fn": "silu", "dropout": 0, "norm_eps": 1e-5, "norm_num_groups": _GROUPS},
        **{"add_attention": True, "attention_head_dim": _HEAD_DIM, "center_input_sample": False},
        **{"downsample_type": "conv", "downsample_padding": 1, "upsample_type": "conv"},
        **{"mid_block_type": "UNetMidBlock2D", "mid_block_scale_factor": 1, "resnet_time_scale_shift": "default"},
        **{"time_embedding_type": "positional", "flip_sin_to_cos": True, "freq_shift": 0},
    }
    class_embedding = None

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        widths, layers = config.block_out_channels, config.layers_per_block
        first, time = widths[0], 4 * widths[0]
        self.conv_in = nn.Conv2d(config.in_channels, first, 3, padding=1)
        mlp = OrderedDict(linear_1=nn.Linear(first, time), act=nn.SiLU(), linear_2=nn.Linear(time, time))
        self.time_embedding = nn.Sequential(mlp)
        self.down_blocks, self.up_blocks = nn.ModuleList(), nn.ModuleList()

        skips = [first]  # their widths
        for level, width in enumerate(widths):
            halves = level < len(widths) - 1
            self.down_blocks.append(DownBlock2D([skips[-1], *[width] * (layers - 1)], width, time, halves))
            skips += [width] * (layers + halves)
        self.mid_block, below = UNetMidBlock2D(widths[-1], time), widths[-1]
        for level, width in reversed([*enumerate(widths)]):
            inputs = [each + skips.pop() for each in (below, *[width] * layers)]
            self.up_blocks.append(UpBlock2D(inputs, width, time, level > 0))
            below = width
        self.conv_norm_out, self.conv_act = nn.GroupNorm(_GROUPS, first), nn.SiLU()
        self.conv_out = nn.Conv2d(first, config.out_channels, 3, padding=1)

    @classmethod
    def takes(cls, config: Mapping[str, Any]) -> bool:
        if not (super().takes(config) and isinstance(widths := config["block_out_channels"], list)):
            return False
        blocks = (config["down_block_types"], config["up_block_types"])
        return blocks == (["DownBlock2D"] * len(widths), ["UpBlock2D"] * len(widths))

    def time_proj(self, t: Tensor) -> Tensor:
        half = self.conv_in.out_channels // 2
        angles = t[:, None].float() * torch.exp(-math.log(10_000) * torch.arange(half, device=t.device).float() / half)
        return torch.cat([angles.cos(), angles.sin()], dim=1)
