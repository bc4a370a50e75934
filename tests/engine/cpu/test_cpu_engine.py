"""What the CPU engine promises besides its numbers."""

import copy
import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from cpu_support import SHORT, pair
from torch import nn

import path_fast
from path_fast.engine import self_check
from path_fast.engine.core import core_of
from path_fast.engine.self_check import relative_error
from path_fast.kernels.cpu import library, packed, recycling, thinker, timing
from path_fast.kernels.cpu.instruction_sets import INSTRUCTION_SETS
from path_fast.reference import blocks


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(
    ("width", "tokens", "settings"), [(96, 81, {}), (256, 37, {}), (64, 200, {}), (96, 81, {"mlp_t_tokens": 81})]
)
@torch.no_grad()
def test_results_depend_on_neither_threads_nor_neighbours(threads, precision, width, tokens, settings):
    fast, c = pair(width, 4, num_layers=1, **settings)[0], torch.randn(7, tokens, width)
    fast.precision = precision
    threads(1)
    alone = torch.cat([fast(one[None]).state.y for one in c])
    for count in (1, 2, 3, 9):
        threads(count)
        assert torch.equal(fast(c).state.y, alone)
        assert torch.equal(fast(c[4:5]).state.y, alone[4:5])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mlp_t_tokens", [None, 81])
def test_gradients_do_not_depend_on_threads(threads, mlp_t_tokens, dtype):
    """Their number decides the size of a wave of jobs, and of a patch of a weight's gradient."""
    fast, runs = pair(num_layers=1, l_cycles=1, mlp_t_tokens=mlp_t_tokens)[0], []
    c, given = torch.randn(53, 81, 64, dtype=dtype, requires_grad=True), torch.randn(53, 81, 64, dtype=dtype)
    for count in (1, 2, 7):
        threads(count)
        y = fast.think(c)[0].y
        runs.append([y, *torch.autograd.grad(y, [c, *fast.L_level.parameters()], given)])
    assert all(torch.equal(*each) for later in runs[1:] for each in zip(runs[0], later, strict=True))


@torch.no_grad()
def test_a_think_is_one_native_call_and_weights_are_packed_once():
    fast, c = pair(h_cycles=3, n_sup=4)[0], torch.randn(3, 9, 64)
    fast(c)
    with timing.recording() as recorded:
        fast(c)
    assert set(recorded.calls.values()) == {1}
    assert "pack" not in recorded.calls
    assert recorded.flops["down"] == 4 * 3 * 3 * 2 * 27 * 2 * 256 * 64


def _step(ours, _):
    for weight in ours.parameters():
        weight.grad = torch.ones_like(weight)
    torch.optim.AdamW(ours.parameters(), lr=0.1, fused=True).step()


CHANGES = {
    "optimiser": _step,
    "load": lambda ours, other: ours.load_state_dict(other.state_dict()),
    "assign": lambda ours, other: ours.load_state_dict(other.state_dict(), assign=True),
    "one number through .data": lambda ours, _: ours.L_level.layers[0].self_attn.o_proj.weight.data[3, 5].neg_(),
    "through NumPy": lambda ours, _: ours.H_level.layers[0].mlp.gate_up_proj.weight.detach().numpy().fill(0.1),
    "new .data": lambda ours, _: setattr(ours.L_level.layers[1].mlp.down_proj.weight, "data", torch.randn(256, 64).T),
}


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_no_weight_is_ever_stale(change, precision):
    ours, other, c = pair(h_layers=1)[0], pair(h_layers=1)[0], torch.randn(1, 9, 64)
    ours.precision = precision
    before = ours(c).state.y
    CHANGES[change](ours, other)
    assert torch.equal(after := ours(c).state.y, copy.deepcopy(ours)(c).state.y)
    assert not torch.equal(after, before)


