"""The products and the convolution of csrc/cuda, on ragged shapes and quickly, for compute-sanitizer to watch."""

import pytest
import torch
from support import DEVICE, randn
from torch import nn

from path_fast.engine.self_check import relative_error
from path_fast.kernels import hopper_conv, hopper_products
from path_fast.kernels.deferred_norm import Stream
from path_fast.kernels.pictures import Joined, Shortcut
from path_fast.kernels.quantized import Quantized
from path_fast.kernels.tiles import FP8_TILES, HOPPER_TILES, SWIGLU_BACKWARD_TILE
from path_fast.reference.blocks import NORM_EPS, rope_tables

pytestmark = pytest.mark.hopper


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def stream(rows):
    values = randn(rows, 512)
    return Stream(values, values.float().square().view(rows, 4, -1).sum(2), NORM_EPS, Quantized.of(values, 128))


@pytest.mark.parametrize("operation", HOPPER_TILES)
def test_all_tiles_of_a_product_agree(operation):
    rows, depth = {"qkv": (1536, 512), "out": (512, 512), "gate_up": (3072, 512), "down": (512, 1536)}[operation]
    h, x, weight, rope = stream(5 * 81), randn(5 * 81, depth), randn(rows, depth) / 20, rope_tables(81, 64, DEVICE)

    def product(x, weight, tile):
        if operation == "qkv":
            return hopper_products.qkv_rope(h, weight, *rope, tile)
        if operation == "gate_up":
            out = hopper_products.swiglu(h, weight, tile)
            return out.dequantized() if isinstance(out, Quantized) else out
        return hopper_products.residual_product(x, weight, h, tile, isinstance(x, Quantized)).values

    first, *others = (product(x, weight, tile) for tile in HOPPER_TILES[operation])
    assert max(relative_error(other, first) for other in others) < 2e-3
    in_fp8 = product(
        Quantized.of(x, 64 if operation == "out" else 128), Quantized.of(weight, depth), FP8_TILES[operation]
    )
    assert relative_error(in_fp8, first) < 0.1


def test_the_backward_product_is_linear_in_its_gradient():
    h, weight, grad = stream(405), randn(3072, 512) / 20, randn(405, 1536)
    once, twice = (hopper_products.swiglu_backward(h, weight, each, SWIGLU_BACKWARD_TILE) for each in (grad, 2 * grad))
    assert torch.equal(2 * once, twice)


@pytest.mark.parametrize("cols", [32, 64])
def test_a_convolution_treats_pictures_alike(cols):
    source = Joined(*(randn(1, 19, 35, 32).repeat(batch, 1, 1, 1) for batch in (3, 3, 1)))
    layer, shortcut = nn.Conv2d(64, cols, 3, padding=1).to(source.x), Shortcut(source, randn(cols, 64, 1, 1))
    out = hopper_conv.conv(layer, source, randn(1, 2, 64).float().repeat(3, 1, 1), shortcut=shortcut).values
    assert (out == out[0]).all()
