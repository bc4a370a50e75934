"""csrc/cuda on a CPU: its indexing and its barriers, by our reading of the PTX manual, but not its memory order."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches
from torch import nn

from path_fast.engine.backends.gpu.fp8 import rounded
from path_fast.engine.self_check import relative_error
from path_fast.kernels import hopper_conv, hopper_products
from path_fast.kernels.deferred_norm import Stream
from path_fast.kernels.pictures import Joined, Shortcut
from path_fast.kernels.quantized import Quantized
from path_fast.kernels.tiles import FP8_TILES, HOPPER_TILES, SWIGLU_BACKWARD_TILE
from path_fast.reference.blocks import NORM_EPS, rms_norm, rope_tables, rotate

TOKENS = 97

pytestmark = pytest.mark.usefixtures("emulated", "poisoned")


def randn(*shape):
    return torch.randn(shape).bfloat16()


def uneven(rows, cols):
    return randn(rows, cols) * randn(rows, cols // 64).exp2().repeat_interleave(64, 1)


def operand(matrix, block):
    """The matrix as a kernel takes it, and in bf16. Scales are powers of two, so that both are the same numbers."""
    if block is None:
        return matrix, matrix
    fp8 = Quantized.of(matrix, block)
    fp8 = fp8._replace(scales=fp8.scales.log2().round().exp2())
    return fp8, fp8.dequantized().bfloat16()


def stream(width, fp8=False):
    taken, values = operand(uneven(2 * TOKENS, width), 128 if fp8 else None)
    squares = values.float().square().view(len(values), 4, -1).sum(2)
    return values, Stream(values, squares, NORM_EPS, taken if fp8 else None)


def weight(rows, cols, fp8=False):
    return operand(randn(rows, cols) * randn(rows, 1).exp2() * cols**-0.5, cols if fp8 else None)


def cases(operation):
    return [*((tile, False) for tile in HOPPER_TILES[operation]), (FP8_TILES[operation], True)]


def assert_quantized(fused, exact):
    assert relative_error(fused.dequantized(), exact) <= 1.1 * relative_error(rounded(exact, fused.block), exact)


@pytest.mark.parametrize(("tile", "fp8"), cases("qkv"), ids=str)
def test_qkv_rope(tile, fp8):
    cols, rope = 768 if tile.cols == 256 else 384, rope_tables(TOKENS, 64, torch.device("cpu"))
    (values, h), (taken, w) = stream(512, fp8), weight(cols, 512, fp8)

    def plain(values, w):
        q, k, v = F.linear(rms_norm(values), w).view(2, TOKENS, 3, -1, 64).unbind(2)
        return torch.stack([rotate(q, rope), rotate(k, rope), v], 2).view(2 * TOKENS, -1)

    assert_matches(hopper_products.qkv_rope(h, taken, *rope, tile), plain, values, w)


def plain_swiglu(values, w):
    gate, up = F.linear(rms_norm(values), w).chunk(2, 1)
    return F.silu(gate) * up


@pytest.mark.parametrize(("tile", "fp8"), cases("gate_up"), ids=str)
def test_swiglu(tile, fp8):
    (values, h), (taken, w) = stream(512, fp8), weight(3 * tile.cols, 512, fp8)
    out = hopper_products.swiglu(h, taken, tile)
    if fp8:
        assert_quantized(out, plain_swiglu(values.float(), w.float()))
    else:
        assert_matches(out, plain_swiglu, values, w)


@pytest.mark.parametrize(
    ("tile", "fp8", "depth"),
    [(*case, depth) for name, depth in (("out", 512), ("down", 1536)) for case in cases(name)],
    ids=str,
)
def test_residual_product(tile, fp8, depth):
    (values, h), (taken, w) = stream(2 * tile.cols), weight(2 * tile.cols, depth, fp8)
    block = 64 if depth == 512 else FP8_TILES["gate_up"].cols // 2
    given, x = operand(uneven(2 * TOKENS, depth), block if fp8 else None)
    out = hopper_products.residual_product(given, taken, h, tile, fp8_copy=fp8)
    assert_matches(out.values, lambda values, x, w: rms_norm(values) + F.linear(x, w), values, x, w)
    assert relative_error(out.squares.sum(1), out.values.double().square().sum(1)) < 2e-3
    if fp8:
        assert_quantized(out.fp8, out.values.float())


def test_swiglu_backward():
    (values, h), (w, _), grad = stream(512), weight(384, 512), randn(2 * TOKENS, 192)

    @torch.enable_grad()
    def plain(values, w, grad):
        raw = F.linear(values, w).requires_grad_()
        gate, up = (raw * torch.rsqrt(values.square().mean(1, keepdim=True) + NORM_EPS)).chunk(2, 1)
        return torch.autograd.grad(F.silu(gate) * up, raw, grad)[0]

    assert_matches(hopper_products.swiglu_backward(h, w, grad, SWIGLU_BACKWARD_TILE), plain, values, w, grad)


def convolved(layer, x):
    return layer(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def assert_moments_describe(features):
    values = features.values.double()
    assert (
        relative_error(features.moments.sum(1), torch.stack([values.sum((1, 2)), values.square().sum((1, 2))], 1))
        < 2e-3
    )


@pytest.mark.parametrize(
    ("size", "x_channels", "cols", "controls"), [((2, 10, 18), 64, 64, 2), ((8, 9, 17), 32, 32, 1)]
)
def test_conv_of_a_steered_skip(size, x_channels, cols, controls):
    source, channels = (
        Joined(randn(*size, x_channels), randn(*size, 32), randn(controls, *size[1:], 32)),
        x_channels + 32,
    )
    first, second, shortcut = (
        nn.Conv2d(*shape, padding="same").bfloat16()
        for shape in ((channels, cols, 3), (cols, cols, 3), (channels, cols, 1))
    )
    affine, time = randn(size[0], 2, channels), randn(1, cols)

    def plain_first(first, affine, time, x, skip, control):
        normed = torch.cat([x, skip + control], 3) * affine[:, None, None, 0] + affine[:, None, None, 1]
        return convolved(first, F.silu(normed)) + time

    def plain_second(second, shortcut, h, x, skip, control):
        return convolved(second, h) + convolved(shortcut, torch.cat([x, skip + control], 3))

    h = hopper_conv.conv(first, source, affine.float(), extra_bias=time)
    assert_matches(h.values, plain_first, first, affine, time, *source)
    assert_moments_describe(h)
    out = hopper_conv.conv(
        second, Joined(h.values), shortcut=Shortcut(source, shortcut.weight), extra_bias=shortcut.bias
    )
    assert_matches(out.values, plain_second, second, shortcut, h.values, *source)


@pytest.mark.parametrize(("channels", "cols"), [(128, 64), (11, 32), (32, 1)])
def test_conv_after_upsampling(channels, cols):
    x, layer = randn(1, 5, 9, channels), nn.Conv2d(channels, cols, 3, padding=1).bfloat16()
    residual = randn(1, 10, 18, cols) if cols > 1 else None
    out = hopper_conv.conv(layer, Joined(F.pad(x, (0, -channels % 32))), residual=residual, upsample=True)

    def plain(layer, x, residual):
        return convolved(layer, x.repeat_interleave(2, 1).repeat_interleave(2, 2)) + (
            0 if residual is None else residual
        )

    assert_matches(out.values, plain, layer, x, residual)
    assert_moments_describe(out)
