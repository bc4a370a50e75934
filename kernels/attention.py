"""Unmasked self-attention over packed, already rotated queries, keys and values."""

import math

import triton
import triton.language as tl
from torch import Tensor

from .launch import await_inputs, last_first, launch
from .quantized import Quantized, quantize
from .tiles import AttentionTile


@triton.jit
def thinker_attention(
    qkv_ptr: tl.tensor,
    out_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    TOKENS: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    LOG2_SCALE: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    TAIL_START: tl.constexpr,
    TAIL: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    WIDTH: tl.constexpr = HEADS * HEAD_DIM
    TILES: tl.constexpr = (TOKENS + QUERIES - 1) // QUERIES
    program = last_first()
    first_row = (program // (TILES * HEADS)).to(tl.int64) * TOKENS
    in_head = tl.arange(0, max(16, HEAD_DIM))[None, :]  # a product needs 16 terms; the Painter's heads have 8
    channel, real = program // TILES % HEADS * HEAD_DIM + in_head, in_head < HEAD_DIM
    query = program % TILES * QUERIES + tl.arange(0, QUERIES)[:, None]
    q_ptr = qkv_ptr + first_row * 3 * WIDTH + channel
    k_ptr, v_ptr = q_ptr + WIDTH, q_ptr + 2 * WIDTH
    await_inputs(DEPENDENT)

    # The ragged tail goes first, in a tile of its own size: 81 keys cost 32 + 64, not 128, and the loop needs no mask.
    tail = TAIL_START + tl.arange(0, TAIL)
    q = tl.load(q_ptr + query * 3 * WIDTH, (query < TOKENS) & real, other=0.0)
    k = tl.load(k_ptr + tail[:, None] * 3 * WIDTH, (tail[:, None] < TOKENS) & real, other=0.0)
    v = tl.load(v_ptr + tail[:, None] * 3 * WIDTH, (tail[:, None] < TOKENS) & real, other=0.0)
    scores = tl.where(tail[None, :] < TOKENS, tl.dot(q, k.T, input_precision="ieee"), -float("inf"))
    peak = tl.max(scores, 1) * LOG2_SCALE
    weights = tl.exp2(scores * LOG2_SCALE - peak[:, None])
    total = tl.sum(weights, 1)
    mixed = tl.dot(weights.to(v.dtype), v, input_precision="ieee")

    for start in range(0, TAIL_START, KEYS):
        offset = (start + tl.arange(0, KEYS))[:, None] * 3 * WIDTH
        keys, values = tl.load(k_ptr + offset, real, other=0.0), tl.load(v_ptr + offset, real, other=0.0)
        more_scores = tl.dot(q, keys.T, input_precision="ieee")
        new_peak = tl.maximum(peak, tl.max(more_scores, 1) * LOG2_SCALE)
        more_weights = tl.exp2(more_scores * LOG2_SCALE - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(more_weights, 1)
        mixed = tl.dot(more_weights.to(v.dtype), values, mixed * decay[:, None], input_precision="ieee")
        peak = new_peak

    mixed *= (1.0 / total)[:, None]
    if scales_ptr is not None:
        mixed, scales = quantize(mixed)
        tl.store(scales_ptr + (first_row + query) * HEADS + program // TILES % HEADS, scales, query < TOKENS)
    tl.store(out_ptr + (first_row + query) * WIDTH + channel, mixed, (query < TOKENS) & real)


def attention(qkv: Tensor, tile: AttentionTile) -> Tensor:
    """Contiguous (batch, tokens, 3, heads, head_dim) to (batch, tokens, heads, head_dim)."""
    out = qkv.new_empty(*qkv.shape[:2], *qkv.shape[3:])
    _launch(qkv, tile, out, None)
    return out


def attention_to_fp8(qkv: Tensor, tile: AttentionTile) -> Quantized:
    """The same as (rows, width), with a scale for each head."""
    batch, tokens, _, heads, head_dim = qkv.shape
    out = Quantized.empty(batch * tokens, heads * head_dim, head_dim, qkv.device)
    _launch(qkv, tile, *out)
    return out


def _launch(qkv: Tensor, tile: AttentionTile, out: Tensor, scales: Tensor | None) -> None:
    batch, tokens, _, heads, head_dim = qkv.shape
    tail_start = (tokens - 1) // tile.keys * tile.keys
    launch(
        thinker_attention,
        (batch * heads * triton.cdiv(tokens, tile.queries),),
        qkv.device,
        *(qkv, out, scales),
        flops=4 * tokens * out.numel(),
        TOKENS=tokens,
        HEADS=heads,
        HEAD_DIM=head_dim,
        LOG2_SCALE=math.log2(math.e) / math.sqrt(head_dim),
        QUERIES=tile.queries,
        KEYS=tile.keys,
        TAIL_START=tail_start,
        TAIL=max(16, triton.next_power_of_2(tokens - tail_start)),
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
