import functools
import json
from collections import Counter

import nvtx
import pytest
import torch
from diffusers import DDPMScheduler, EulerDiscreteScheduler
from miniature import SIZE, miniature, pictures
from support import DEVICE
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from path_fast import PaThPipeline, Schedule
from path_fast.reference import painter, sampler

SCHEDULES = [Schedule.standard(2, 4), Schedule.efficient(2, 4), Schedule.quick(2, 3), Schedule((2, 0, 1, 2))]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@torch.no_grad()
def as_the_paper_does(pipe, puzzles, schedule, guidance=2.0):
    generator = seeded()
    paint = functools.partial(painter.paint, pipe.painter, pipe.steering.adapter)
    noise = torch.randn(puzzles.shape, generator=generator).to(puzzles.device)
    models = (pipe.steering.encoder, pipe.thinker, paint, pipe.scheduler)
    return sampler.sample(*models, puzzles, noise, schedule.thinks, schedule.carry, guidance, generator)


@pytest.mark.parametrize("schedule", SCHEDULES, ids=str)
@pytest.mark.parametrize(
    ("ddpm", "encoder_timestep", "guidance"), [(False, False, 2), (True, True, 3), (True, False, 1)]
)
def test_the_savings_change_no_result(schedule, ddpm, encoder_timestep, guidance):
    pipe, puzzles = miniature(encoder_timestep=encoder_timestep), pictures(3)
    if ddpm:
        pipe.scheduler = DDPMScheduler.from_config(pipe.scheduler.config)
    images = pipe(puzzles, schedule, guidance_scale=guidance, generator=seeded()).images
    torch.testing.assert_close(images, as_the_paper_does(pipe, puzzles, schedule, guidance), atol=1e-4, rtol=0)
    assert ((images > 0) & (images < 1)).float().mean() > 0.5


def test_the_fused_pipeline_paints_what_the_reference_paints():
    pipe, puzzles, schedule = miniature().to(DEVICE), pictures(1).to(DEVICE), Schedule((1, 1), carry=True)
    images = pipe.run_on("triton")(puzzles, schedule, generator=seeded()).images
    assert pipe.last_backend.name == pipe.thinker.last_backend.name == "triton"
    torch.testing.assert_close(
        images, as_the_paper_does(pipe.run_on("reference"), puzzles, schedule), atol=1e-4, rtol=0
    )


def test_a_seed_fixes_the_picture_and_a_seed_each_frees_it_from_its_batch():
    pipe, puzzles = miniature(), pictures(2)
    both = pipe(puzzles, generator=[seeded(1), seeded(2)]).images
    assert torch.equal(both, pipe(puzzles, generator=[seeded(1), seeded(2)]).images)
    torch.testing.assert_close(both[1:], pipe(puzzles[1:], generator=seeded(2)).images, atol=1e-4, rtol=0)
    assert (both[1:] - pipe(puzzles[1:], generator=seeded(3)).images).abs().max() > 0.01


def test_pictures_go_in_and_out_in_several_forms():
    pipe = miniature()
    drawn = pipe(pictures(2), output_type="pil").images
    assert [(picture.mode, picture.size) for picture in drawn] == [("L", (SIZE, SIZE))] * 2
    assert pipe(drawn, output_type="np", return_dict=False)[0].shape == (2, SIZE, SIZE, 1)
    assert pipe(drawn[0].convert("RGB")).images.shape == (1, 1, SIZE, SIZE)
    assert pipe(pictures(0)).images.shape == (0, 1, SIZE, SIZE)


def test_progress_goes_to_standard_error(capsys):
    pipe = miniature()
    pipe.set_progress_bar_config()
    pipe(pictures(1), "standard", num_inference_steps=3)
    assert "3/3" in capsys.readouterr().err


def test_ranges_nest_from_denoising_step_to_block(monkeypatch):
    stack, paths = [], Counter()

    class Recorded:
        def __init__(self, name, domain):
            self.name = name

        def __enter__(self):
            stack.append(self.name)
            paths["/".join(stack)] += 1

        def __exit__(self, *_):
            stack.pop()

    pipe, puzzles = miniature().to(DEVICE).run_on("triton", graphs=False), pictures(1)
    monkeypatch.setattr(nvtx, "annotate", Recorded)
    pipe(puzzles, Schedule((2,)), guidance_scale=1)
    assert paths["denoising step/think/round/update z/block"] >= 2
    assert paths["denoising step/painter/up path/resnet"] == 4


