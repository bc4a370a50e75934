"""Other couplings, longer token rows and the hint, against the sampler that saves nothing."""

import functools

import pytest
import torch
from small_model import pictures, small_model
from support import DEVICE, DTYPE

from path_fast import Adaptive, PaThPipeline, Schedule, SlowPathWarning
from path_fast.engine.self_check import relative_error
from path_fast.models import Effort
from path_fast.models.painter_thinker import PainterThinker
from path_fast.reference import painter, sampler
from path_fast.sampling import Steering
from path_fast.tasks import Layout
from path_fast.tasks.clevr import Clevr, _synthetic
from path_fast.tasks.sudoku import Sudoku

TINY = {"hidden_size": 32, "num_heads": 1, "num_layers": 1, "h_cycles": 1, "l_cycles": 1, "n_sup": 1}
TINY |= {"encoder_widths": [32], "painter_widths": [32], "painter_layers_per_block": 1}
SUDOKU, CLEVR = Sudoku(puzzles="generated", box=(2, 2), clues=8, cell=8), Clevr(pixels=64)


class EightPixels(Sudoku):
    @property
    def layout(self):
        return Layout(8, 1, 2)


def seeded():
    return torch.Generator().manual_seed(0)


def built(task, **settings):
    model = PainterThinker(**TINY | settings)
    pipe = model.pipeline(model.build(task), Effort())
    for weight in pipe.steering.parameters():
        if not weight.any():  # or the Thinker would have no say
            torch.nn.init.normal_(weight, std=0.05)
    return pipe


@torch.no_grad()
def in_full(pipe, puzzles, schedule):
    """Both branches at the whole batch, with the hint written out."""
    generator, steering, threshold = seeded(), pipe.steering, pipe.steering.config.hint

    def encode(puzzles, x, t):
        if threshold is not None:
            if t < threshold:
                noise = torch.randn(x.shape, generator=generator).to(x.device)
                x = pipe.scheduler.add_noise(x.float(), noise, torch.tensor([threshold])).to(x.dtype)
            x = pipe.finished(painter.unsteered(pipe.painter, x, t.clamp(min=threshold)))
        return steering.encoder(puzzles, x, t)

    noise = torch.randn(len(puzzles), *steering.picture_shape, generator=generator).to(puzzles.device)
    models = (encode, pipe.thinker, functools.partial(painter.paint, pipe.painter, steering.adapter), pipe.scheduler)
    options = {"reset_every": schedule.reset_every, "latent": bool(steering.config.objects)}
    return sampler.sample(*models, puzzles, noise, schedule.thinks, schedule.carry, **options)


def solve_and_compare(pipe, puzzles, schedule):
    """Gives the shape of c at each think."""
    shapes = []
    with pipe.thinker.register_forward_pre_hook(lambda _, given: shapes.append(given[0].shape[:2])):
        images = pipe(puzzles, schedule, generator=seeded()).images
    torch.testing.assert_close(images, in_full(pipe, puzzles, schedule), atol=2e-4, rtol=0)
    assert images.std() > 0.01
    return shapes


def fused_and_compare(pipe, puzzles, schedule, monkeypatch):
    """By the rule for kernels, on the pictures and on every think's logits."""
    for module in ("thinker_check", "denoiser"):  # the check on first use would take as long again
        monkeypatch.setattr(f"path_fast.engine.backends.gpu.{module}.check_once", lambda *_: None)

    def results(solve, backend, dtype):
        logits = []
        pipe.run_on(backend).to(DEVICE, dtype, silence_dtype_warnings=True)
        with pipe.thinker.register_forward_hook(lambda *call: logits.append(call[2].logits)):
            images = solve(puzzles.to(DEVICE, DTYPE).to(dtype))
        assert pipe.thinker.last_backend.name == backend
        return images, torch.stack([each.expand_as(logits[0]) for each in logits]), [each.shape[:2] for each in logits]

    *fused, shapes = results(lambda given: pipe(given, schedule, generator=seeded()).images, "triton", DTYPE)
    plain, exact = (
        results(lambda given: in_full(pipe, given, schedule), "reference", d) for d in (DTYPE, torch.float64)
    )
    for ours, same, truth in zip(fused, plain, exact, strict=False):
        assert relative_error(ours, truth) <= 2 * relative_error(same, truth) < 0.1
    return shapes


