import copy

import pytest
import torch
from runs import CPU, SYNTHETIC, start, tiny
from torch.fx.experimental.proxy_tensor import make_fx

from path_fast.evaluation import evaluate
from path_fast.tasks import Dice
from path_fast.tasks.sudoku import Sudoku, _canvas
from path_fast.training.recipe import RecipeError, load_recipe

BRIEF = ("model.h_cycles=1", "model.l_cycles=1", "model.painter_widths=[32,32,32]")
GRIDS = {"puzzles": "generated", "train_size": 1, "test_size": 2, "clues": 40, "shuffle": False}
MOVED = {"canvas": 192, "scales": (0.9, 1.25)}


def moved_by(run, stage):
    before, step = copy.deepcopy(run.network.state_dict()), run.make_step(stage)
    for number in range(2):  # no gradient crosses the zero convolutions in the first
        step(number, 0)
    return {name.split(".")[0] for name, t in run.network.named_parameters() if not torch.equal(t, before[name])}


@pytest.mark.parametrize(
    ("name", "stage", "parts"),
    [
        ("sudoku-joint", 1, {"encoder", "thinker", "adapter", "painter", "halting_head"}),
        ("sudoku-concat", 0, {"adapter", "painter"}),
        ("sudoku-concat", 1, {"encoder", "thinker"}),
        ("clevr", 1, {"encoder", "thinker", "adapter"}),
    ],
)
def test_each_stage_trains_the_parts_that_the_paper_does(name, stage, parts):
    # Without weight decay, only a gradient moves a weight.
    quick = [f"stages.thinker.optimizers.core.{field}" for field in ("weight_decay=0", "warmup=0")]
    assert moved_by(start(load_recipe(name, quick, smoke=True)), stage) == parts


@pytest.mark.parametrize("name", ["maze-small", "maze-small-dm"])
def test_a_painter_of_changes_that_paints_nothing_misses_the_line_alone_and_answers_with_the_puzzle(name):
    run = start(load_recipe(name, ["task={ pixels = 32, grid = 8, train_size = 1, sizes = [5] }"], smoke=True))
    for parameter in run.network.painter.conv_out.parameters():
        parameter.data.zero_()
    puzzles, solutions = run.recipe.task.examples(SYNTHETIC, CPU)(Dice(1, CPU))
    loss = run.make_step(0).trainer(torch.tensor(0.0), 0)["loss"]
    torch.testing.assert_close(loss, (solutions - puzzles).square().mean())
    answerer = run.recipe.model.answerer(run.network, run.recipe.effort, torch.float32)
    (answered,) = answerer.stream([(puzzles, [torch.Generator()])])
    torch.testing.assert_close(answered.answers, puzzles)


def test_clevr_has_the_papers_sizes():
    def size(name, *parts):
        recipe = load_recipe(name)
        with torch.device("meta"):
            network = recipe.model.build(recipe.task)
        return sum(weight.numel() for part in parts for weight in network.get_submodule(part).parameters())

    assert size("clevr", "painter", "describer") == pytest.approx(101.9e6, abs=0.05e6)
    assert size("clevr", "encoder", "thinker", "adapter") == pytest.approx(19.7e6, abs=0.05e6)


@pytest.mark.parametrize(
    ("overrides", "size", "tokens"),
    [
        (["model.grid=10", "effort.breadth=2"], 32, 100),
        (["task.cell=28", "model.painter_widths=[32,32,32,32,32]", "stages.thinker.batch=1"], 112, 16),
        (["task.canvas=40", "task.scales=[0.9,1.2]", "task.aligned=true"], 40, 16),
    ],
)
def test_a_variant_by_overrides_trains_and_answers(overrides, size, tokens):
    run = start(tiny("sudoku-extreme", *BRIEF, "effort.steps=1", "effort.guidance=1", *overrides))
    step = run.make_step(1)
    step(0, 0)
    assert (step.trainer.episodes.x_t.shape[-1], step.trainer.episodes.y.shape[2]) == (size, tokens)
    answer = run.recipe.model.answerer(run.network, run.recipe.effort, torch.float32)
    assert evaluate(run.recipe.task.exam(SYNTHETIC, "test"), answer, 1, 1)["violations"] > 0


def test_scenes_and_canvases_are_drawn_without_the_host():
    def traced(examples):
        return make_fx(lambda: examples(Dice(2, CPU)))().code  # this raises if a value is read back

    for task in (load_recipe("clevr", smoke=True).task, Sudoku(**GRIDS, **MOVED)):
        assert "lift_fresh_copy" not in traced(task.examples(SYNTHETIC, CPU))


@pytest.mark.parametrize("settings", [{"cell": 28}, {"canvas": 192}, MOVED])
def test_the_judge_finds_and_reads_a_true_grid_and_fails_a_wrong_one(settings):
    task = Sudoku(**GRIDS, **settings)
    solutions, exam = task.examples(SYNTHETIC, CPU)(Dice(6, CPU)).solutions, task.exam(SYNTHETIC, "train")
    assert solutions.shape[-1] == settings.get("canvas", 252)
    marks = exam.mark(torch.zeros(6, dtype=torch.int64), solutions)
    assert marks["cell_accuracy"].min() > 0.97
    assert marks["puzzle_accuracy"].sum() >= 5
    assert not task.exam(SYNTHETIC, "test").mark(torch.arange(1), solutions[:1])["puzzle_accuracy"]


@pytest.mark.parametrize("aligned", [False, True])
def test_an_aligned_puzzle_lies_under_its_solution(aligned):
    task = Sudoku(**GRIDS, **MOVED, aligned=aligned, same_glyphs=True)
    puzzles, solutions = task.examples(SYNTHETIC, CPU)(Dice(4, CPU))
    assert bool((puzzles - solutions).max() < 0.2) == aligned
    assert len(_canvas.locate(solutions, 9, (130, 180)).unique(dim=0)) == 4


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("sudoku-extreme", "task.canvas=30", "at least 32 pixels"),
        ("sudoku-extreme", "task.aligned=true", "need a canvas"),
        ("sudoku-extreme", "model.coupling=concat", "learns by the objective 'labels'"),
        ("sudoku-concat", "model.out_features=4", "at least 5"),
    ],
)
def test_a_variant_that_cannot_run_is_refused(name, override, message):
    with pytest.raises(RecipeError, match=message):
        start(tiny(name, override)).make_step(0)
