"""The adapter and the Painter, recorded once and replayed as one call each."""

import copy
import gc
import pickle
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from small_model import small_model
from torch import nn

import path_fast
from path_fast.engine.backends.cpu import replays
from path_fast.engine.denoiser import GUIDED, NULL, Denoiser
from path_fast.engine.self_check import relative_error
from path_fast.kernels.cpu import cores, library, tape, timing
from path_fast.kernels.cpu.painter import PainterKernels

pytestmark = pytest.mark.usefixtures("poisoned")

WINOGRAD_ERROR = 3e-6
WINOGRAD_IN_BF16 = 2.5  # times the error of PyTorch: rounding at its points counts about five times
MODELS = ["small_model", "sudoku-search", "maze-mini"]


@pytest.fixture
def calls(monkeypatch):
    """The names of the library's calls."""
    names, real = [], library.Library.call

    def call(self, name, *args, **named):
        names.append(name)
        real(self, name, *args, **named)

    monkeypatch.setattr(library.Library, "call", call)
    return names


def loaded(name):
    if name == "one that sees pixels":
        return small_model(puzzle_pixels=True)
    return small_model() if name == "small_model" else path_fast.load_pipeline("cpu", name=name)


def inputs(pipe, batch):
    steering = pipe.steering
    logits = 3 * torch.randn(batch, steering.encoder.length, steering.adapter.cue_channels)
    return torch.randn(batch, *steering.picture_shape), logits, logits[:1].neg()


@torch.no_grad()
def step(denoiser, x_t, logits, null_logits, t=35):
    denoiser.steer(GUIDED, logits)
    denoiser.steer(NULL, null_logits)
    return torch.stack(denoiser.predict(x_t, torch.tensor([t])), dim=1)


def fused(pipe, *given, t=35):
    with pipe._denoiser(len(given[0])) as denoiser:
        return step(denoiser, *given, t)


def assert_exact(pipe, ours, *given, t=35):
    parts = (nn.Module.double(copy.deepcopy(part)) for part in (pipe.steering.adapter, pipe.painter))
    exact = step(Denoiser(None, *parts), *(tensor.double() for tensor in given), t)
    assert relative_error(ours, exact) < WINOGRAD_ERROR


@pytest.mark.parametrize("name", [*MODELS, "one that sees pixels"])
def test_one_tape_serves_other_batches_and_timesteps(name, calls):
    pipe = loaded(name)
    fused(pipe, *inputs(pipe, 2))
    tapes, given = dict(replays.replays_of(pipe)._prepared.tapes), inputs(pipe, 5)
    calls.clear()
    assert_exact(pipe, fused(pipe, *given, t=7), *given, t=7)
    assert [name for name in calls if name != "fingerprint"] == ["replay"] * 3
    assert replays.replays_of(pipe)._prepared.tapes == tapes


@pytest.mark.parametrize("name", MODELS)
def test_a_picture_is_the_same_in_any_batch_on_any_threads_and_without_a_tape(name, threads, calls):
    pipe = loaded(name)
    x_t, logits, null_logits = given = inputs(pipe, 11)
    together = fused(pipe, *given)
    assert torch.equal(fused(pipe, x_t[9:10], logits[9:10], null_logits), together[9:10])
    calls.clear()
    with timing.recording():
        assert torch.equal(fused(pipe, *given), together)
    assert "replay" not in calls
    threads(3)
    assert torch.equal(fused(pipe, *given), together)


def test_patches_go_in_and_out_on_the_kernels():
    pipe = loaded("sudoku-search")
    with timing.recording() as recorded:
        fused(pipe, *inputs(pipe, 1))
    assert recorded.calls["conv 3×3, 256 to 64, at 9"] == 1
    assert recorded.calls["conv 3×3, 64 to 256, at 9"] == 2


