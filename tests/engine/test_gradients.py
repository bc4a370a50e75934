import pytest
import torch
import triton
from support import BACKENDS, DEVICE, DTYPE, assert_matches, randn

import path_fast
from path_fast.engine import gradients, self_check
from path_fast.kernels.launch import Card

SMALL = {"hidden_size": 64, "num_heads": 2, "h_cycles": 1, "l_cycles": 1, "n_sup": 1}


@torch.enable_grad()
def gradients_of(thinker, c, given):
    c = c.clone().requires_grad_()
    return torch.autograd.grad(thinker(c).logits, [c, *thinker.parameters()], given)


def check(backend, batch, tokens, **settings):
    fast = path_fast.Thinker(**settings, backend=backend).to(DEVICE)
    plain = path_fast.reference.Thinker(**settings).to(DEVICE)
    plain.load_state_dict(fast.state_dict())
    c, given = randn(batch, tokens, fast.hidden_size), randn(batch, tokens, 11)
    calls = []
    fast.L_level.register_forward_hook(lambda *_: calls.append(1))
    gradients_of(fast, c, given)
    calls.clear()  # the first use also runs the reference
    for index, gradient in enumerate(gradients_of(fast, c, given)):
        assert_matches(gradient, lambda *inputs, index=index: gradients_of(*inputs)[index], plain, c, given)
    assert not calls


@pytest.mark.parametrize("tokens", [9, 81])
@pytest.mark.usefixtures("poisoned")
def test_every_gradient_matches_the_reference(tokens):
    check("triton", 2, tokens, **SMALL)


def test_cards_without_tma_get_the_same_results(monkeypatch):
    monkeypatch.setattr("path_fast.kernels.descriptors.card", lambda _: Card(80, 2))
    # A card that does have TMA needs scratch memory for descriptors that a kernel makes.
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=DEVICE))
    check("triton", 1, 9, **SMALL)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("batch", "tokens"), [(3, 97), (70, 81)])
def test_every_gradient_matches_at_full_width(backend, batch, tokens):
    check(backend, batch, tokens, h_cycles=2, l_cycles=2, n_sup=1)


def test_long_sequences_get_their_gradients_from_the_reference():
    fast, c = path_fast.Thinker(**SMALL, backend="triton").to(DEVICE), randn(1, 144, 64)
    with pytest.warns(path_fast.SlowPathWarning, match="up to 128 tokens"):
        fast(c).logits.sum().backward()
    assert all(parameter.grad.any() for parameter in fast.parameters())


def test_changing_the_weights_before_backward_is_noticed():
    fast = path_fast.Thinker(**SMALL, backend="triton").to(DEVICE, DTYPE)
    loss = fast(randn(1, 9, 64)).logits.sum()
    with torch.no_grad():
        fast.L_level.layers[0].mlp.down_proj.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_wrong_backward_kernel_is_refused_on_first_use(monkeypatch):
    monkeypatch.setattr(self_check, "_passed", set())
    monkeypatch.setattr(gradients, "gate_backward", lambda *args, real=gradients.gate_backward: 1.2 * real(*args))
    with pytest.raises(path_fast.KernelMismatchError, match="the fused backward pass is wrong"):
        path_fast.Thinker(**SMALL, backend="triton").to(DEVICE)(randn(1, 9, 64))