@pytest.mark.parametrize("schedule", SCHEDULES, ids=str)
def test_flops_are_what_a_counter_sees(schedule):
    pipe, puzzles = miniature(), pictures(3)
    flops = pipe.flops(schedule, batch=3)
    # The counter does not know the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        pipe(puzzles, schedule)
    assert flops.executed == pytest.approx(counter.get_total_flops() / 3, rel=0.005)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        as_the_paper_does(pipe, puzzles, schedule)
    assert flops.authors == pytest.approx(counter.get_total_flops() / 3, rel=0.005)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"puzzles": torch.zeros(1, 1, 20, 20)}, r"shape \(batch, 1, 16, 16\)"),
        ({"puzzles": torch.zeros(1, 1, 16, 16, dtype=torch.uint8)}, "float pictures"),
        ({"puzzles": torch.full((1, 1, 16, 16), 255.0)}, r"must lie in \[0, 1\]"),
        ({"puzzles": torch.full((1, 1, 16, 16), torch.nan)}, "got nan"),
        ({"schedule": "fast"}, "one of standard, efficient, quick"),
        ({"schedule": Schedule((1,)), "n_sup": 2}, "already fixes"),
        ({"num_inference_steps": 101}, "at most 100"),
        ({"generator": [seeded(), seeded()]}, "2 generators for 1 puzzles"),
        ({"guidance_scale": float("nan")}, "finite"),
        ({"output_type": "latent"}, "output_type"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        miniature()(**{"puzzles": pictures(1)} | arguments)


def test_other_schedulers_are_refused():
    pipe = miniature()
    pipe.scheduler = EulerDiscreteScheduler()
    with pytest.raises(TypeError, match="DDIM or DDPM"):
        pipe(pictures(1))


def test_a_saved_pipeline_comes_back_whole(tmp_path):
    pipe, puzzles = miniature(bridge="normalized"), pictures(1)
    pipe.scheduler = DDPMScheduler.from_config(pipe.scheduler.config)
    pipe.save_pretrained(tmp_path / "model")
    loaded = PaThPipeline.from_pretrained(tmp_path / "model")
    for name in ("steering", "painter"):
        saved, read = (getattr(either, name).state_dict() for either in (pipe, loaded))
        torch.testing.assert_close(read, saved, atol=0, rtol=0)
    before, after = (either(puzzles, generator=seeded()).images for either in (pipe, loaded))
    torch.testing.assert_close(after, before, atol=1e-4, rtol=0)
    assert {path.name for path in (tmp_path / "model").iterdir()} == {"model_index.json", *pipe.components}


def test_a_failed_save_leaves_the_old_model(tmp_path, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def full_disk(*_, **__):
        raise OSError("No space left on device")

    miniature().save_pretrained(tmp_path)
    before = contents()
    monkeypatch.setattr(PaThPipeline, "save_config", full_disk)
    with pytest.raises(OSError, match="No space"):
        miniature().save_pretrained(tmp_path)
    assert contents() == before


def test_pickled_weights_are_not_read(tmp_path):
    pipe = miniature()
    pipe.save_pretrained(tmp_path)
    (tmp_path / "painter" / "diffusion_pytorch_model.safetensors").unlink()
    pipe.painter.save_pretrained(tmp_path / "painter", safe_serialization=False)
    with pytest.raises(OSError, match="safetensors"):
        PaThPipeline.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("edit", "message"), [({"format_version": 2}, "format version 2"), ({"num_layers": 2}, "thinker.L_level.layers.1")]
)
def test_a_newer_or_incomplete_model_is_refused(tmp_path, edit, message):
    miniature().save_pretrained(tmp_path)
    config = tmp_path / "steering" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | edit))
    with pytest.raises(ValueError, match=message):
        PaThPipeline.from_pretrained(tmp_path)
