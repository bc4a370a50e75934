"""A guided Painter step, and one convolution of it in each way that oneDNN offers."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import path_fast
from bench.speed.cpu.conftest import Contender
from path_fast.engine.canvas import GUIDED, NULL, Canvas
from path_fast.kernels.cpu import library
from path_fast.kernels.cpu.painter import PainterKernels
from path_fast.kernels.pictures import Joined
from path_fast.sampling.flops import count_parts


@pytest.mark.parametrize("batch", [1, 4])
def test_guided_step(in_turns, held, batch):
    """Every contender keeps its controls, and shares the down path between the branches."""
    pipe = path_fast.load_pipeline("cpu", name="sudoku-path").run_on("cpu")
    logits, x_t, t = torch.randn(batch, 81, 11), torch.randn(batch, 1, 144, 144), torch.tensor([50])
    parts = (pipe.steering.encoder, pipe.steering.adapter, pipe.painter)
    plain = Canvas(*(nn.Module.to(copy.deepcopy(part), memory_format=torch.channels_last) for part in parts))
    ours = held.enter_context(pipe._canvas(batch))
    for canvas in (plain, ours):
        canvas.steer(GUIDED, logits)
        canvas.steer(NULL, logits[:1])
    steps = {"eager": plain.paint, "torch.compile": torch.compile(plain.paint, dynamic=False), "path_fast": ours.paint}
    with torch._inductor.config.patch(freezing=True):  # which packs the weights, and fuses into oneDNN's convolutions
        for step in [*steps.values()] * 2:
            step(x_t, t)
    flops = count_parts(pipe.steering, pipe.painter)
    contenders = {name: Contender(functools.partial(step, x_t, t)) for name, step in steps.items()}
    in_turns(f"guided Painter step, batch {batch}", contenders, 15, batch * (flops.descend + 2 * flops.ascend))
    assert pipe.last_backend.name == "cpu"


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs PyTorch's oneDNN")
@pytest.mark.parametrize(("channels", "side"), [(32, 144), (64, 72)])
def test_convolution(in_turns, channels, side):
    """GroupNorm, SiLU, a 3 × 3 convolution and a residual, eight times. oneDNN has packed weights and fuses the sum."""
    layer, norm, kernels = (
        nn.Conv2d(channels, channels, 3, padding=1),
        nn.GroupNorm(32, channels),
        PainterKernels(library.current()),
    )
    x, geometry = torch.randn(1, side, side, channels), ([1, 1], [1, 1], [1, 1], 1)
    picture, moments = x.permute(0, 3, 1, 2), kernels.measure(x)

    def in_onednn(dtype):
        weight = torch.ops.mkldnn._reorder_convolution_weight(layer.weight.to(dtype), *geometry, list(picture.shape))
        narrow, own_norm, bias = picture.to(dtype), copy.deepcopy(norm).to(dtype), layer.bias.to(dtype)
        fused = torch.ops.mkldnn._convolution_pointwise.binary
        return lambda: fused(F.silu(own_norm(narrow)), narrow, weight, bias, *geometry, "add", None, None, [], None)

    def in_int8():
        scales, zeros = layer.weight.abs().amax((1, 2, 3)) / 63, torch.zeros(channels, dtype=torch.int64)
        integers = (layer.weight / scales[:, None, None, None]).round().to(torch.int8)
        weight = torch.ops.onednn.qconv_prepack(integers, scales, 0.05, 8, *geometry, list(picture.shape))

        def call():
            quantised = F.silu(norm(picture)).mul_(20).add_(8.5).clamp_(0, 255).to(torch.uint8)
            rest = (*geometry, 1.0, 0, torch.float32, "none", [], "")
            return torch.ops.onednn.qconv_pointwise(quantised, 0.05, 8, weight, scales, zeros, layer.bias, *rest).add_(
                picture
            )

        return call

    ways = {"oneDNN, fp32": in_onednn(torch.float32), "oneDNN, int8": in_int8()}
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        ways["oneDNN, bf16"] = in_onednn(torch.bfloat16)
    ways["path_fast"] = lambda: kernels.conv(
        layer, Joined(x), kernels.group_affine(norm, side**2, moments, None), residual=x
    )
    for way in ways.values():
        way()
    contenders = {name: Contender(lambda way=way: [way() is None for _ in range(8)]) for name, way in ways.items()}
    in_turns(f"8 convolutions, {channels} channels at {side}", contenders, 15, 8 * 2 * side**2 * layer.weight.numel())