@pytest.mark.parametrize("size", [1, 63, 64, 16_384, 16_385, 300_001])
def test_a_fingerprint_sees_any_byte_and_their_order(instruction_set, size):
    kernels, data = library.current(), torch.randint(256, (size,), dtype=torch.uint8)
    found = {packed.fingerprint_of(kernels, [data])}
    assert found == {packed.fingerprint_of(kernels, [data.clone()])}
    for place in (places := {0, size // 2, size - 1, *torch.randint(size, (40,)).tolist()}):
        (changed := data.clone())[place] ^= 128
        found.add(packed.fingerprint_of(kernels, [changed]))
    assert len(found) == 1 + len(places)
    for step in (4, 64, 16_384):
        if size >= 2 * step:
            swapped = torch.cat([data[step : 2 * step], data[:step], data[2 * step :]])
            assert packed.fingerprint_of(kernels, [swapped]) not in found


def test_a_training_step_hashes_twice_and_its_backward_pass_has_the_weights_of_its_forward_pass():
    fast, c = pair(h_cycles=3, l_cycles=6)[0], torch.randn(1, 9, 64, requires_grad=True)
    with timing.recording() as recorded:
        (usual,) = torch.autograd.grad(fast.think(c)[0].y[0, 0, 0], c)
    y = fast.think(c)[0].y
    fast.L_level.layers[0].mlp.down_proj.weight.data.neg_()
    assert torch.equal(torch.autograd.grad(y[0, 0, 0], c)[0], usual)
    assert recorded.calls["hashing the weights"] == 2


@torch.no_grad()
def test_packed_weights_go_with_their_model():
    fast = pair()[0]
    fast(torch.randn(1, 9, 64))
    gc.collect()
    count = len(packed._cache)
    del fast
    gc.collect()
    assert len(packed._cache) == count - 1


class Doubled(blocks.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


OUT_OF_REACH = {
    "L_level.layers.0 has a hook": lambda network: network.layers[0].register_forward_hook(lambda _, __, out: -out),
    "L_level has a hook": lambda network: network.register_forward_pre_hook(lambda _, given: (-given[0], *given[1:])),
    "of the unknown class Doubled": lambda network: setattr(network.layers[1].mlp.down_proj, "__class__", Doubled),
    "the forward of L_level.layers.0.mlp": lambda network: setattr(network.layers[0].mlp, "forward", torch.sin),
    "differ in their norm_eps": lambda network: setattr(network.layers[1], "norm_eps", 1.0),
}


@pytest.mark.parametrize("cause", OUT_OF_REACH)
@pytest.mark.parametrize("gradient", [False, True])
def test_what_the_engine_would_skip_gets_the_reference_or_an_error(cause, gradient):
    (fast, plain), c = pair(), torch.randn(1, 9, 64)
    for model in (fast, plain):
        OUT_OF_REACH[cause](model.requires_grad_(gradient).L_level)
    with pytest.raises(path_fast.BackendError, match=f"backend 'cpu' cannot run: .*{cause}"):
        fast(c)
    fast.backend = "auto"
    with pytest.warns(path_fast.SlowPathWarning, match=cause):
        assert torch.equal(fast(c).logits, plain(c).logits)
    assert fast.last_backend.name == "reference"


def test_float64_and_torch_func_get_the_reference_with_a_warning():
    fast, c = path_fast.Thinker(32, 2, **SHORT), torch.randn(1, 9, 32)
    with pytest.warns(path_fast.SlowPathWarning, match="no kernels for torch.float64"):
        fast(c.double())
    with pytest.warns(path_fast.SlowPathWarning, match="torch.func"):
        by_transform = torch.func.grad(lambda c: fast(c).logits.sum())(c)
    assert relative_error(by_transform, torch.autograd.grad(fast(c.requires_grad_()).logits.sum(), c)[0]) < 1e-5
    assert fast.last_backend.name == "cpu"


@torch.no_grad()
def test_a_weight_of_another_shape_is_refused_before_any_kernel_reads_it():
    fast = pair()[0]
    fast.L_level.layers[1].self_attn.o_proj.weight = nn.Parameter(torch.randn(64, 8))
    with pytest.raises(ValueError, match=r"a weight is \(64, 8\)"):
        fast(torch.randn(1, 9, 64))


@torch.no_grad()
def test_precision_is_exact_by_default_and_is_never_dropped_silently():
    fast, c = path_fast.Thinker(32, 2, **SHORT), torch.randn(1, 9, 32)
    exact = fast(c).logits
    assert fast.last_backend.reason.endswith("in fp32")
    fast.cpu_precision = "int8"
    assert not torch.equal(fast(c).logits, exact)
    fast.precision = "fp32"
    assert torch.equal(fast(c).logits, exact)
    fast.backend, fast.precision = "reference", None
    assert relative_error(fast(c).logits, exact) < 1e-5  # a model's default is the CPU engine's alone
    fast.precision = "int8"
    with pytest.raises(path_fast.BackendError, match="precision='int8' needs the cpu backend"):
        fast(c)
    with pytest.raises(ValueError, match="precision must be one of"):
        path_fast.Thinker(precision="int4")


@pytest.mark.parametrize("kind", [path_fast.Thinker, path_fast.reference.Thinker])
@pytest.mark.parametrize("gradient", [False, True])
def test_torch_compile_takes_both_thinkers_whole(kind, gradient):
    torch.compiler.reset()
    model = kind(32, 2, num_layers=1, h_cycles=2, l_cycles=1, n_sup=1).requires_grad_(gradient)
    compiled = torch.compile(model, fullgraph=True, backend="inductor" if kind is path_fast.Thinker else "aot_eager")
    for batch in (2, 3):
        c = torch.randn(batch, 9, 32)
        with timing.recording() as recorded:
            ours = compiled(c).logits
        assert bool(recorded.calls) == (kind is path_fast.Thinker)
        plain = model(c).logits
        assert relative_error(ours, plain) < 1e-5
        if gradient:
            both = (torch.autograd.grad(out.square().sum(), list(model.parameters())) for out in (ours, plain))
            assert max(map(relative_error, *both)) < 1e-5
        model.L_level.layers[0].mlp.down_proj.weight.data.mul_(2)


def test_the_fake_operators_tell_the_truth():
    fast, x = pair(num_layers=1)[0].requires_grad_(False), torch.randn(2, 9, 64)
    core = core_of(fast.L_level, fast.rope_tables(x))
    forward = ([x, x, x], *core[:4], 2)
    _, _, fingerprint, *tapes = torch.ops.path_fast.cpu_forward(*forward)
    calls = {
        "cpu_rounds": (x, x, x, None, 1, 1, None, [], [1e-5, 1.0, 0.0], *core),
        "cpu_apply": (x, *core[:4]),
        "cpu_forward": forward,
        "cpu_backward": ([x, x], fingerprint, [tape.nan_to_num() for tape in tapes], *core[:3]),
    }
    for name, arguments in calls.items():
        operator = getattr(torch.ops.path_fast, name).default
        torch.library.opcheck(operator, arguments, test_utils=("test_schema", "test_faketensor"))


@torch.no_grad()
def test_an_export_holds_plain_operators():
    fast, c = path_fast.Thinker(32, 2, **SHORT), torch.randn(1, 9, 32)
    program = torch.export.export(fast, (c,))
    assert "path_fast" not in program.graph_module.code
    assert relative_error(program.module()(c)[0], fast(c).logits) < 1e-5


def test_several_threads_share_a_thinker(threads):
    threads(2)
    fast, inputs = pair(96, 3, n_sup=3)[0].requires_grad_(False), [torch.randn(1 + i % 3, 40, 96) for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fast, inputs))
    assert all(torch.equal(out.state.y, fast(c).state.y) for out, c in zip(together, inputs, strict=True))


@pytest.mark.parametrize("count", [1, 3])
@torch.no_grad()
def test_another_thread_runs_meanwhile_and_ctrl_c_ends_an_endless_think(threads, count):
    threads(count)
    fast, c, sent = pair(96, 3)[0], torch.randn(2, 81, 96), []
    before = fast(c).state.y

    def interrupt():
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.3, interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            fast(c, n_sup=10**6)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert time.monotonic() - sent[0] < 1
    assert torch.equal(fast(c).state.y, before)


def run_python(program):
    return subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True, timeout=300)


def test_a_forked_child_thinks_and_nothing_imports_triton_or_the_compiler():
    result = run_python("""
        import os, signal, sys, torch, path_fast
        torch.set_num_threads(2)
        thinker, c = path_fast.Thinker(128, 4, n_sup=1).requires_grad_(False), torch.randn(8, 81, 128)
        before = thinker(c).logits
        assert not {"triton", "torch._dynamo", "diffusers"} & sys.modules.keys()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(not torch.equal(thinker(c).logits, before))
        print(os.wait()[1], torch.equal(thinker(c).logits, before), thinker.last_backend.name)
    """)
    assert result.stdout == "0 True cpu\n", result.stderr


@pytest.fixture
def unbuilt(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "FOLDER", tmp_path)
    monkeypatch.setattr(library, "_load", library._load.__wrapped__)
    return tmp_path


@torch.no_grad()
def test_without_a_build_the_first_think_says_what_is_missing(unbuilt):
    c = torch.randn(1, 9, 32)
    with pytest.warns(path_fast.SlowPathWarning, match=r"the CPU engine was not built: .* C\+\+17 compiler"):
        path_fast.Thinker(32, 2, **SHORT)(c)
    with pytest.raises(path_fast.BackendError, match="was not built"):
        path_fast.Thinker(32, 2, **SHORT, backend="cpu")(c)


@torch.no_grad()
def test_a_set_that_was_not_built_or_is_not_there_is_named(monkeypatch, request):
    if len(library.supported()) == 1:
        pytest.skip("this processor has only the portable set")
    portable, c = library.FOLDER / "libpath_fast_portable.so", torch.randn(1, 9, 32)
    (request.getfixturevalue("unbuilt") / portable.name).symlink_to(portable)
    with pytest.warns(path_fast.SlowPathWarning, match="running portable: the .* kernels were not built"):
        path_fast.Thinker(32, 2, **SHORT)(c)
    monkeypatch.setenv(library.VARIABLE, "sse9")
    with pytest.raises(path_fast.BackendError, match="PATH_FAST_ISA is 'sse9', and this processor has only"):
        path_fast.Thinker(32, 2, **SHORT, backend="cpu")(c)


@torch.no_grad()
def test_a_wrong_kernel_is_refused_on_first_use(monkeypatch):
    monkeypatch.setattr(self_check, "_passed", set())
    monkeypatch.setattr(thinker, "apply", lambda *args, real=thinker.apply: 1.001 * real(*args))
    with pytest.raises(path_fast.KernelMismatchError, match=r"the fused Thinker \(.*, fp32\) is wrong"):
        pair()[0](torch.randn(1, 9, 64))


@torch.no_grad()
def test_bf16_beside_an_idle_matrix_unit_is_named(monkeypatch):
    if not library.current().instruction_set.has_bf16:
        pytest.skip("this processor has no bf16")
    with_amx = [*library.supported(), INSTRUCTION_SETS["amx"]]
    monkeypatch.setattr(library, "supported", lambda: with_amx)
    with pytest.warns(path_fast.SlowPathWarning, match="bf16 without AMX"):
        pair(256)[0](torch.randn(1, 9, 256).bfloat16())


def test_a_tapes_memory_comes_back_only_when_nothing_holds_it(monkeypatch):
    monkeypatch.setattr(recycling, "_spare", deque())
    first = recycling.recycled(512, 1024)
    view, address = first[3], first.data_ptr()
    del first
    second = recycling.recycled(512, 1024)
    assert second.data_ptr() != address
    del view
    assert recycling.recycled(1024, 512).data_ptr() == address
    monkeypatch.setattr(recycling, "MOST_KEPT", second.nbytes)
    del second
    assert len(recycling._spare) == 1
