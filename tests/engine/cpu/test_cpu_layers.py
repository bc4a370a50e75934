"""Convolutions and norms in training."""

import copy

import pytest
import torch
from diffusers import UNet2DModel
from torch import nn

from path_fast.engine.backends.cpu.layers import FusedLayers
from path_fast.engine.self_check import relative_error
from path_fast.kernels.cpu import cores, timing
from path_fast.reference.adapter import Refine

pytestmark = pytest.mark.usefixtures("poisoned")

WINOGRAD_ERROR = 3e-6


def results(module, x, *others):
    x = x.detach().to(next(module.parameters()).dtype).requires_grad_()
    out = getattr(out := module(x, *others), "sample", out)
    given = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    return out, *torch.autograd.grad(out, [x, *(each for each in module.parameters() if each.requires_grad)], given)


def fused(module, *given):
    with FusedLayers(module).standing_in():
        return results(module, *given)


def assert_exact(module, *given, allowed=WINOGRAD_ERROR):
    with timing.recording() as recorded:
        ours = fused(module, *given)
    exact = results(copy.deepcopy(module).double(), *given)
    largest = max(each.norm() for each in exact[2:]) if exact[2:] else 0
    for own, wanted in zip(ours, exact, strict=True):
        if wanted.norm() > 1e-6 * largest:  # a bias before a norm of single channels has none
            assert relative_error(own, wanted) < allowed
    return recorded.calls


@pytest.mark.parametrize(("batch", "height", "width"), [(1, 1, 2), (23, 9, 9), (9, 26, 51)])
@pytest.mark.parametrize(("inputs", "outputs", "side"), [(2, 32, 3), (32, 1, 3), (19, 75, 3), (96, 32, 3), (40, 24, 1)])
def test_a_convolution(instruction_set, batch, height, width, inputs, outputs, side):
    calls = assert_exact(nn.Conv2d(inputs, outputs, side, padding=side // 2), torch.randn(batch, inputs, height, width))
    assert calls[f"conv {side}×{side}"] == 2
    assert calls["a filter's gradient"] == (side == 3 and min(inputs, outputs) > 2)


@pytest.mark.parametrize("channels", [32, 96])
def test_a_norm_with_its_silu(instruction_set, channels):
    layer = Refine(channels)
    for each in layer.norm.parameters():
        nn.init.normal_(each, 0.5)
    assert assert_exact(layer, torch.randn(3, channels, 13, 22) + 1, allowed=1e-5)["GroupNorm and SiLU"] == 4


def unet(**settings):
    kinds = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    return UNet2DModel(12, 1, 1, block_out_channels=(32, 64), layers_per_block=1, **kinds | settings)


@pytest.mark.parametrize("settings", [{}, {"resnet_time_scale_shift": "scale_shift"}, {"downsample_type": "resnet"}])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_unet_with_a_timestep_for_each_picture(settings, frozen):
    model = unet(**settings).requires_grad_(not frozen)
    calls = assert_exact(model, torch.randn(3, 1, 12, 12), torch.tensor([3, 50, 90]), allowed=1e-4)
    assert bool(calls["a filter's gradient"]) != frozen
    assert not any("forward" in vars(module) for module in model.modules())


def test_a_hook_is_still_called():
    layer, seen = Refine(32), []
    layer.norm.register_forward_hook(lambda *_: seen.append(1))
    fused(layer, torch.randn(1, 32, 5, 5))
    assert seen == [1]


def test_gradients_follow_the_weights_and_not_the_threads():
    layer, x = Refine(32), torch.randn(9, 32, 50, 50)
    usual = fused(layer, x)
    with cores.traced(13):
        assert all(map(torch.equal, fused(layer, x), usual))
    layer.conv.weight.data[1, 2].neg_()
    assert all(map(torch.equal, after := fused(layer, x), fused(copy.deepcopy(layer), x)))
    assert not torch.equal(after[1], usual[1])
