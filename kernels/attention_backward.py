"""The backward pass of attention and RoPE, for sequences short enough that a head is one tile."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from .deferred_norm import Stream, norm_factor
from .launch import await_inputs, card, launch
from .rope import rotate


@triton.jit(do_not_specialize=["parts"])
def thinker_attention_backward(
    qkv_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    out_ptr: tl.tensor,
    squares_ptr: tl.tensor,
    parts: tl.tensor,
    cos_ptr: tl.tensor,
    sin_ptr: tl.tensor,
    TOKENS: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    STREAM_WIDTH: tl.constexpr,
    SCALE: tl.constexpr,
    LOG2_SCALE: tl.constexpr,
    EPS: tl.constexpr,
    TILE: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    WIDTH: tl.constexpr = HEADS * HEAD_DIM
    first_row, token = (tl.program_id(0) // HEADS).to(tl.int64) * TOKENS, tl.arange(0, TILE)
    channel, real = tl.program_id(0) % HEADS * HEAD_DIM + tl.arange(0, HEAD_DIM)[None, :], token[:, None] < TOKENS
    offset, angle = token[:, None] * 3 * WIDTH + channel, token[:, None] * (HEAD_DIM // 2) + tl.arange(0, HEAD_DIM // 2)
    qkv_ptr, out_ptr = qkv_ptr + first_row * 3 * WIDTH, out_ptr + first_row * 3 * WIDTH
    await_inputs(DEPENDENT)
    q = tl.load(qkv_ptr + offset, real, other=0.0)
    k = tl.load(qkv_ptr + offset + WIDTH, real, other=0.0)
    grad = tl.load(grad_ptr + first_row * WIDTH + token[:, None] * WIDTH + channel, real, other=0.0)
    factor = norm_factor(squares_ptr + first_row * parts, parts, token, TOKENS, STREAM_WIDTH, EPS)

    scores = tl.where(token[None, :] < TOKENS, tl.dot(q, k.T, input_precision="ieee") * LOG2_SCALE, -float("inf"))
    weights = tl.exp2(scores - tl.max(scores, 1, keep_dims=True))
    weights *= 1.0 / tl.sum(weights, 1, keep_dims=True)
    v_grad = tl.dot(weights.to(q.dtype).T, grad, input_precision="ieee")
    tl.store(out_ptr + offset + 2 * WIDTH, (v_grad * factor).to(q.dtype), real)

    # The values are loaded only now, when their gradient has left the registers.
    v = tl.load(qkv_ptr + offset + 2 * WIDTH, real, other=0.0)
    weights_grad = tl.dot(grad, v.T, input_precision="ieee")
    scores_grad = (weights * (weights_grad - tl.sum(weights * weights_grad, 1, keep_dims=True))).to(q.dtype)
    cos, sin = tl.load(cos_ptr + angle, real, other=0.0), -tl.load(sin_ptr + angle, real, other=0.0)
    q_grad = tl.dot(scores_grad, k, input_precision="ieee") * (factor * SCALE)
    tl.store(out_ptr + offset, rotate(q_grad, cos, sin).to(q.dtype), real)
    k_grad = tl.dot(scores_grad.T, q, input_precision="ieee") * (factor * SCALE)
    tl.store(out_ptr + offset + WIDTH, rotate(k_grad, cos, sin).to(q.dtype), real)


def holds_a_head(qkv: Tensor) -> bool:
    """Whether this kernel can run: it needs up to 112 KB of shared memory, which sm_86, sm_89 and sm_120 lack."""
    roomy = card(qkv.device).shared_kib >= 112
    return roomy and qkv.shape[1] <= 128 and qkv.shape[4] <= 64 and qkv.dtype.itemsize == 2


def attention_backward(qkv: Tensor, grad: Tensor, h: Stream, cos: Tensor, sin: Tensor) -> Tensor:
    """From the gradient of `attention(qkv_rope(h, weight))` to that of `h.values @ weight.T`, (rows, 3 × width)."""
    batch, tokens, _, heads, head_dim = qkv.shape
    out, tile = torch.empty_like(qkv), max(16, triton.next_power_of_2(tokens))
    launch(
        thinker_attention_backward,
        (batch * heads,),
        qkv.device,
        *(qkv, grad, out, h.squares, h.parts, cos, sin),
        flops=10 * tokens * grad.numel(),
        TOKENS=tokens,
        HEADS=heads,
        HEAD_DIM=head_dim,
        STREAM_WIDTH=h.values.shape[1],
        SCALE=head_dim**-0.5,
        LOG2_SCALE=math.log2(math.e) * head_dim**-0.5,
        EPS=h.eps,
        TILE=tile,
        num_warps=8 if tile > 64 else 4,
    )
    return out.view(batch * tokens, -1)
