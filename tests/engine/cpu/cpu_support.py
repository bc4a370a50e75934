import copy

import torch

import path_fast
from path_fast.engine.backends.cpu.emulation import emulated
from path_fast.engine.self_check import relative_error
from path_fast.kernels.cpu import library

SHORT = {"h_cycles": 1, "l_cycles": 2, "n_sup": 1}


def pair(hidden_size=64, num_heads=2, **settings):
    fast = path_fast.Thinker(hidden_size, num_heads, **SHORT | settings, backend="cpu")
    plain = path_fast.reference.Thinker(hidden_size, num_heads, **SHORT | settings)
    plain.load_state_dict(fast.state_dict())
    return fast, plain


def assert_as_exact(fused, plain, exact):
    """At most twice PyTorch's own error, with no floor."""
    assert relative_error(fused, exact) <= 2 * relative_error(plain, exact) < 0.1


@torch.no_grad()
def assert_follows_the_emulation(precision, hidden_size, num_heads, tokens, **settings):
    """One block. A rounding that falls the other way moves a row as far as all the others together do, and attention
    passes some of that on. So it is the closest rows that show whether the two round alike."""
    fast, plain = pair(hidden_size, num_heads, num_layers=1, l_cycles=1, **settings)
    fast.precision, c, rounding = precision, torch.randn(3, tokens, hidden_size), copy.deepcopy(plain)
    rounding.L_level = emulated(plain.L_level, precision, library.current().instruction_set)
    ours, theirs, exact = (model(c).state.z for model in (fast, rounding, plain))
    assert fast.last_backend.reason.endswith(f"in {precision}")
    assert 0.9 < relative_error(ours, exact) / relative_error(theirs, exact) < 1.1
    assert ((ours - theirs).norm(dim=2) / (theirs - exact).norm(dim=2)).quantile(0.25) < 0.05


def gradients(thinker, c, given):
    c = c.clone().requires_grad_()
    return torch.autograd.grad(thinker(c).logits, [c, *thinker.parameters()], given.to(c.dtype))
