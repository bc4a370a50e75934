"""Each kernel alone, 20 launches to a graph, with its inputs as warm in the cache as their size allows."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from bench.speed.baselines import Graphed, compiled
from bench.speed.contenders import CONTENDERS, OURS
from path_fast.engine.backends import Options, Request, choose
from path_fast.reference.blocks import NORM_EPS, Network, rms_norm, rope_tables, rotate

pytestmark = pytest.mark.gpu
pytest.importorskip("triton")

from path_fast.engine import fused_unet  # noqa: E402
from path_fast.engine.backends.gpu import recursion  # noqa: E402
from path_fast.engine.backends.gpu.layout import core_of, dense  # noqa: E402
from path_fast.engine.backends.gpu.painter import PainterKernels  # noqa: E402
from path_fast.engine.backends.gpu.plan import TABLE_SIZES, mixer_tile, sourced_plan  # noqa: E402
from path_fast.kernels.deferred_norm import Stream  # noqa: E402
from path_fast.kernels.enlarge import enlarge  # noqa: E402
from path_fast.kernels.inject import inject  # noqa: E402
from path_fast.kernels.moments import measure as moments  # noqa: E402
from path_fast.kernels.pictures import Features, Joined  # noqa: E402
from path_fast.kernels.silu_pool import silu_pool  # noqa: E402
from path_fast.kernels.tap import tap  # noqa: E402
from path_fast.kernels.thin_conv import thin_conv  # noqa: E402
from path_fast.kernels.token_mlp import token_mlp  # noqa: E402

REPEATS = 20
GPU, BF16 = torch.device("cuda", 0), torch.bfloat16


def randn(*shape):
    return torch.randn(shape, device=GPU, dtype=BF16)


def backend_of(contender):
    """Of the Painter."""
    return choose(Request("paint", Options(OURS.get(contender, "auto")), GPU, BF16)).name


def race(measure, work, contender, plain, fused, flops):
    once = {"eager": plain, "baseline": compiled(plain)}.get(contender, fused)

    def repeatedly():
        for _ in range(REPEATS):
            once()

    measure(work, contender, repeatedly if contender == "eager" else Graphed(repeatedly), flops, 10, REPEATS)


def block_kernel(name, batch, plan):
    """What it does in PyTorch, the same fused, and its FLOPs a token. PyTorch's norm is counted with the sum."""
    rows, rope = batch * 81, rope_tables(81, 64, GPU)
    x = randn(rows, 512)
    h = Stream(x, x.float().square().view(rows, 4, -1).sum(2), NORM_EPS)
    if name == "attention":
        qkv = randn(batch, 81, 3, 8, 64)
        return (lambda: recursion.attend(qkv, "sdpa")), (lambda: recursion.attend(qkv, plan.attention)), 4 * 81 * 512
    if name == "inject":
        other = randn(rows, 512)
        return (lambda: rms_norm(x) + other), (lambda: inject(h, other)), 0
    shape = {"qkv": (1536, 512), "out": (512, 512), "gate_up": (3072, 512), "down": (512, 1536)}[name]
    weight, tile, flops = randn(*shape) * shape[1] ** -0.5, getattr(plan, name), 2 * shape[0] * shape[1]

    def plain_qkv():
        q, k, v = F.linear(x, weight).view(batch, 81, 3, 8, 64).unbind(2)
        return rotate(q, rope), rotate(k, rope), v

    def plain_swiglu():
        gate, up = F.linear(x, weight).chunk(2, 1)
        return F.silu(gate) * up

    if name == "qkv":
        return plain_qkv, (lambda: recursion.project_qkv(h, weight, rope, tile)), flops
    if name == "gate_up":
        return plain_swiglu, (lambda: recursion.gate(h, weight, tile)), flops
    update = randn(rows, shape[1])
    return (
        (lambda: rms_norm(x + F.linear(update, weight))),
        (lambda: recursion.add_product(update, weight, h, tile)),
        flops,
    )


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("name", ["qkv", "attention", "out", "gate_up", "down", "inject"])
@pytest.mark.parametrize("batch", [1, 256])
def test_block_kernel(measure, contender, name, batch):
    plan, _ = sourced_plan(TABLE_SIZES, GPU, BF16, batch, 81, OURS.get(contender, "auto"))
    plain, fused, flops = block_kernel(name, batch, plan)
    race(measure, f"{name}, {batch} × 81", contender, plain, fused, batch * 81 * flops)


