"""MLP-T, the backward pass of long attention, and EqR's update."""

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, DTYPE, ON_GPU, assert_matches, randn, slow

from path_fast.engine.backends.gpu.plan import mixer_tile
from path_fast.kernels.deferred_norm import Stream
from path_fast.kernels.inject import Damping, finish_norm, inject
from path_fast.kernels.long_attention_backward import long_attention_backward
from path_fast.kernels.token_mlp import token_mlp
from path_fast.kernels.token_mlp_backward import token_mlp_backward
from path_fast.reference.blocks import NORM_EPS, rms_norm, rope_tables, rotate

pytestmark = pytest.mark.usefixtures("poisoned")


def stream(rows, width):
    values = randn(rows, width) * (0.5 + 3 * torch.rand(rows, 1)).to(DEVICE, DTYPE)
    return Stream(values, values.float().square().view(rows, 2, -1).sum(2), NORM_EPS)


@torch.enable_grad()
def gradient(function, index, given, *inputs):
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    return torch.autograd.grad(function(*inputs), inputs[index], given)[0]


@pytest.mark.parametrize("tokens", [5, 81, 82, 97, 128])
def test_token_mlp_and_its_gradients(tokens):
    width, inner = (512, 256) if ON_GPU else (136, 64)
    h, given = stream(2 * tokens, width), randn(2 * tokens, width)
    weights = (randn(2 * inner, tokens) * tokens**-0.5, randn(inner, tokens) * inner**-0.5)
    padded = [F.pad(weight, (0, -tokens % 16)) for weight in weights]

    def plain(x, gate_up, down):
        x = x.view(2, tokens, width).mT
        gate, up = F.linear(x, gate_up).chunk(2, -1)
        return rms_norm(x + (F.silu(gate) * up) @ down).mT.flatten(0, 1)

    out, factors = token_mlp(h, *padded, tokens, mixer_tile(given))
    assert out.parts == 0
    assert_matches(out.values, lambda values, *w: plain(rms_norm(values), *w), h.values, *weights)

    x_grad, *weight_grads = token_mlp_backward(h, *padded, out.values, factors, given, mixer_tile(given, backward=True))
    for index, fused in enumerate([x_grad, *(grad[:, :tokens] for grad in weight_grads)]):
        assert_matches(
            fused, lambda g, v, *w, i=index: gradient(plain, i, g, rms_norm(v), *w), given, h.values, *weights
        )


@pytest.mark.parametrize(
    ("batch", "tokens", "heads", "head_dim"), [(2, 144, 2, 32), (1, 900, 1, 16), slow(1, 916, 1, 64), (1, 81, 1, 128)]
)
def test_long_attention_backward(batch, tokens, heads, head_dim):
    h, rope = stream(batch * tokens, 64), rope_tables(tokens, head_dim, DEVICE)
    raw, given = randn(batch * tokens, 3 * heads * head_dim) * 3, randn(batch * tokens, heads * head_dim)

    def packed(raw):
        scaled = (raw * torch.rsqrt(h.squares.sum(1, keepdim=True) / 64 + NORM_EPS)).to(raw.dtype)
        q, k, v = scaled.view(batch, tokens, 3, heads, head_dim).unbind(2)
        return torch.stack([rotate(q, rope), rotate(k, rope), v], 2)

    def plain(raw):
        return F.scaled_dot_product_attention(*packed(raw).permute(2, 0, 3, 1, 4)).transpose(1, 2).reshape(given.shape)

    fused = long_attention_backward(packed(raw), plain(raw).contiguous(), given, h, *rope)
    for part in range(3):
        assert_matches(
            fused.chunk(3, 1)[part], lambda g, r, p=part: gradient(plain, 0, g, r).chunk(3, 1)[p], given, raw
        )


def test_damping_may_write_over_the_state_that_it_reads():
    h, previous, other = stream(97, 96), randn(97, 96), randn(97, 96)
    state = previous.clone()
    out = inject(h, other, keep=state, damping=Damping(state, 0.75, 0.0, None))
    assert_matches(state, lambda previous, values: torch.lerp(previous, rms_norm(values), 0.75), previous, h.values)
    assert torch.equal(out.values, state + other)


def test_the_noise_is_normal_and_independent_between_steps_seeds_and_places():
    def noise(seed, call):
        zeros = torch.zeros(256, 256, device=DEVICE)
        damping = Damping(None, 1.0, 0.25, torch.tensor([seed], device=DEVICE), call)
        finish_norm(Stream.unnormed(zeros, NORM_EPS), zeros, damping)
        return zeros.flatten() / 0.25

    first = noise(2**61 + 5, 0)
    assert torch.equal(first, noise(2**61 + 5, 0))
    shifted = [first.roll(places) for places in (1, 2, 3, 4, 256, 2048)]  # 2048 is one program's tile
    draws = torch.stack([first, noise(2**61 + 5, 1), noise(2**60 + 5, 0), *shifted])
    # One standard error is 0.004 for a mean or a covariance, 0.006 for a variance, and 0.04 for the fourth moment.
    assert draws.mean(1).abs().max() < 0.016
    assert (draws.cov() - torch.eye(len(draws), device=DEVICE)).abs().max() < 0.022
    assert (draws.pow(4).mean(1) - 3).abs().max() < 0.16
