"""The cuda backend as a whole on a CPU: csrc/cuda in the emulator, and the Triton kernels in the interpreter."""

import json

import pytest
import torch
from small_model import small_model
from support import ON_GPU, assert_matches, slow
from triton.runtime.interpreter import GridExecutor

import path_fast
from path_fast import reference
from path_fast.engine import self_check
from path_fast.engine.backends import gpu
from path_fast.engine.backends.gpu import plan
from path_fast.engine.backends.gpu.denoiser import fused_denoiser
from path_fast.engine.backends.gpu.layout import core_of
from path_fast.engine.backends.gpu.recursion import recurse
from path_fast.engine.backends.gpu.thinker_check import Architecture, check_backward
from path_fast.engine.denoiser import Denoiser
from path_fast.kernels import hopper, ledger
from path_fast.kernels.launch import Card
from path_fast.kernels.tiles import HOPPER_TILES, HopperTile

pytestmark = [pytest.mark.skipif(ON_GPU, reason="the real kernels run here"), pytest.mark.usefixtures("emulated")]

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _as_on_hopper(monkeypatch):
    """The interpreter has no bf16 arithmetic, so it works on fp32 copies, which are rounded on their way back."""
    interpret = GridExecutor.__call__

    def in_fp32(executor, *args, **named):
        wide = {id(arg): arg.float() for arg in args if getattr(arg, "dtype", None) == torch.bfloat16}
        interpret(executor, *(wide.get(id(arg), arg) for arg in args), **named)
        for arg in args:
            if id(arg) in wide:
                arg.data.copy_(wide[id(arg)])

    monkeypatch.setattr(GridExecutor, "__call__", in_fp32)
    monkeypatch.setattr(plan, "card", lambda _: Card(90, 132))
    monkeypatch.setattr(self_check, "_passed", set())


def planned(batch, tokens=81):
    return plan.make_plan.__wrapped__("cuda", CPU, torch.bfloat16, (batch, tokens, 512), 64)


def test_the_table_names_only_tiles_that_are_built():
    plans = {planned(batch, tokens) for batch in range(1, 800) for tokens in (81, 144, 916)}
    named = {(name, getattr(chosen, name)) for chosen in plans for name in HOPPER_TILES}
    ours = [(name, tile) for name, tile in named if isinstance(tile, HopperTile)]
    assert ours
    assert [(name, tile) for name, tile in ours if tile not in HOPPER_TILES[name]] == []


@pytest.mark.parametrize("batch", [slow(1), 256])
def test_a_round_matches_the_reference(batch):
    """With the tiles for `batch`, on one short sample."""
    thinker, (c, y, z) = reference.Thinker(num_layers=1).bfloat16(), torch.randn(3, 1, 9, 512).bfloat16()
    fused = y.clone()
    recurse(core_of(thinker.L_level, thinker.rope_tables(c)), planned(batch), c, fused, z.clone(), rounds=1, l_cycles=1)
    assert_matches(fused, lambda thinker, c, y, z: thinker._rounds(c, reference.State(y, z), 1, 1).y, thinker, c, y, z)


@pytest.fixture
def resident_at_batch_one(monkeypatch):
    """The table as a tuner might have left it."""
    entries = json.loads(plan.TABLE.read_text())["plans"]
    for entry in entries:
        entry["cuda"]["resident"] = entry["batch"] == 1
    monkeypatch.setattr(plan, "_entries", lambda: entries)
    monkeypatch.setattr(plan, "make_plan", plan.make_plan.__wrapped__)


def resides(batch=1, backend="cuda", attention=None, fp8=None, **options):
    with torch.device("meta"):
        thinker = reference.Thinker(**options)
    c = torch.empty(batch, 81, thinker.hidden_size, dtype=torch.bfloat16)
    return plan.plan_for(core_of(thinker.L_level, thinker.rope_tables(c)), c, backend, attention, fp8).resident


@pytest.mark.usefixtures("resident_at_batch_one")
def test_the_resident_kernel_is_planned_only_where_it_won_and_can_run(monkeypatch):
    assert resides()
    others = [{"batch": 16}, {"backend": "triton"}, {"attention": "sdpa"}, {"fp8": "mlp"}, {"num_layers": 3}]
    others += [{"num_layers": 1}, {"num_heads": 4}, {"expansion": 2}, {"hidden_size": 256}, {"mlp_t_tokens": 81}]
    others += [{"step_size": 0.9}, {"noise_scale": 0.1}]
    assert [settings for settings in others if resides(**settings)] == []
    monkeypatch.setattr(plan, "card", lambda _: Card(90, 114))  # an H100 PCIe
    assert not resides()


def test_a_table_that_does_not_mention_the_resident_kernel_leaves_it_out():
    fields = {name: value for name, value in plan._entries()[0]["cuda"].items() if name in plan.OPERATIONS}
    assert plan.parsed(fields) == plan.parsed(fields | {"resident": False})


@pytest.mark.slow
@pytest.mark.usefixtures("resident_at_batch_one")
@pytest.mark.parametrize(("options", "launches"), [({}, 1), ({"h_layers": 1}, 18)], ids=["TRM", "HRM"])
def test_a_thinker_checks_the_resident_kernel_and_takes_it_unless_y_has_its_own_network(options, launches, monkeypatch):
    monkeypatch.setattr(gpu, "_why_no_triton", lambda *_: None)
    monkeypatch.setattr(hopper, "why_unsupported", lambda _: None)
    settings = {"h_cycles": 1, "l_cycles": 1, "n_sup": 1, **options}
    fast, plain = path_fast.Thinker(**settings, backend="cuda").bfloat16(), reference.Thinker(**settings).bfloat16()
    plain.load_state_dict(fast.state_dict())
    c = torch.randn(1, 9, 512).bfloat16()
    fast(c)
    assert {chosen.resident for _, (chosen, *_), *_ in self_check._passed} == {False, True}
    with ledger.recording() as entries:
        assert_matches(fast(c).logits, lambda plain, c: plain(c).logits, plain, c)
    assert len(entries) == launches


def test_the_backward_pass_passes_its_first_use_check():
    check_backward(
        planned(256), Architecture(3, 512, 256, 8, 0, 1e-5, 1.0), torch.empty(1, 3, 512, dtype=torch.bfloat16)
    )
    assert {what for what, *_ in self_check._passed} == {"backward pass"}


def test_the_painter_passes_its_first_use_check():
    pipe = small_model().to(torch.bfloat16)
    with fused_denoiser(Denoiser(pipe.steering.encoder, pipe.steering.adapter, pipe.painter), "cuda", 1, None):
        assert {what for what, *_ in self_check._passed} == {"encoder", "Painter"}
