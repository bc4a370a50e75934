"""A Thinker that reads x_t as a draft, and runs that start from another's."""

import pytest
import torch
from diffusers import DDPMScheduler
from runs import start, tensors, tiny, train
from torch.utils.flop_counter import FlopCounterMode

import path_fast
from path_fast import Schedule
from path_fast.reference import painter, sampler
from path_fast.store.record import RunError
from path_fast.store.trained import Trained
from path_fast.tasks import sudoku
from path_fast.training.recipe import load_recipe


@pytest.fixture(scope="module")
def pipe():
    return path_fast.load_pipeline("cpu", name="sudoku-small")


@pytest.fixture(scope="module")
def boards():
    return [sudoku.render(grids) for grids in sudoku.generate(4, clues=25, seed=5)]


@torch.no_grad()
@pytest.mark.parametrize("guidance", [1, 2])
def test_reading_the_puzzle_once_paints_what_the_plain_sampler_does(pipe, boards, guidance):
    steering, schedule, puzzles = pipe.steering, Schedule((1, 1, 0, 1), carry=True), boards[0]
    ours = pipe(puzzles, schedule, guidance_scale=guidance, generator=torch.Generator().manual_seed(0)).images

    def paint(logits, x_t, t):
        return painter.paint(pipe.painter, steering.adapter, logits, x_t, t)

    x_t = torch.randn(puzzles.shape, generator=(noise := torch.Generator().manual_seed(0)))
    parts = (steering.encoder, pipe.thinker, paint, pipe.scheduler)
    plain = sampler.sample(*parts, puzzles, x_t, schedule.thinks, True, guidance, noise)
    torch.testing.assert_close(ours, plain, atol=2e-3, rtol=0)


@torch.no_grad()
def test_the_puzzle_costs_its_flops_once(pipe, boards):
    with FlopCounterMode(display=False) as reading:
        pipe.steering.encoder(boards[0][:1], None, None)
    one, three = (pipe.flops(Schedule.standard(1, steps)) for steps in (1, 3))
    assert three.authors == 3 * one.authors
    assert three.executed == 3 * one.executed - 2 * reading.get_total_flops()


@torch.no_grad()
def test_the_shipped_thinker_follows_a_draft_of_the_solution(pipe, boards):
    puzzles, solutions = boards
    truth = pipe.steering.encoder.read(solutions)[0].argmax(2)

    def right(x_t):
        logits = pipe.thinker(pipe.steering.encoder(puzzles, x_t, None), n_sup=1, l_cycles=2).logits
        return (logits.argmax(2) == truth).float().mean()

    assert right(solutions) > right(None) + 0.15


@pytest.mark.parametrize("t", [95, 50, 10])
def test_an_episode_denoises_as_ddpm_does(t):
    run = start(load_recipe("sudoku-small", smoke=True))
    trainer = run.make_step(list(run.recipe.stages).index("drafts")).trainer
    belief, x_t = torch.randn(2, 81, 9).softmax(2), torch.randn(2, 1, 144, 144)
    (scheduler := DDPMScheduler.from_config(run.network.scheduler.config)).set_timesteps(20)
    torch.manual_seed(1)
    ours = trainer._denoised(x_t, torch.full((2,), t), belief)
    torch.manual_seed(1)
    torch.testing.assert_close(
        ours["x_t"], scheduler.step(trainer._painted(belief), t, x_t).prev_sample, atol=1e-4, rtol=0
    )
    assert ours["t"].tolist() == [t - 5] * 2


def test_fresh_parts_may_differ_and_all_else_is_taken_over(tmp_path):
    train(tiny("sudoku-extreme", "model.positions=regions"), tmp_path / "first")
    wider = ("model.positions=random", "model.painter_widths=[64,64]", "stages.thinker.steps=0")
    with pytest.raises(RunError, match="does not fit the recipe"):
        train(tiny("sudoku-extreme", *wider), tmp_path / "refused", start_from=tmp_path / "first")
    fresh = ('fresh=["painter.*", "adapter.*"]', f"start_from='{tmp_path / 'first'}'")
    record = train(tiny("sudoku-extreme", *wider, *fresh), tmp_path / "second")
    first, second = (tensors(tmp_path / name)["encoder.positions"] for name in ("first", "second"))
    torch.testing.assert_close(second, first, atol=0, rtol=2**-8)  # an export is rounded to bf16
    assert record.told == {"the puzzle's structure"}
    assert "also told the puzzle" in (tmp_path / "second" / "model" / "README.md").read_text()


@pytest.mark.parametrize(
    ("name", "told"), [("sudoku-small", set()), ("marupeke-mini", {"symbols", "the puzzle's structure"})]
)
def test_a_record_says_what_its_model_was_told(name, told):
    assert Trained(name).record.told == told