@pytest.mark.parametrize("contender", ["eager", "baseline", "path_fast"])
@pytest.mark.parametrize(("batch", "tokens"), [(1, 81), (768, 81), (768, 97)])
def test_token_mlp(measure, contender, batch, tokens):
    network, x = Network(512, 8, 1, mlp_t_tokens=tokens).to(GPU, BF16), randn(batch, tokens, 512)
    h, (gate_up, down) = Stream.unnormed(x.flatten(0, 1), NORM_EPS), map(dense, core_of(network, None).weights[:2])

    def plain():
        return rms_norm(x.mT + network.layers[0].mlp_t(x.mT)).mT.contiguous()

    fused = functools.partial(token_mlp, h, gate_up, down, tokens, mixer_tile(x))
    race(measure, f"token MLP, {batch} × {tokens}", contender, plain, fused, 6 * x.numel() * len(down))


@pytest.mark.parametrize("peer", ["flash-attn", "SDPA's flash backend"])
@pytest.mark.parametrize("batch", [1, 256])
def test_attention_peer(measure, peer, batch):
    if peer == "flash-attn":
        pytest.importorskip("flash_attn")
    fused = functools.partial(recursion.attend, randn(batch, 81, 3, 8, 64), "flash" if peer == "flash-attn" else "sdpa")
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.FLASH_ATTENTION):
        race(measure, f"attention, {batch} × 81", peer, fused, fused, batch * 81 * 4 * 81 * 512)


def painter_kernel(name, batch, backend):
    """The same for the Painter's largest use of each kernel, with FLOPs a pixel of the 144 × 144 picture."""

    def first(x):
        return x.permute(0, 3, 1, 2)

    def layers(*modules):
        return (module.to(GPU, BF16) for module in modules)

    def features(channels):
        x = randn(batch, 144, 144, channels)
        return Features(x, moments(x))

    if name == "thin_conv":
        (conv,), picture = layers(nn.Conv2d(2, 128, 3, padding=1)), randn(batch, 2, 144, 144)
        return (lambda: F.max_pool2d(F.silu(conv(picture)), 2)), (lambda: thin_conv(conv, picture, True)), 36 * 128
    if name == "silu_pool":
        x, bias = randn(batch, 72, 72, 256), randn(256)
        return (lambda: F.max_pool2d(F.silu(first(x + bias)), 2)), (lambda: silu_pool(x, bias)), 0
    if name == "enlarge":
        code = randn(batch, 9, 9, 32)
        return (lambda: F.interpolate(first(code), 144, mode="bilinear")), (lambda: enlarge(code, 144)), 0
    if name == "tap":
        norm, conv = layers(nn.GroupNorm(32, 32), nn.Conv2d(32, 32, 1))
        update, (h, control) = features(32), randn(2, batch, 144, 144, 32)

        def plain_tap():
            out = first(h) + F.silu(norm(first(update.values)))
            return out, conv(out)

        return (
            plain_tap,
            (
                lambda: tap(
                    conv, h, control, update.values, fused_unet.normalizer(PainterKernels(backend), norm, update)
                )
            ),
            2048,
        )

    norm, conv = layers(nn.GroupNorm(32, 96), nn.Conv2d(96, 32, 3, padding=1))
    x, (skip, control) = features(64), randn(2, batch, 144, 144, 32)

    def fused_conv():
        affine = fused_unet.normalizer(PainterKernels(backend), norm, x, moments(skip, control))
        return PainterKernels(backend).conv(conv, Joined(x.values, skip, control), affine)

    return (lambda: conv(F.silu(norm(first(torch.cat([x.values, skip + control], 3)))))), fused_conv, 18 * 96 * 32


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("name", ["steered skip, norm and conv", "thin_conv", "silu_pool", "enlarge", "tap"])
def test_painter_kernel(measure, contender, name):
    plain, fused, flops = painter_kernel(name, 64, backend_of(contender))
    race(measure, f"{name}, 64", contender, plain, fused, 64 * 144 * 144 * flops)
