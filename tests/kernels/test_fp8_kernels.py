"""A product is compared with PyTorch's product of the same rounded operands, so FP8's own error hides nothing."""

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, randn

import path_fast
from path_fast.engine.backends.gpu import recursion
from path_fast.engine.backends.gpu.fp8 import rounded
from path_fast.engine.self_check import relative_error
from path_fast.kernels.attention import attention, attention_to_fp8
from path_fast.kernels.deferred_norm import Stream
from path_fast.kernels.inject import inject
from path_fast.kernels.quantized import Quantized
from path_fast.kernels.tiles import FP8_TILES, AttentionTile
from path_fast.reference.blocks import NORM_EPS, rms_norm, rope_tables, rotate

hopper = pytest.mark.hopper
ROWS = pytest.mark.parametrize("rows", [81, 301 * 81])


def uneven(rows, cols):
    """Every 64 values have a size of their own, so a scale from the wrong block shows."""
    return randn(rows, cols) * (2 * randn(rows, cols // 64)).exp2().repeat_interleave(64, 1)


def stream(rows):
    fp8 = Quantized.of(uneven(rows, 512), 128)
    values = fp8.dequantized()
    return values, Stream(values.bfloat16(), values.square().view(rows, 4, -1).sum(2), NORM_EPS, fp8)


def weight(rows, cols):
    return Quantized.of(randn(rows, cols) * randn(rows, 1).exp2() * cols**-0.5, cols)


def assert_product(fused, plain, *operands):
    """The operands are exact in fp32. PyTorch gets them in bf16, which is what the rule measures against."""
    exact = plain(*(operand.double() for operand in operands))
    assert relative_error(fused, exact) <= 2 * relative_error(plain(*(o.bfloat16() for o in operands)), exact)


def assert_quantized(fused, exact):
    assert relative_error(fused.dequantized(), exact) <= 1.1 * relative_error(rounded(exact, fused.block), exact)


def test_a_scale_for_each_block_keeps_small_blocks_exact():
    matrix = torch.randn(4, 256) * torch.tensor([1e4, 1e-3]).repeat_interleave(128)
    assert relative_error(rounded(matrix, 128)[:, 128:], matrix[:, 128:]) < 0.04
    assert relative_error(rounded(matrix, 256)[:, 128:], matrix[:, 128:]) > 0.9
    assert not rounded(torch.zeros(1, 128), 128).any()


@torch.no_grad()
def test_fp8_is_refused_where_it_cannot_run():
    with pytest.raises(path_fast.BackendError, match="FP8 needs the cuda backend"):
        path_fast.Thinker(fp8="mlp")(torch.randn(1, 9, 512))


@hopper
@ROWS
def test_qkv_rope(rows):
    (values, h), w, rope = stream(rows), weight(1536, 512), rope_tables(81, 64, DEVICE)

    def plain(values, w):
        q, k, v = F.linear(rms_norm(values), w).view(-1, 81, 3, 8, 64).unbind(2)
        return torch.stack([rotate(q, rope), rotate(k, rope), v], 2).view(rows, -1)

    assert_product(recursion.project_qkv(h, w, rope, FP8_TILES["qkv"]), plain, values, w.dequantized())


@hopper
@ROWS
def test_swiglu(rows):
    (values, h), w = stream(rows), weight(3072, 512)
    gate, up = F.linear(rms_norm(values), w.dequantized()).chunk(2, 1)
    assert_quantized(recursion.gate(h, w, FP8_TILES["gate_up"]), F.silu(gate) * up)


@hopper
@ROWS
@pytest.mark.parametrize(("operation", "depth", "block"), [("out", 512, 64), ("down", 1536, 128)])
def test_residual_product(rows, operation, depth, block):
    h, x, w = stream(rows)[1], Quantized.of(uneven(rows, depth), block), weight(512, depth)
    out = recursion.add_product(x, w, h, FP8_TILES[operation], fp8_copy=True)
    assert_product(out.values, lambda h, x, w: rms_norm(h) + F.linear(x, w), h.values, x.dequantized(), w.dequantized())
    assert_quantized(out.fp8, out.values.float())


@hopper
def test_attention_and_inject_write_fp8():
    qkv, tile = randn(3, 97, 3, 8, 64), AttentionTile(64, 64, 4)
    assert_quantized(attention_to_fp8(qkv, tile), attention(qkv, tile).view(-1, 512).float())
    out = inject(stream(97)[1], uneven(97, 512), fp8_copy=True)
    assert_quantized(out.fp8, out.values.float())


@hopper
@pytest.mark.parametrize("fp8", ["mlp", "all"])
@torch.no_grad()
def test_a_thinker_in_fp8_errs_by_what_fp8_costs(fp8):
    thinker, c = path_fast.Thinker(h_cycles=1, l_cycles=2, n_sup=1).to(DEVICE), randn(5, 81, 512)
    in_bf16, thinker.fp8 = thinker(c).state.y, fp8
    first, replayed = thinker(c).state.y, thinker(c).state.y
    assert torch.equal(first, replayed)
    assert 0.02 < relative_error(replayed, in_bf16) < 0.15