@pytest.mark.triton
def test_the_fused_path_at_144_tokens_shares_the_null_branch_but_not_across_timesteps(monkeypatch):
    pipe, puzzles = built(EightPixels(), grid=12, encoder_timestep=True), torch.rand(2, 1, 8, 8)
    assert solve_and_compare(pipe, puzzles, Schedule((1, 1))) == [(2, 144), (1, 144)] * 2
    assert fused_and_compare(pipe, puzzles, Schedule((1,)), monkeypatch) == [(2, 144), (1, 144)]
    assert pipe.last_backend.name == "triton"


@pytest.mark.slow
@pytest.mark.triton
def test_the_fused_path_at_266_tokens_shares_the_null_branch_only_until_the_hint_adds_noise(monkeypatch):
    # With one channel a group, a norm of the null branch's flat picture would magnify nothing but rounding.
    pipe = built(CLEVR, hint=50, encoder_timestep=True, bridge="normalized", painter_widths=[64])
    puzzles, schedule = CLEVR.puzzles(_synthetic.scenes(2, seed=0)), Schedule((1, 1), carry=True)
    assert solve_and_compare(pipe, puzzles, schedule) == [(2, 266), (1, 266), (2, 266), (2, 266)]
    with pytest.warns(SlowPathWarning, match="encoder, adapter, painter"):
        assert fused_and_compare(pipe, puzzles, Schedule((1,)), monkeypatch) == [(2, 266)] * 2


def test_a_hint_keeps_the_null_branch_thinking_and_a_carried_state_can_be_reset():
    rows = [rows for rows, _ in solve_and_compare(small_model(hint=30), pictures(2), Schedule((1, 1, 1)))]
    assert rows == [2, 1, 2, 1, 2, 2]
    pipe, puzzles = built(EightPixels()), torch.rand(1, 1, 8, 8)
    solve_and_compare(pipe, puzzles, Schedule((1, 1, 1), carry=True, reset_every=2))
    always, fresh = (pipe(puzzles, s, generator=seeded()).images for s in (Schedule((1, 1), True, 1), Schedule((1, 1))))
    assert torch.equal(always, fresh)


def test_an_adaptive_solve_takes_the_hint_too():
    pipe, puzzles = small_model(hint=80), pictures(2)
    images = pipe(puzzles, Adaptive(2, steps=2, tolerance=0), generator=seeded()).images
    torch.testing.assert_close(images, in_full(pipe, puzzles, Schedule.quick(2, 2)), atol=2e-4, rtol=0)


@pytest.mark.parametrize("coupling", ["dit", "concat", "none"])
def test_another_coupling_is_steered_and_survives_saving(coupling, tmp_path):
    built(SUDOKU, coupling=coupling, painter_widths=[32] * (1 + (coupling == "concat"))).save_pretrained(tmp_path)
    pipe, puzzles = PaThPipeline.from_pretrained(tmp_path), torch.rand(2, 1, 32, 32)
    solve_and_compare(pipe, puzzles, Schedule((1,)))
    same_noise = pipe(puzzles, Schedule((1,)), generator=[seeded(), seeded()]).images
    assert (same_noise[0] - same_noise[1]).abs().max() > 1e-3
    assert "runs as it is" in pipe.report()
    assert pipe.flops("standard").executed < pipe.flops("standard").authors


def test_an_untrained_token_adapter_leaves_the_dit_as_diffusers_runs_it():
    network = PainterThinker(**TINY | {"coupling": "dit", "painter_layers_per_block": 2}).build(SUDOKU)
    x_t, t = torch.randn(2, 1, 32, 32), torch.tensor([7, 90])
    painted = painter.paint(network.painter, network.adapter, torch.randn(2, 16, 11), x_t, t)
    torch.testing.assert_close(painted, network.painter(x_t, timestep=t).sample)


