import pytest
import torch
import torch.nn.functional as F
from support import BACKENDS, DEVICE, DTYPE, ON_GPU, assert_matches, randn, slow
from torch import nn

from path_fast.engine.backends.gpu.painter import PainterKernels
from path_fast.kernels.enlarge import enlarge
from path_fast.kernels.group_affine import group_affine
from path_fast.kernels.moments import measure
from path_fast.kernels.norm_silu import norm_silu
from path_fast.kernels.pictures import Joined, Shortcut
from path_fast.kernels.silu_pool import silu_pool
from path_fast.kernels.tap import tap
from path_fast.kernels.thin_conv import thin_conv

pytestmark = pytest.mark.usefixtures("poisoned")

# (batch, height, width). On a GPU the last is large enough for the CUDA kernel to take whole rows of tiles.
SIZES = [(2, 10, 18), *([(3, 72, 72), (70, 144, 144)] if ON_GPU else [])]


@pytest.fixture(autouse=True)
def _no_grad():
    with torch.no_grad():
        yield


def layer(module):
    if isinstance(module, nn.GroupNorm):
        module.weight.uniform_(0.5, 1.5)
        module.bias.normal_()
    return module.to(DEVICE, DTYPE)


def first(x):
    return x.permute(0, 3, 1, 2)


def last(x):
    return x.permute(0, 2, 3, 1)


def joined(x, skip, control):
    return first(torch.cat([x, skip + control], 3))


def steered_skip(size, x_channels, skip_channels, shared_control):
    control = randn(1 if shared_control else size[0], *size[1:], skip_channels)
    return Joined(randn(*size, x_channels) + 1, 2 * randn(*size, skip_channels), control)


def affine_of(norm, source):
    moments = (measure(source.x), None if source.skip is None else measure(source.skip, source.control))
    return group_affine(norm, source.x.shape[1] * source.x.shape[2], *moments)


def assert_moments_describe(features):
    values = features.values.double()
    expected = torch.stack([values.sum((1, 2)), values.square().sum((1, 2))], 1)
    # The moments are of the values before they were rounded.
    assert (features.moments.sum(1) - expected).norm() <= torch.finfo(DTYPE).eps / 4 * expected.norm()


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize(("x_channels", "skip_channels"), [(64, 64), (64, 32), (32, 32)])
@pytest.mark.parametrize("shared_control", [False, True])
def test_norm_silu_of_a_steered_skip(size, x_channels, skip_channels, shared_control):
    """At 64 + 32 channels, one group straddles the join."""
    source = steered_skip(size, x_channels, skip_channels, shared_control)
    norm = layer(nn.GroupNorm(32, x_channels + skip_channels))
    fused = norm_silu(source, affine_of(norm, source))
    assert_matches(fused, lambda norm, *parts: last(F.silu(norm(joined(*parts)))), norm, *source)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize(("x_channels", "skip_channels", "cols"), [(64, 64, 64), (64, 32, 32), (32, 32, 32)])
@pytest.mark.parametrize("shared_control", [False, True])
def test_both_convolutions_of_a_steered_resnet(backend, size, x_channels, skip_channels, cols, shared_control):
    source, channels = steered_skip(size, x_channels, skip_channels, shared_control), x_channels + skip_channels
    norm, conv1, time = (
        layer(nn.GroupNorm(32, channels)),
        layer(nn.Conv2d(channels, cols, 3, padding=1)),
        randn(1, cols),
    )
    h = PainterKernels(backend).conv(conv1, source, affine_of(norm, source), extra_bias=time)

    def plain_first(norm, conv1, time, *parts):
        return last(conv1(F.silu(norm(joined(*parts))))) + time

    assert_matches(h.values, plain_first, norm, conv1, time, *source)
    assert_moments_describe(h)

    conv2, shortcut = layer(nn.Conv2d(cols, cols, 3, padding=1)), layer(nn.Conv2d(channels, cols, 1))
    out = PainterKernels(backend).conv(
        conv2, Joined(h.values), shortcut=Shortcut(source, shortcut.weight), extra_bias=shortcut.bias
    )

    def plain_second(conv2, shortcut, h, *parts):
        return last(conv2(first(h)) + shortcut(joined(*parts)))

    assert_matches(out.values, plain_second, conv2, shortcut, h.values, *source)
    assert_moments_describe(out)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("channels", [32, 64])
def test_conv_with_residual(backend, size, channels):
    x, residual = randn(*size, channels), randn(*size, channels)
    module = layer(nn.Conv2d(channels, channels, 3, padding=1))
    out = PainterKernels(backend).conv(module, Joined(x), residual=residual)
    assert_matches(out.values, lambda module, x, r: last(module(first(x))) + r, module, x, residual)
    assert_moments_describe(out)


@pytest.mark.parametrize("backend", BACKENDS)
def test_conv_after_upsampling(backend):
    x, module = randn(2, 5, 9, 64), layer(nn.Conv2d(64, 64, 3, padding=1))
    out = PainterKernels(backend).conv(module, Joined(x), upsample=True)
    assert_matches(out.values, lambda module, x: last(module(F.interpolate(first(x), scale_factor=2))), module, x)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("channels", "cols", "stride"), [(32, 1, 1), (32, 3, 1), (11, 32, 1), (32, 32, 2), (64, 64, 2)]
)
def test_conv_of_other_shapes(backend, channels, cols, stride):
    x, module = randn(2, 20, 36, channels), layer(nn.Conv2d(channels, cols, 3, stride, padding=1))
    out = PainterKernels(backend).conv(module, Joined(F.pad(x, (0, -channels % 32))))
    assert_matches(out.values, lambda module, x: last(module(first(x))), module, x)


@pytest.mark.parametrize(("channels", "cols", "pooled"), [(1, 32, False), (3, 32, False), (2, 128, True)])
def test_thin_conv(channels, cols, pooled):
    picture, module = 3 * randn(2, channels, 18, 22), layer(nn.Conv2d(channels, cols, 3, padding=1))

    def plain(module, picture):
        return last(F.max_pool2d(F.silu(module(picture)), 2) if pooled else module(picture))

    assert_matches(thin_conv(module, picture, pooled), plain, module, picture)


def test_silu_pool():
    x, bias = 3 * randn(2, 9, 22, 256), randn(256)
    assert_matches(silu_pool(x, bias), lambda x, bias: last(F.max_pool2d(F.silu(first(x + bias)), 2)), x, bias)


@pytest.mark.parametrize(("grid", "size"), [slow(9, 144), (12, 50)])
def test_enlarge(grid, size):
    code = randn(2, grid, grid, 32)
    assert_matches(enlarge(code, size), lambda code: last(F.interpolate(first(code), size, mode="bilinear")), code)


@pytest.mark.parametrize("channels", [32, 64])
def test_tap(channels):
    h, update, control = (
        randn(2, 9, 17, channels),
        randn(2, 9, 17, channels),
        randn(2, 9, 17, channels).fill_(torch.nan),
    )
    norm, zero_conv = layer(nn.GroupNorm(32, channels)), layer(nn.Conv2d(channels, channels, 1))
    out = tap(zero_conv, h, control, update, affine_of(norm, Joined(update)))
    assert_matches(out, lambda norm, h, update: h + last(F.silu(norm(first(update)))), norm, h, update)
    assert_matches(control, lambda zero_conv, out: last(zero_conv(first(out))), zero_conv, out)
