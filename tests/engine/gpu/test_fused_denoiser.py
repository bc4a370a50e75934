import pytest
import torch
from small_model import SIZE, pictures, small_model
from support import BACKENDS, DEVICE, DTYPE, assert_matches, randn

import path_fast
from path_fast.engine import fused_unet, self_check
from path_fast.engine.backends.gpu import LIMITS
from path_fast.engine.backends.gpu.denoiser import fused_denoiser
from path_fast.engine.backends.gpu.graphs import GraphCache
from path_fast.engine.backends.gpu.painter import PainterKernels
from path_fast.engine.denoiser import GUIDED, NULL, Denoiser
from path_fast.engine.painter_limits import unsupported
from path_fast.kernels import conv
from path_fast.reference.unet import UNet


def parts(pipe):
    pipe = pipe.to(DEVICE, DTYPE, silence_dtype_warnings=True)
    return pipe.steering.encoder, pipe.steering.adapter, pipe.painter


def guided_step(denoiser, logits, null_logits, x_t, t):
    denoiser.steer(GUIDED, logits)
    denoiser.steer(NULL, null_logits)
    return torch.stack(denoiser.paint(x_t, t))


@torch.no_grad()
def check(modules, backend, batch, cache=None):
    encoder, adapter, _ = modules
    puzzle, x_t = randn(2, batch, 1, adapter.image_size, adapter.image_size)
    t, cue = torch.tensor([35], device=DEVICE), (encoder.grid**2, adapter.cue_channels)
    step = (3 * randn(batch, *cue), 3 * randn(1, *cue), x_t, t)
    with fused_denoiser(Denoiser(*modules), backend, batch, cache) as denoiser:
        assert_matches(
            denoiser.encode(puzzle, x_t, t), lambda encoder, *inputs: encoder(*inputs), encoder, puzzle, x_t, t
        )
        assert_matches(
            guided_step(denoiser, *step), lambda *all: guided_step(Denoiser(*all[:3]), *all[3:]), *modules, *step
        )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.usefixtures("poisoned")
@pytest.mark.slow
@pytest.mark.parametrize("puzzle_pixels", [False, True])
def test_a_small_model_matches_the_reference(backend, puzzle_pixels, monkeypatch):
    monkeypatch.setattr("path_fast.engine.backends.gpu.denoiser.PICTURES_A_PASS", 2)
    pipe = small_model(puzzle_pixels=puzzle_pixels, out_features=40 if puzzle_pixels else 11)
    check(parts(pipe), backend, batch=1 if puzzle_pixels else 3)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.slow
def test_the_stand_in_for_diffusers_unet_is_fused_too(backend):
    encoder, adapter, theirs = parts(small_model())
    (ours := UNet.from_config(theirs.config).to(DEVICE, DTYPE).eval()).load_state_dict(theirs.state_dict())
    assert unsupported(Denoiser(encoder, adapter, ours)) is None
    check((encoder, adapter, ours), backend, batch=1)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.slow
@torch.no_grad()
def test_the_default_models_painter_matches_the_reference(backend):
    modules = _, adapter, unet = parts(path_fast.load_pipeline("cpu"))
    cue, t = randn(2, 81, adapter.cue_channels), torch.tensor([35], device=DEVICE)
    step = (cue, -cue[:1], randn(2, unet.config.in_channels, 9, 9), t)
    with fused_denoiser(Denoiser(*modules), backend, 2, None) as denoiser:
        fused = guided_step(denoiser, *step)
    assert_matches(fused, lambda *all: guided_step(Denoiser(*all[:3]), *all[3:]), *modules, *step)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_shipped_model_matches_the_reference_through_graphs(backend):
    modules, cache = parts(path_fast.load_pipeline(name="sudoku-path")), GraphCache(2)
    for batch in (1, 33, 34, 1):  # the last two are replays
        check(modules, backend, batch, cache)