CHANGES = {
    "a filter": lambda pipe: pipe.painter.conv_in.weight.data.neg_(),
    "a bias's memory": lambda pipe: setattr(pipe.painter.conv_out.bias, "data", torch.ones(1)),
    "a shortcut's bias": lambda pipe: pipe.painter.up_blocks[0].resnets[1].conv_shortcut.bias.data.normal_(),
    "the attention": lambda pipe: pipe.painter.mid_block.attentions[0].to_v.weight.data.mul_(9),
    "the time embedding": lambda pipe: pipe.painter.time_embedding.linear_2.bias.data.add_(1),
    "the adapter": lambda pipe: pipe.steering.adapter.zero_convs[0].weight.data.neg_(),
    "an eps": lambda pipe: setattr(pipe.painter.conv_norm_out, "eps", 1.0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_it_follows_a_change_of(change):
    given = inputs(pipe := small_model(), 2)
    before = fused(pipe, *given)
    CHANGES[change](pipe)
    after = fused(pipe, *given)
    assert relative_error(after, before) > 1e-3
    assert_exact(pipe, after, *given)


def test_a_change_under_an_open_denoiser_does_not_outlast_its_undoing():
    given, bias = inputs(pipe := small_model(), 2), pipe.painter.conv_in.bias
    with pipe._denoiser(2) as denoiser:
        denoiser.steer(GUIDED, given[1])
        bias.data.neg_()
        step(denoiser, *given)
        bias.data.neg_()
    assert_exact(pipe, fused(pipe, *given), *given)


def test_controls_of_another_batch_are_refused():
    x_t, logits, null_logits = inputs(pipe := small_model(), 3)
    fused(pipe, x_t, logits, null_logits)
    with pytest.raises(ValueError, match="a batch of 2"):
        fused(pipe, x_t, logits[:2], null_logits)


def test_threads_share_a_pipeline():
    pipe = small_model()
    batches = [inputs(pipe, 1 + index % 4) for index in range(16)]
    with ThreadPoolExecutor(4) as pool:
        at_once = list(pool.map(lambda given: fused(pipe, *given), batches))
    assert all(torch.equal(fused(pipe, *given), ours) for given, ours in zip(batches, at_once, strict=True))


def test_tapes_go_with_their_owner_and_not_into_its_copies():
    given = inputs(pipe := small_model(), 2)
    before = fused(pipe, *given)
    assert torch.equal(fused(copy.deepcopy(pipe), *given), before)
    pickle.dumps(pipe)
    released = weakref.ref(replays.replays_of(pipe))
    pipe.release_graphs()
    assert released() is None
    fused(pipe, *given)
    dropped = weakref.ref(replays.replays_of(pipe))
    del pipe
    gc.collect()
    assert dropped() is None


def test_memory_is_used_again_along_the_walk():
    fused(pipe := loaded("maze-mini"), *inputs(pipe, 2))
    largest = max(each.scratch_bytes for each in replays.replays_of(pipe)._prepared.tapes.values())
    assert 3 < largest / (48 * 48 * 32 * 4) < 8


def test_work_in_pytorch_cannot_slip_past_a_tape():
    def walk(recorder, x):
        return [PainterKernels(library.current()).onto(recorder).measure(2 * x)]

    with pytest.raises(RuntimeError, match="cannot be recorded"):
        tape.Tape(walk, [torch.randn(2, 3, 3, 32)])


def test_ctrl_c_ends_a_replay():
    layer, x, bias = nn.Conv2d(32, 32, 3, padding=1), torch.zeros(64, 48, 48, 32), nn.Parameter(torch.ones(32))
    out = torch.zeros_like(x)

    def walk(recorder, x, out):
        kernels = PainterKernels(library.current()).onto(recorder)
        for _ in range(2000):
            kernels.first_conv(layer, x.permute(0, 3, 1, 2))
        kernels._combine(x, None, out, bias=bias)
        return []

    long, before = tape.Tape(walk, [x, out]), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            long.replay(library.current(), [x, out], 64, tape.Scratch())
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert not out.any()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_narrow_painter_is_nearly_as_exact_as_pytorchs(name, dtype):
    """In float32 it is `precision` that asks for bf16."""
    pipe, has_bf16 = loaded(name), library.current().instruction_set.has_bf16
    if dtype == torch.float32:
        pipe.run_on("cpu", precision="int8")
    parts, narrow = (pipe.steering.adapter, pipe.painter), torch.bfloat16 if dtype == torch.float32 else dtype
    for part in (pipe.steering, pipe.painter):
        nn.Module.to(part, dtype)
    given = [each.to(dtype) for each in inputs(pipe, 2)]
    plain, exact = (
        step(
            Denoiser(None, *(nn.Module.to(copy.deepcopy(part), own) for part in parts)),
            *(each.to(own) for each in given),
        )
        for own in (narrow, torch.float64)
    )
    ours = fused(pipe, *given)
    assert pipe.last_backend.reason.endswith("bf16" if has_bf16 and narrow == torch.bfloat16 else "fp32")
    assert ours.dtype == dtype
    assert relative_error(ours, exact) < WINOGRAD_IN_BF16 * relative_error(plain, exact)
    with timing.recording():  # call by call
        assert torch.equal(fused(pipe, *given), ours)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_step_is_the_same_however_finely_it_is_split(precision):
    pipe = loaded("maze-mini").run_on("cpu", precision=precision)
    given = inputs(pipe, 3)
    usual = fused(pipe, *given)
    for threads in (1, 7, 64):
        with cores.traced(threads):
            assert torch.equal(fused(pipe, *given), usual)
