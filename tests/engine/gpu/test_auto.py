"""What `auto` runs on a GPU, before and after tuning."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from support import DEVICE, DTYPE, ON_GPU, assert_matches, pair, randn

import path_fast
from path_fast.engine import self_check, tuned
from path_fast.engine.backends import FUSED, Options, Request, Sizes, choose, gpu
from path_fast.engine.backends.gpu import layout, plan, recursion
from path_fast.engine.core import core_of
from path_fast.kernels.tiles import HopperTile, ProductTile

SMALL = {"hidden_size": 64, "num_heads": 2, "num_layers": 1, "h_cycles": 1, "l_cycles": 1, "n_sup": 1}


def running(chosen):
    return tuned.trying(
        tuned.Winner(work="think", network="", tokens=0, batch=0, backend="triton", choice=plan.stored(chosen))
    )


@pytest.mark.parametrize("settings", [{}, {"hidden_size": 96, "num_heads": 3}, {"mlp_t_tokens": 19}], ids=str)
@pytest.mark.parametrize("dtype", [DTYPE, torch.float32])
@pytest.mark.usefixtures("poisoned")
@torch.no_grad()
def test_the_libraries_products_match_the_reference(settings, dtype):
    fast, plain = pair(**SMALL | {"num_layers": 2} | settings)
    c = randn(2, 19, fast.hidden_size, dtype=dtype)
    with running(plan.LIBRARY):
        assert_matches(fast(c).state.y, lambda plain, c: plain(c).state.y, plain, c)


def test_they_train():
    def gradient(model, c):
        with torch.enable_grad():
            return torch.autograd.grad(model(c := c.clone().requires_grad_()).logits.float().square().sum(), c)[0]

    (fast, plain), c = pair(**SMALL), randn(1, 9, 64)
    with running(plan.LIBRARY):
        assert_matches(gradient(fast, c), gradient, plain, c)


@torch.no_grad()
def test_the_first_use_check_reaches_the_later_tiles_of_a_persistent_program(monkeypatch):
    def faulty(h, weight, tile, gate=recursion.gate):
        out = gate(h, weight, tile)
        out[16 * plan.card(DEVICE).multiprocessors :][:16] = 0  # one tile, after every program's first
        return out

    monkeypatch.setattr(self_check, "_passed", set())
    monkeypatch.setattr(recursion, "gate", faulty)
    thinker = pair(**SMALL)[0]
    with running(plan.LIBRARY._replace(gate_up=ProductTile(16, 256, 64, 4, 2, persistent=True))):
        thinker(randn(1, 9, 64))
        with pytest.raises(path_fast.KernelMismatchError):
            thinker(randn(4 * plan.card(DEVICE).multiprocessors, 9, 64))


@pytest.fixture
def winners(monkeypatch):
    """On a pretended H100."""
    for module, name in ((gpu, "_why_no_triton"), (gpu, "_why_no_hopper")):
        monkeypatch.setattr(module, name, lambda *_: None)
    monkeypatch.setattr(tuned, "_stored", lambda _: found)
    return (found := [])


THINK = Request("think", Options(), torch.device("cuda", 0), torch.bfloat16, Sizes(512, 64, 1536, None), shape=(8, 81))


def won(chosen, batch):
    network = layout.network_name(THINK.sizes, THINK.dtype)
    return tuned.Winner(work="think", network=network, tokens=81, batch=batch, backend="", choice=plan.stored(chosen))


@pytest.mark.filterwarnings("error")
def test_the_choice_names_what_the_plan_for_this_shape_runs(winners):
    ours = plan.LIBRARY._replace(down=HopperTile(64, 64, 6))
    winners += [won(plan.LIBRARY, 8), won(plan.LIBRARY._replace(reference=True), 1), won(ours, 256)]
    assert [choose(THINK._replace(shape=(batch, 81))).name for batch in (1, 8, 256)] == ["graphed", "triton", "cuda"]
    one = THINK._replace(shape=(1, 81))
    assert [choose(one._replace(use=use)).name for use in ("last_round", "update")] == ["triton"] * 2
    assert choose(one._replace(options=Options(graphs=False))).name == "reference"


@pytest.mark.usefixtures("winners")
def test_it_names_pytorch_where_that_runs():
    assert choose(THINK._replace(work="groups")).name == "graphed"
    assert choose(THINK._replace(dtype=torch.float32, use="last_round")).name == "reference"
    assert choose(THINK._replace(dtype=torch.float32, sizes=THINK.sizes._replace(mlp_t_tokens=81))).name == "graphed"


def test_hoppers_kernels_wait_for_the_tuner_and_that_is_never_silent(winners):
    paint = THINK._replace(work="paint", sizes=None, shape=None)
    winners.append(won(plan.LIBRARY._replace(resident=True), 8))
    for request in (paint, THINK._replace(sizes=THINK.sizes._replace(width=256)), THINK._replace(shape=(8, 144))):
        with pytest.warns(path_fast.SlowPathWarning, match="untuned.*path-fast tune"):
            assert choose(request).name == "triton"
    winners.append(tuned.Winner(work="paint", network=str(THINK.dtype), tokens=0, batch=128, backend="cuda"))
    assert choose(paint).name == choose(THINK).name == "cuda"


def test_a_winner_in_exact_fp32_is_not_taken_for_tf32():
    names = set()
    for precision in ("high", "highest"):
        torch.set_float32_matmul_precision(precision)
        names.add(layout.network_name(Sizes(512, 64, 1536, None), torch.float32))
    assert len(names) == 2


@torch.no_grad()
def test_a_patched_core_replays_one_graph_that_follows_its_inputs_tables_and_weights(monkeypatch):
    captured = []
    if not ON_GPU:  # a graph is then the work that was captured, with its fixed buffers
        monkeypatch.setattr(gpu, "may_graph", lambda *_: True)
        monkeypatch.setattr(gpu.graphs.GraphCache, "_in_turn", lambda *_: nullcontext())
        monkeypatch.setattr(gpu.graphs, "capture_stream", lambda _: None)
        monkeypatch.setattr(gpu.graphs, "capture", lambda work, *_: SimpleNamespace(replay=work))
    capture = gpu.graphs.capture
    monkeypatch.setattr(gpu.graphs, "capture", lambda *args: captured.append(args) or capture(*args))
    plain = pair(**SMALL)[1]
    for base in (100, 10_000):
        plain.rope_base, (state, injection) = base, randn(2, 2, 9, 64)
        plain.L_level.layers[0].mlp.down_proj.weight.data.mul_(2)
        rope, kept = plain.rope_tables(state), state.clone()
        out = FUSED["triton"].update(core_of(plain.L_level, rope), state, injection, Options("triton"), plain)
        assert_matches(out, lambda network, *given, rope=rope: network(*given, rope), plain.L_level, state, injection)
        assert torch.equal(state, kept)
    assert len(captured) == 1