@pytest.mark.gpu
@torch.no_grad()
def test_no_add_or_concatenation_runs_in_the_up_path():
    _, adapter, unet = parts(path_fast.load_pipeline(name="sudoku-path"))
    fused = fused_unet.FusedUNet(unet, PainterKernels("triton"), LIMITS)
    trunk = fused.descend(randn(2, 1, 144, 144), torch.tensor([35], device=DEVICE))
    controls = adapter(randn(2, 81, 11))
    *skips, mid = (control.permute(0, 2, 3, 1).contiguous() for control in (*controls.skips, controls.mid))
    with torch.profiler.profile() as profile:
        fused.ascend(trunk, type(controls)(skips, mid), randn(1, 64))
    names = [event.name for event in profile.events()]
    assert "aten::cat" not in names
    assert names.count("aten::add") == 1  # the last convolution's bias


def test_a_wrong_kernel_is_refused_on_first_use(monkeypatch):
    monkeypatch.setattr(self_check, "_passed", set())
    monkeypatch.setattr(fused_unet.FusedUNet, "self_attention", lambda _, layer, x: x._replace(values=-x.values))
    pipe = small_model().run_on("triton")
    parts(pipe)
    with pytest.raises(path_fast.KernelMismatchError, match="the fused Painter is wrong"):
        pipe(pictures(1))


@pytest.mark.gpu
@torch.no_grad()
def test_graphs_outlive_those_of_another_pipeline():
    """They would not if the two shared a workspace of cuBLAS."""
    modules, (first, second) = parts(path_fast.load_pipeline(name="sudoku-path")), (GraphCache(2), GraphCache(2))
    for cache in (first, second):
        check(modules, "triton", 2, cache)
    first.shrink(0)
    torch.cuda.empty_cache()
    check(modules, "triton", 2, second)


@torch.no_grad()
def test_autocast_has_no_effect(monkeypatch):
    monkeypatch.setattr("path_fast.engine.backends.gpu.denoiser._check", lambda *_: None)
    seen = []

    def note(*_):
        seen.append(torch.is_autocast_enabled(DEVICE.type))
        return randn(1, 1, SIZE, SIZE)

    for name in (
        "fused_steering.encode",
        "fused_steering.steer",
        "fused_unet.FusedUNet.descend",
        "fused_unet.FusedUNet.ascend",
    ):
        monkeypatch.setattr(f"path_fast.engine.{name}", note)
    x_t, t = randn(1, 1, SIZE, SIZE), torch.tensor([35], device=DEVICE)
    with torch.autocast(DEVICE.type), fused_denoiser(Denoiser(*parts(small_model())), "triton", 1, None) as denoiser:
        denoiser.encode(x_t, x_t, t)
        denoiser.steer(GUIDED, randn(1, 4, 11))
        denoiser.paint(x_t, t)
        assert torch.is_autocast_enabled(DEVICE.type)
    assert seen == [False] * 4


def test_tf32_in_cudnn_is_not_taken_for_a_wrong_kernel(monkeypatch):
    def in_tf32(layer, x, real=conv.bare_conv):
        return real(layer, x.half().float())  # the two have as many digits

    monkeypatch.setattr(self_check, "_passed", set())
    monkeypatch.setattr(conv, "bare_conv", in_tf32)
    monkeypatch.setattr(
        "path_fast.engine.backends.gpu.denoiser.check_once",
        lambda what, *rest: what == "encoder" and self_check.check_once(what, *rest),  # the Painter's takes long
    )
    with fused_denoiser(Denoiser(*(part.float() for part in parts(small_model()))), "triton", 1, None):
        assert len(self_check._passed) == 1


def test_weights_in_two_dtypes_are_refused():
    encoder, adapter, unet = parts(small_model())
    denoiser = fused_denoiser(Denoiser(encoder, adapter.float(), unet), "triton", 1, None)
    with pytest.raises(ValueError, match=r"but the adapter has torch\.float32"), denoiser:
        pass


def test_a_painter_that_cannot_be_fused_is_named():
    encoder, adapter, unet = parts(small_model())
    assert unsupported(Denoiser(encoder, adapter, unet)) is None
    unet.register_to_config(act_fn="gelu")
    assert unsupported(Denoiser(encoder, adapter, unet)) == "the fused Painter needs act_fn='silu', not 'gelu'"
