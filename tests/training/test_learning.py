"""Small models really learn. They see puzzles with 12 clues of 16, and are marked on others."""

import json

import pytest
import torch
from runs import CPU, SYNTHETIC, train

from path_fast.evaluation import evaluate
from path_fast.store.trained import Trained
from path_fast.tasks import Dice
from path_fast.training.recipe import load_recipe

PUZZLES = ['task.puzzles="generated"', "task.box=[2,2]", "task.clues=12", "task.shuffle=false", "task.train_size=1000"]
PUZZLES += ["task.test_size=48", "minutes=none", "stages.thinker.watch_every=0"]
SMALL = ["model.h_cycles=1", "model.l_cycles=1", "model.n_sup=2", "stages.thinker.objective.depths=[]"]

# One glyph a digit, and a Painter that learns together with its adapter, keep this to half a minute.
BRIEF = """
base = "sudoku-mini"
task.clearest_glyphs = 1
model = { gallery = 2, coder_width = 8, encoder_widths = [32, 32] }
effort = { schedule = "quick", steps = 5, guidance = 1 }

survey_pairs = 1000

[stages]
painter.steps = 0
pairs = { steps = 80, batch = 8 }
encoder = { steps = 100, batch = 8, optimizers.all.warmup = 10 }
thinker = { steps = 260, batch = 16, objective = { noise.pure = 1, drafts = 0, banks = 2 }, optimizers.rest.lr = 3e-3 }

[stages.adapter]
steps = 200
batch = 2
objective = { noise.skew = 4, unconditional = 0, mistakes = 0 }
optimizers.all = { parameters = ["*.conv.weight", "*.conv[12].weight"], rule = "muon", lr = 0.03, warmup = 5 }
optimizers.rest = { parameters = ["adapter.*", "painter.*"], lr = 5e-3, warmup = 5, final_lr = 0 }
"""


def scores(trained, network):
    answer = trained.recipe.model.answerer(network, trained.recipe.effort, torch.float32)
    found = evaluate(trained.recipe.task.exam(SYNTHETIC, "test"), answer, count=48, batch=48)
    return found["puzzle_accuracy"].float().mean(), found["cell_accuracy"].mean()


@pytest.mark.slow
def test_a_path_learns_to_paint_solutions_and_is_at_chance_without_its_thinker(tmp_path):
    (tmp_path / "recipe.toml").write_text(BRIEF)
    train(load_recipe(str(tmp_path / "recipe.toml"), [*PUZZLES, *SMALL]), tmp_path / "run")

    trained = Trained(tmp_path / "run")
    network = trained.network(CPU)
    solved, cells = scores(trained, network)
    assert solved > 0.25  # guessing the four blanks solves one puzzle in 256
    assert cells > 0.65
    network.thinker.lm_head.weight.data.zero_()
    solved, cells = scores(trained, network)
    assert solved == 0
    assert cells == pytest.approx(0.25, abs=0.1)


def test_a_trm_learns_to_solve_and_to_halt(tmp_path):
    overrides = ["model.hidden_size=32", "model.num_heads=2", "stages.thinker.steps=150", "stages.thinker.batch=16"]
    overrides += ["stages.thinker.optimizers.rest.lr=0.01", "stages.thinker.objective.halting_weight=0.5"]
    train(load_recipe("trm-sudoku", [*PUZZLES, *SMALL, *overrides]), tmp_path)
    trained = Trained(tmp_path)
    assert scores(trained, trained.network(CPU))[0] > 0.7
    # Without halting, at most half of the rows would finish in each update.
    assert json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])["solved"] > 0.7


def losses(run, stage):
    rows = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    return [row["loss"] for row in rows if row["stage"] == stage]


@pytest.mark.slow
def test_the_clevr_recipes_loss_falls_in_both_stages(tmp_path):
    """On 4 synthetic scenes, with a VAE of random weights. The second stage starts from what the first has reached."""
    overrides = ["stages.painter={ steps = 60, batch = 4, optimizers.painter = { lr = 2e-3, warmup = 5 } }"]
    overrides += ["stages.thinker={ steps = 120, batch = 4, watch_every = 0, objective.noise.pure = 1 }"]
    overrides += ["stages.thinker.optimizers={ core = { lr = 2e-3, warmup = 5 }, around = { lr = 3e-3, warmup = 5 } }"]
    train(load_recipe("clevr", [*overrides, "log_every=20"], smoke=True), tmp_path)
    for stage in ("painter", "thinker"):
        first, *_, last = losses(tmp_path, stage)
        assert last < 0.7 * first


@pytest.mark.slow
def test_a_thinker_learns_a_mazes_walls_through_the_patch_head(tmp_path):
    overrides = ["task.train_size=90", "log_every=10", "model={ n_sup = 1, l_cycles = 1 }"]
    overrides += ["stages={ painter.steps = 0, adapter.steps = 0, thinker = { steps = 150, batch = 8 } }"]
    train(load_recipe("maze-mini", overrides), tmp_path)
    solutions = load_recipe("maze-mini", overrides).task.examples(SYNTHETIC, CPU)(Dice(90, CPU)).solutions
    last = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])
    assert last["pixel_error"] < 0.5 * solutions.var(0).mean()  # the error of the mean picture