def test_a_dit_of_another_width_is_refused():
    narrow, wide = (built(SUDOKU, coupling="dit", painter_widths=[width]) for width in (32, 64))
    with pytest.raises(ValueError, match="a DiT of width 32, not 64"):
        PaThPipeline(narrow.steering, wide.painter, narrow.scheduler)


def test_a_trace_ends_where_a_call_does_and_can_begin_from_a_draft():
    pipe, puzzles, schedule = built(EightPixels()), torch.rand(1, 1, 8, 8), Schedule.quick(1, 4)
    whole = list(pipe.trace(puzzles, schedule, generator=seeded()))
    assert torch.equal(whole[-1].x_t.clamp(0, 1), pipe(puzzles, schedule, generator=seeded()).images)
    late = list(pipe.trace(puzzles, schedule, generator=seeded(), draft=(puzzles, 2)))
    assert [moment.t for moment in whole + late] == [75, 50, 25, 0, 25, 0]
    torch.testing.assert_close(late[0].noisy, pipe.scheduler.add_noise(puzzles, whole[0].noisy, torch.tensor([25])))


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        (SUDOKU, {"coupling": "dit", "grid": 5}, "32 pixels do not divide"),
        (SUDOKU, {"coupling": "none", "hint": 80}, "a hint needs a Painter"),
        (SUDOKU, {"hint": 100}, "one of the 100 timesteps"),
        (SUDOKU, {"grid": 8, "positions": "regions"}, "no other grid"),
        (SUDOKU, {"paints_changes": True, "coupling": "none"}, "paints_changes needs a ControlNet"),
        (SUDOKU, {"paints_changes": True, "codes": 4}, "codes stand for whole cells"),
        (CLEVR, {"coupling": "concat"}, "scenes take the ControlNet"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(task, settings, message):
    with pytest.raises(ValueError, match=message):
        built(task, **settings)


def test_changes_are_painted_onto_the_puzzle_and_a_draft_is_taken_off_it():
    pipe, puzzles, schedule = built(EightPixels(), paints_changes=True), torch.rand(2, 1, 8, 8), Schedule.quick(1, 4)
    whole = list(pipe.trace(puzzles, schedule, generator=seeded()))
    assert torch.equal(whole[-1].x_t.clamp(0, 1), pipe(puzzles, schedule, generator=seeded()).images)
    late = next(pipe.trace(puzzles, schedule, generator=seeded(), draft=(puzzles, 2)))
    noise_alone = pipe.scheduler.add_noise(0 * puzzles, whole[0].noisy - puzzles, torch.tensor([25]))
    torch.testing.assert_close(late.noisy - puzzles, noise_alone)

    pipe.steering.register_to_config(paints_changes=False)
    changes = list(pipe.trace(puzzles, schedule, generator=seeded()))[-1].x_t
    torch.testing.assert_close(whole[-1].x_t, puzzles + changes)


@pytest.mark.parametrize("patch", [1, 2])
def test_an_adapter_sees_each_pixel_of_the_puzzle_in_its_place(patch):
    sizes = {"image_size": 16, "image_channels": 3, "grid": 2, "painter_patch": patch, "hidden_size": 32}
    adapter, puzzles = Steering(**sizes, puzzle_pixels=True).adapter, torch.rand(2, 3, 16, 16)
    beliefs, seen = adapter.code(adapter.cue(torch.randn(1, 4, 11), puzzles)).split([11, 3 * patch**2], dim=1)
    assert torch.equal(torch.nn.functional.pixel_shuffle(seen, patch), 2 * puzzles - 1)
    torch.testing.assert_close(beliefs.sum(1), torch.ones(2, 16 // patch, 16 // patch))


def test_such_a_model_is_saved_with_that_sight(tmp_path):
    pipe, puzzles = small_model(puzzle_pixels=True), pictures(2)
    pipe.save_pretrained(tmp_path)
    loaded = PaThPipeline.from_pretrained(tmp_path)
    before, after = (
        each(puzzles, "quick", generator=torch.Generator().manual_seed(0)).images for each in (pipe, loaded)
    )
    assert loaded.steering.adapter.sees_pixels
    assert torch.equal(before, after)
