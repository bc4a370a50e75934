import pytest
import torch
from diffusers import DDIMPipeline, DDIMScheduler, DDPMScheduler, UNet2DConditionModel, UNet2DModel
from support import DEVICE, DTYPE, FUSED, assert_matches, randn

import path_fast
from path_fast.engine.denoiser import GUIDED, Denoiser
from path_fast.reference import painter
from path_fast.sampling import PaThPipeline, Schedule, Steering

THINKER = {"hidden_size": 16, "num_heads": 1, "num_layers": 1, "h_cycles": 1, "l_cycles": 1, "n_sup": 1}
SHAPES = {"sample_size": 8, "in_channels": 3, "out_channels": 3, "layers_per_block": 1, "norm_num_groups": 8}


def plain(down=("DownBlock2D",) * 2, widths=(16, 24), **config):
    up = [kind.replace("Down", "Up") for kind in reversed(down)]
    return UNet2DModel(**SHAPES | config, block_out_channels=widths, down_block_types=down, up_block_types=up)


def conditional(**config):
    blocks = {"down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"), "block_out_channels": (16, 24)}
    blocks |= {"up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"), "cross_attention_dim": 12}
    return UNet2DConditionModel(**SHAPES | blocks | config)


LABEL, TEXT = {"class_labels": torch.tensor([2])}, {"encoder_hidden_states": torch.ones(1, 3, 12)}
NO_TEXT = {"encoder_hidden_states": torch.zeros(1, 1, 12)}
PAINTERS = {
    "attention": (lambda: plain(("DownBlock2D", "AttnDownBlock2D"), center_input_sample=True), {}),
    "skip blocks": (lambda: plain(("SkipDownBlock2D",) * 2, (16, 32), time_embedding_type="fourier"), {}),
    "classes, variance": (lambda: plain(num_class_embeds=3, out_channels=6, mid_block_type=None), LABEL),
    "conditional": (lambda: conditional(layers_per_block=(2, 1), in_channels=4, out_channels=4), NO_TEXT),
    "with a text": (conditional, TEXT),
}


def pipeline(unet, **settings):
    steering = Steering.for_painter(unet, grid=2, encoder_widths=(64, 32, 32), **THINKER | settings)
    pipe = PaThPipeline(steering, unet, DDIMScheduler(num_train_timesteps=100, steps_offset=1))
    pipe.set_progress_bar_config(disable=True)
    return pipe


def steer_for_real(pipe):
    for parameter in pipe.steering.adapter.zero_convs.parameters():
        torch.nn.init.normal_(parameter, std=0.2)


@pytest.mark.parametrize(("build", "conditions"), PAINTERS.values(), ids=PAINTERS)
@torch.no_grad()
def test_it_is_the_unet_until_the_thinker_steers(build, conditions):
    pipe = pipeline(unet := build())
    pipe.painter_conditions = conditions
    x, t = torch.rand(2, unet.config.in_channels, 8, 8), torch.tensor([7])
    own = unet(x, t, **{name: torch.cat([one, one]) for name, one in conditions.items()}).sample
    controls, no_shift = (
        pipe.steering.adapter(torch.randn(2, 4, 11)),
        torch.zeros(1, unet.config.block_out_channels[-1]),
    )
    torch.testing.assert_close(painter.ascend(unet, painter.descend(unet, x, t, conditions), controls, no_shift), own)

    def solve():
        return pipe(x, Schedule((1, 0)), generator=torch.Generator().manual_seed(0)).images

    unsteered = solve()
    steer_for_real(pipe)
    assert unsteered.shape == x.shape
    assert (solve() - unsteered).abs().max() > 0.01


def test_a_predicted_variance_is_not_guided(monkeypatch):
    pipe, seen, step = pipeline(plain(out_channels=6)), [], DDPMScheduler.step
    steer_for_real(pipe)
    pipe.scheduler = DDPMScheduler(variance_type="learned_range")
    monkeypatch.setattr(DDPMScheduler, "step", lambda *given, **named: seen.append(given[1]) or step(*given, **named))
    for guidance in (1, 3):
        pipe(torch.ones(1, 3, 8, 8), Schedule((1,)), guidance_scale=guidance, generator=torch.Generator())
    assert torch.equal(seen[0][:, 3:], seen[1][:, 3:])
    assert (seen[0][:, :3] - seen[1][:, :3]).abs().max() > 1e-3


