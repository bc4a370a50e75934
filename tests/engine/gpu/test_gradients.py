import functools

import pytest
import torch
import triton
from functorch.compile import make_boxed_func
from support import BACKENDS, DEVICE, DTYPE, assert_matches, pair, randn
from torch._dynamo.backends.common import aot_autograd

import path_fast
from path_fast.engine import self_check
from path_fast.engine.backends.gpu import gradients
from path_fast.engine.backends.gpu.layout import core_of
from path_fast.kernels import ledger
from path_fast.kernels.launch import Card

SMALL = {"hidden_size": 64, "num_heads": 2, "h_cycles": 1, "l_cycles": 1, "n_sup": 1}


@torch.enable_grad()
def gradients_of(thinker, c, given):
    c = c.clone().requires_grad_()
    return torch.autograd.grad(thinker(c).logits, [c, *thinker.parameters()], given)


def assert_same_gradients(fast, plain, c, given):
    plain_gradients = functools.cache(lambda dtype: gradients_of(plain, c.to(dtype), given.to(dtype)))
    for index, gradient in enumerate(gradients_of(fast, c, given)):
        assert_matches(gradient, lambda c, index=index: plain_gradients(c.dtype)[index], c)


def check(backend, batch, tokens, **settings):
    fast, plain = pair(backend, **settings)
    with ledger.recording() as launches, torch.autograd.set_multithreading_enabled(False):
        assert_same_gradients(fast, plain, randn(batch, tokens, fast.hidden_size), randn(batch, tokens, 11))
    assert launches
    assert fast.last_backend.name == backend


@pytest.mark.parametrize(
    ("tokens", "options"),
    [
        (81, {}),
        (9, {"hidden_size": 48, "step_size": 0.8, "rope": "axial", "board": (3, 3), "num_layers": 1}),
        (9, {"h_layers": 1, "num_layers": 1, "one_step_gradient": True, "l_cycles": 2}),
        (37, {"mlp_t_tokens": 37}),
    ],
    ids=["attention", "damped, with padded heads", "hrm", "mlp_t"],
)
@pytest.mark.usefixtures("poisoned")
def test_every_gradient_matches_the_reference(tokens, options):
    check("triton", 2, tokens, **SMALL | options)


@pytest.mark.parametrize("options", [{}, {"mlp_t_tokens": 9, "step_size": 0.8}], ids=["attention", "damped mlp_t"])
@pytest.mark.slow
def test_torch_compile_takes_both_passes_whole(options):
    settings, graphs = SMALL | {"num_layers": 1, "h_cycles": 2} | options, []
    fast, plain = pair("triton", **settings)

    def record(graph, _):
        graphs.append(graph.code)
        return make_boxed_func(graph)

    compiled = torch.compile(fast, fullgraph=True, dynamic=True, backend=aot_autograd(fw_compiler=record))
    for batch in (2, 3):
        assert_same_gradients(compiled, plain, randn(batch, 9, 64), randn(batch, 9, 11))
    forward, backward = graphs
    assert (forward.count("path_fast.rounds."), forward.count("path_fast.network.")) == (1, 2)
    assert backward.count("path_fast.network_backward.") == 2
    assert fast.last_backend.name == "triton"


def test_torch_compile_traces_the_thinker_without_a_break():
    thinker, graphs = pair("triton", **SMALL | {"num_layers": 1, "h_cycles": 2})[0], []
    torch.compile(thinker, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)(randn(1, 9, 64))
    assert len(graphs) == 1


@pytest.mark.parametrize("options", [{"hidden_size": 48}, {"mlp_t_tokens": 9}], ids=["attention", "mlp_t"])
def test_the_fake_operators_tell_the_truth(options):
    thinker = pair("triton", **SMALL | {"num_layers": 1} | options)[0].to(DTYPE).requires_grad_(False)
    x = randn(2, 9, thinker.hidden_size)
    rest = (*core_of(thinker.L_level, thinker.rope_tables(x)), "triton", None)
    _, *tape = torch.ops.path_fast.network(x, None, None, True, *rest)
    calls = {
        "rounds": (x, x, x, None, 1, 1, [], *rest, None),
        "network": (x, None, None, True, *rest),
        "network_backward": (x, x, tape, *rest),
    }
    for name, arguments in calls.items():
        operator = getattr(torch.ops.path_fast, name).default
        torch.library.opcheck(operator, arguments, test_utils=("test_schema", "test_faketensor"))


def test_cards_without_tma_get_the_same_results(monkeypatch):
    monkeypatch.setattr("path_fast.kernels.descriptors.card", lambda _: Card(80, 2))
    # A card that does have TMA needs scratch memory for descriptors that a kernel makes.
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=DEVICE))
    with torch.autograd.set_multithreading_enabled(False):  # that allocator is this thread's alone
        check("triton", 1, 9, **SMALL)


@pytest.mark.parametrize("mlp_t_tokens", [None, 9])
def test_a_hidden_layer_of_any_size(mlp_t_tokens, monkeypatch):
    """As a patched model may have."""
    monkeypatch.setattr("path_fast.reference.blocks.inner_size", lambda *_: 43)
    check("triton", 1, 9, **SMALL, num_layers=1, mlp_t_tokens=mlp_t_tokens)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("batch", "tokens", "mlp_t"), [(3, 97, False), (70, 81, False), (2, 916, False), (70, 81, True), (3, 97, True)]
)
def test_every_gradient_matches_at_full_width(backend, batch, tokens, mlp_t):
    check(backend, batch, tokens, h_cycles=2, l_cycles=2, n_sup=1, mlp_t_tokens=tokens if mlp_t else None)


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
