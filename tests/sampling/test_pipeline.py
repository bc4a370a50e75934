import functools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import nvtx
import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler, EulerDiscreteScheduler
from PIL import Image
from small_model import SIZE, pictures, small_model
from support import DEVICE
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from path_fast import Schedule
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
    pipe, puzzles = small_model(encoder_timestep=encoder_timestep), pictures(3)
    if ddpm:
        pipe.scheduler = DDPMScheduler.from_config(pipe.scheduler.config)
    expected = as_the_paper_does(pipe.run_on("reference"), puzzles, schedule, guidance)
    for backend, atol in (("reference", 1e-4), ("auto", 5e-4)):  # guidance magnifies the kernels' other rounding
        images = pipe.run_on(backend)(puzzles, schedule, guidance_scale=guidance, generator=seeded()).images
        torch.testing.assert_close(images, expected, atol=atol, rtol=0)
    assert ((images > 0) & (images < 1)).float().mean() > 0.5


@pytest.mark.triton
def test_the_fused_pipeline_paints_what_the_reference_paints():
    pipe, puzzles, schedule = small_model().to(DEVICE), pictures(1).to(DEVICE), Schedule((1, 1), carry=True)
    images = pipe.run_on("triton")(puzzles, schedule, generator=seeded()).images
    assert pipe.last_backend.name == pipe.thinker.last_backend.name == "triton"
    torch.testing.assert_close(
        images, as_the_paper_does(pipe.run_on("reference"), puzzles, schedule), atol=1e-4, rtol=0
    )


def test_a_seed_fixes_the_picture_and_a_seed_each_frees_it_from_its_batch():
    pipe, puzzles = small_model(), pictures(2)
    both = pipe(puzzles, generator=[seeded(1), seeded(2)]).images
    assert torch.equal(both, pipe(puzzles, generator=[seeded(1), seeded(2)]).images)
    torch.testing.assert_close(both[1:], pipe(puzzles[1:], generator=seeded(2)).images, atol=1e-4, rtol=0)
    assert (both[1:] - pipe(puzzles[1:], generator=seeded(3)).images).abs().max() > 0.01


def test_pictures_go_in_and_out_in_several_forms():
    pipe = small_model()
    drawn = pipe(pictures(2), output_type="pil").images
    assert [(picture.mode, picture.size) for picture in drawn] == [("L", (SIZE, SIZE))] * 2
    assert pipe(tuple(drawn), output_type="np", return_dict=False)[0].shape == (2, SIZE, SIZE, 1)
    assert pipe(drawn[0].convert("RGB")).images.shape == (1, 1, SIZE, SIZE)
    assert pipe(pictures(0)).images.shape == pipe(()).images.shape == (0, 1, SIZE, SIZE)


def test_progress_goes_to_standard_error(capsys):
    pipe = small_model()
    pipe.set_progress_bar_config()
    pipe(pictures(1), "standard", num_inference_steps=3)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.triton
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

    pipe, puzzles = small_model().to(DEVICE).run_on("triton", graphs=False), pictures(1)
    monkeypatch.setattr(nvtx, "annotate", Recorded)
    pipe(puzzles, Schedule((2,)), guidance_scale=1)
    assert paths["denoising step/think/round/update z/block"] >= 2
    assert paths["denoising step/painter/up path/resnet"] == 4


@pytest.mark.parametrize("schedule", SCHEDULES, ids=str)
def test_flops_are_what_a_counter_sees(schedule):
    pipe, puzzles = small_model(), pictures(3)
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
        ({"puzzles": [Image.new("L", (16, 16)), Image.new("L", (9, 20))]}, "must be 16 × 16, got 9 × 20"),
        ({"puzzles": Image.new("F", (16, 16))}, "no known range"),
        ({"num_inference_steps": 10**12}, "at most 100"),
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
        small_model()(**{"puzzles": pictures(1)} | arguments)


def test_other_schedulers_are_refused():
    pipe = small_model()
    pipe.scheduler = EulerDiscreteScheduler()
    with pytest.raises(TypeError, match="DDIM or DDPM"):
        pipe(pictures(1))