def test_flops_are_counted_for_a_painter_built_with_positional_arguments():
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [32]}
    by_place, by_name = UNet2DModel(8, 1, 1, **blocks), UNet2DModel(8, in_channels=1, out_channels=1, **blocks)
    assert pipeline(by_place).flops() == pipeline(by_name).flops()


@pytest.mark.parametrize("backend", FUSED)
def test_a_conditional_painter_is_saved_counted_and_reported(tmp_path, backend):
    pipeline(conditional(layers_per_block=(2, 1))).save_pretrained(tmp_path)
    pipe = PaThPipeline.from_pretrained(tmp_path).to(DEVICE).run_on(backend)
    with pytest.raises(ValueError, match=r"is conditional: set pipe.painter_conditions"):
        pipe(torch.rand(1, 3, 8, 8), Schedule((1,)))
    pipe.painter_conditions = NO_TEXT
    with pytest.warns(path_fast.SlowPathWarning, match="plain PyTorch for encoder, adapter, painter"):
        pipe(torch.rand(1, 3, 8, 8), Schedule((1,)))
    assert (pipe.last_backend.name, pipe.thinker.last_backend.name) == ("reference", backend)
    assert "painter: runs as it is: a UNet2DConditionModel runs whole" in pipe.report()
    assert pipe.flops(Schedule((1,))).executed > 0


@pytest.mark.parametrize(
    ("down", "widths", "fused"),
    [
        (
            ("AttnDownBlock2D", "DownBlock2D"),
            (32, 64),
            "encoder adapter conv_in down_blocks.1 mid_block up_blocks.0 conv_out",
        ),
        (("DownBlock2D",) * 3, (32, 32, 96), "encoder conv_in down_blocks.0 down_blocks.1 up_blocks.2 conv_out"),
        (("DownBlock2D",) * 2, (96, 32), "encoder mid_block"),
    ],
)
@torch.no_grad()
@pytest.mark.parametrize("backend", FUSED)
def test_blocks_without_kernels_run_between_fused_ones(down, widths, fused, backend):
    if backend == "cpu":  # it has kernels for 96 channels
        widths = tuple(48 if width == 96 else width for width in widths)
    pipe, dtype = (
        pipeline(plain(down, widths, norm_num_groups=16)).run_on(backend),
        torch.float32 if backend == "cpu" else DTYPE,
    )
    steer_for_real(pipe)
    lines = pipe.report().splitlines()
    assert [line[:-7].removeprefix("painter.") for line in lines if line.endswith(": fused")] == fused.split()

    pipe.to(DEVICE, dtype, silence_dtype_warnings=True)
    modules, ran = (pipe.steering.encoder, pipe.steering.adapter, pipe.painter), set()
    inputs = (randn(2, 4, 11, dtype=dtype), randn(2, 3, 8, 8, dtype=dtype), torch.tensor([35], device=DEVICE))

    def step(denoiser, logits, x_t, t):
        denoiser.steer(GUIDED, logits)
        return denoiser.paint(x_t, t)[0]

    with pytest.warns(path_fast.SlowPathWarning):
        opened = pipe._denoiser(2)
    with opened as denoiser:
        for name, module in pipe.painter.named_modules():
            module.register_forward_hook(lambda *_, name=name: ran.add(name))
        picture = step(denoiser, *inputs)
    for line in lines[2:]:
        assert (line.partition(":")[0].removeprefix("painter.") in ran) == ("runs as it is" in line), line
    assert_matches(picture, lambda *all: step(Denoiser(*all[:3]), *all[3:]), *modules, *inputs)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: plain(sample_size=(8, 16)), "give image_size"),
        (lambda: plain(sample_size=9), "a multiple of 2"),
        (lambda: plain(out_channels=1), "takes 3 and gives 1"),
    ],
)
def test_a_painter_that_cannot_be_steered_is_refused(build, cause):
    with pytest.raises(ValueError, match=cause):
        pipeline(build())


def test_an_untrained_steering_paints_what_diffusers_paints(tmp_path):
    pipeline(plain(widths=(32, 32))).save_pretrained(tmp_path)
    pipe = PaThPipeline.from_pretrained(tmp_path)
    theirs = DDIMPipeline(pipe.painter, pipe.scheduler)(
        2, torch.Generator().manual_seed(0), num_inference_steps=4, output_type="np"
    )
    ours = pipe(torch.rand(2, 3, 8, 8), "quick", 4, generator=torch.Generator().manual_seed(0), output_type="np")
    assert abs(ours.images - theirs.images).max() < 1e-4
    assert tuple(path_fast.load_pipeline("cpu", name="sudoku-path").steering.config.pixel_range) == (0, 1)
