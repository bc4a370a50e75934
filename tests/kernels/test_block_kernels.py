import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, DTYPE, ON_GPU, assert_matches, randn

from path_fast.engine.backends.gpu import recursion
from path_fast.kernels.deferred_norm import Stream
from path_fast.kernels.inject import inject
from path_fast.kernels.residual_product import empty_sum
from path_fast.kernels.tiles import HOPPER_TILES, AttentionTile, ProductTile
from path_fast.reference.blocks import NORM_EPS, rms_norm, rope_tables, rotate

pytestmark = pytest.mark.usefixtures("poisoned")

WIDTH = 512 if ON_GPU else 128
TOKENS = (81, 97, 144, 266, 916)
# On a GPU the last shape gives every persistent program several laps of its ring.
SHAPES = [(1, 81), (3, 97), (1, 144), (1, 266), *([(1, 916), (301, 81)] if ON_GPU else [])]
TRITON_TILES = [ProductTile(64, 64, 64, 4, 3), ProductTile(128, 128, 32, 8, 3, persistent=True)]


def tiles(operation, *more):
    hopper = (pytest.param(tile, *more, marks=pytest.mark.hopper) for tile in HOPPER_TILES[operation])
    return [*(pytest.param(tile, *more) for tile in TRITON_TILES), *hopper]


def stream(rows, parts):
    """Raw values whose rows differ in size, and the stream that stands for their norm."""
    values = randn(rows, WIDTH) * (0.5 + 3 * torch.rand(rows, 1)).to(DEVICE, DTYPE)
    if parts == 0:
        return values, Stream.unnormed(values, NORM_EPS)
    return values, Stream(values, values.float().square().view(rows, parts, -1).sum(2), NORM_EPS)


def weight(rows, cols):
    return randn(rows, cols) * cols**-0.5


def normed(values, parts):
    return rms_norm(values) if parts else values


@pytest.mark.parametrize("tile", tiles("qkv"), ids=str)
@pytest.mark.parametrize(("batch", "tokens"), SHAPES)
def test_qkv_rope(tile, batch, tokens):
    parts = 0 if tokens == 144 else 4
    (values, h), w, rope = stream(batch * tokens, parts), weight(3 * WIDTH, WIDTH), rope_tables(tokens, 64, DEVICE)

    def plain(values, w):
        q, k, v = F.linear(normed(values, parts), w).view(batch, tokens, 3, -1, 64).unbind(2)
        return torch.stack([rotate(q, rope), rotate(k, rope), v], 2).view(batch * tokens, -1)

    assert_matches(recursion.project_qkv(h, w, rope, tile), plain, values, w)


@pytest.mark.parametrize("tile", tiles("gate_up"), ids=str)
@pytest.mark.parametrize(("batch", "tokens"), SHAPES)
def test_swiglu(tile, batch, tokens):
    parts = 16 if tokens == 144 else 2
    (values, h), w = stream(batch * tokens, parts), weight(6 * WIDTH, WIDTH)

    def plain(values, w):
        gate, up = F.linear(rms_norm(values), w).chunk(2, 1)
        return F.silu(gate) * up

    assert_matches(recursion.gate(h, w, tile), plain, values, w)


@pytest.mark.parametrize(("tile", "depth", "parts"), [*tiles("out", WIDTH, 0), *tiles("down", 3 * WIDTH, 8)], ids=str)
@pytest.mark.parametrize(("batch", "tokens"), SHAPES)
def test_residual_product(tile, batch, tokens, depth, parts):
    (values, h), x, w = stream(batch * tokens, parts), randn(batch * tokens, depth), weight(WIDTH, depth)
    out = recursion.add_product(x, w, h, tile)

    def plain(values, x, w):
        return normed(values, parts) + F.linear(x, w)

    assert_matches(out.values, plain, values, x, w)
    assert_matches(out.squares.sum(1), lambda *inputs: plain(*inputs).double().square().sum(1), values, x, w)


def test_a_row_has_at_most_sixteen_parts():
    with pytest.raises(ValueError, match="more than 16 parts"):
        empty_sum(Stream.unnormed(randn(1, 2048), NORM_EPS), tile_cols=64)


def plain_attention(qkv):
    return F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4)).transpose(1, 2)


@pytest.mark.parametrize("tile", [AttentionTile(64, 64, 4), AttentionTile(128, 128, 8), "sdpa", "flash"], ids=str)
@pytest.mark.parametrize("tokens", [1, 64, *TOKENS])
def test_attention(tile, tokens):
    if tile == "flash":
        pytest.importorskip("flash_attn")
    qkv = randn(2 if tokens < 200 or ON_GPU else 1, tokens, 3, 2, 64) * 2
    assert_matches(recursion.attend(qkv, tile), plain_attention, qkv)


@pytest.mark.parametrize("head_dim", [8, 16, 32, 128])
def test_attention_head_sizes(head_dim):
    qkv = randn(1, 97, 3, 3, head_dim) * 2
    assert_matches(recursion.attend(qkv, AttentionTile(64, 64, 4)), plain_attention, qkv)


@pytest.mark.parametrize("parts", [0, 4])
@pytest.mark.parametrize("rows", [1, 97])
def test_inject(rows, parts):
    (values, h), other, c = stream(rows, parts), randn(rows, WIDTH), randn(rows, WIDTH)
    assert_matches(inject(h, other).values, lambda v, o: normed(v, parts) + o, values, other)

    keep, drive = torch.empty_like(c), torch.empty_like(c)
    out = inject(h, other, keep=keep, c=c, drive=drive)
    assert_matches(keep, lambda v: normed(v, parts), values)
    assert torch.equal(drive, keep + c)
    assert torch.equal(out.values, drive + other)
    assert out.parts == 0