def test_arguments_of_a_wrong_kind_are_named():
    pipe, puzzles = small_model(), pictures(2)
    for generator in (0, (seeded(), seeded())):
        with pytest.raises(TypeError, match="a list of them"):
            pipe(puzzles, generator=generator)
    with pytest.raises(TypeError, match="PIL pictures; got str"):
        pipe("puzzle.png")
    with pytest.raises(ValueError, match="1 generators for 2 puzzles"):
        pipe.explore(puzzles, 3, generator=[seeded()])
    with pytest.raises(ValueError, match="a draft must hold finite"):
        next(pipe.trace(puzzles, draft=(puzzles * torch.nan, 1)))
    with pytest.raises(ValueError, match="batch must be a positive"):
        pipe.flops(batch=0)


def test_a_part_that_was_assigned_is_checked():
    pipe, unet = small_model(), small_model().painter
    pipe.painter.half()
    with pytest.raises(ValueError, match=r"float32 on cpu, and the Painter torch.float16 on cpu: call pipe.to"):
        pipe(pictures(1))
    pipe.painter = torch.compile(unet, backend="eager")
    with pytest.raises(TypeError, match=r"no torch\.compile wrapper"):
        pipe(pictures(1))
    pipe.painter = unet.from_config(unet.config, layers_per_block=2)
    with pytest.raises(ValueError, match="the adapter is for a Painter of widths and layers"):
        pipe(pictures(1))


@pytest.mark.parametrize(
    ("hint", "scheduler", "message"),
    [
        (None, DDIMScheduler(5, steps_offset=1), "5 steps begin at timestep 5, and the last is 4"),
        (None, DDPMScheduler(variance_type="learned_range"), "also predicts a variance"),
        (30, DDIMScheduler(), "predicts the clean picture, not prediction_type='epsilon'"),
    ],
    ids=["offset", "variance", "hint"],
)
def test_a_scheduler_that_cannot_work_is_refused(hint, scheduler, message):
    pipe = small_model(hint=hint)
    pipe.scheduler = scheduler
    with pytest.raises(ValueError, match=message):
        pipe(pictures(1))


def test_trailing_timesteps_are_as_many_as_were_asked_for():
    pipe = small_model()
    pipe.scheduler = DDIMScheduler(4800, timestep_spacing="trailing")
    timesteps = [moment.t for moment in pipe.trace(pictures(1), Schedule.quick(1, 7), guidance_scale=1)]
    assert timesteps == [4799, 4113, 3428, 2742, 2056, 1370, 685]


def test_a_moment_shows_the_clean_picture_where_the_painter_predicts_noise():
    pipe = small_model()
    pipe.scheduler = DDIMScheduler.from_config(pipe.scheduler.config, prediction_type="epsilon")
    (moment,) = pipe.trace(pictures(1), Schedule((1,)))
    signal = pipe.scheduler.alphas_cumprod[moment.t]
    assert (moment.clean - moment.noisy.clamp(-1, 1)).abs().max() < 5 * (1 - signal).sqrt() < 0.2


def test_pictures_that_are_not_finite_come_with_a_warning():
    pipe = small_model()
    pipe.painter.conv_out.bias.data.fill_(torch.nan)
    with pytest.warns(RuntimeWarning, match="2 of 2 pictures are not finite"):
        pipe(pictures(2), Schedule((1,)))


def test_threads_share_a_pipeline():
    pipe, puzzles = small_model().to(DEVICE), pictures(1)
    pipe.scheduler = DDPMScheduler.from_config(pipe.scheduler.config)

    def solve(steps):
        return pipe(puzzles, Schedule.quick(1, steps), generator=seeded()).images

    alone = [solve(2), solve(3)]
    with ThreadPoolExecutor(2) as pool:
        torch.testing.assert_close(list(pool.map(solve, (2, 3))), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_another_solve_may_run_between_the_steps_of_a_trace(device):
    pipe, (puzzles, others), schedule = small_model().to(device), pictures(2).split(1), Schedule((1, 0))
    alone = pipe(puzzles, schedule, generator=seeded()).images
    trace = pipe.trace(puzzles, schedule, generator=seeded())
    next(trace)
    pipe(others, schedule)
    torch.testing.assert_close(pipe.finished(next(trace).x_t), alone, atol=1e-4, rtol=0)
