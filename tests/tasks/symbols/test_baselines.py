import pytest
import torch

from path_fast.evaluation import evaluate, profiles
from path_fast.models import Effort
from path_fast.store.trained import Trained
from path_fast.tasks import Data, Dice, sudoku
from path_fast.training import launch
from path_fast.training.recipe import RecipeError, load_recipe

CPU, SYNTHETIC = torch.device("cpu"), Data(synthetic=True)
SMALL = ("task={ box = [2, 2], clues = 12, train_size = 100, test_size = 32 }", "model.hidden_size=32")
HARD = "800000000003600000070090200050007000000045700000100030001000068008500010090000400"


def untrained(name):
    recipe = load_recipe(name, [*SMALL, "model.num_layers=2"], smoke=True)
    puzzles, solutions = recipe.task.examples(SYNTHETIC, CPU)(Dice(4, CPU))
    return recipe.model, recipe.model.build(recipe.task).requires_grad_(False), puzzles, solutions


def test_the_cached_autoregressive_answer_is_what_teacher_forcing_predicts_and_no_cell_sees_its_own():
    model, network, puzzles, _ = untrained("autoregressive")
    puzzles[:, 4:] = network.blank
    answers = model.fill(network, puzzles, Effort(), [])
    logits, blank = model.training_logits(network, puzzles, answers, None)
    assert torch.equal(network.token(logits.argmax(2))[blank], answers[blank])
    answers[:, 8] = 7 - answers[:, 8]
    moved = (model.training_logits(network, puzzles, answers, None)[0] != logits).any(2).any(0)
    assert moved.tolist() == [cell > 8 for cell in range(16)]


def test_masked_diffusion_fills_the_k_surest_cells_a_pass():
    model, network, puzzles, _ = untrained("masked-diffusion")
    puzzles, seen = puzzles[:1].index_fill(1, torch.arange(16), network.blank), []
    network.clues.register_forward_hook(lambda _, grids, __: seen.append(grids[0][0]))
    assert (model.fill(network, puzzles, Effort(reveal=5), []) > network.blank).all()
    assert [int((grid == network.blank).sum()) for grid in seen] == [16, 11, 6, 1]
    sureness, filled = network(network.clues(puzzles) + network.positions()).softmax(2).amax(2)[0], seen[1] > 1
    assert sureness[filled].min() >= sureness[~filled].max()


def test_one_layer_of_heads_within_units_carries_a_clue_to_its_row_column_and_box_alone():
    recipe = load_recipe("masked-diffusion", [*SMALL, "model={ hidden_size = 48, num_heads = 3 }"], smoke=True)
    network = recipe.model.build(recipe.task)
    grids = torch.full((2, 16), network.blank)
    grids[1, 0] += 1
    empty, with_a_clue = network(network.clues(grids) + network.positions())
    moved = (empty - with_a_clue).abs().amax(1) > 1e-5
    assert moved.nonzero().flatten().tolist() == [0, 1, 2, 3, 4, 5, 8, 12]


@pytest.mark.parametrize("name", ["masked-diffusion", "uniform-diffusion", "autoregressive"])
def test_what_a_baseline_is_trained_on_is_what_it_answers(name, tmp_path):
    few = ("task={ train_size = 2, clues = 6, shuffle = false }", "stages.transformer={ steps = 120, batch = 8 }")
    brisk = "stages.transformer.optimizers={ layers = { lr = 0.05, warmup = 5 }, rest = { lr = 0.03, warmup = 5 } }"
    placed = "model.positions=regions"  # one layer of heads within units sees too little to tell two grids apart
    recipe = load_recipe(name, [*SMALL, *few, brisk, placed], smoke=True)
    launch.train(recipe, tmp_path, SYNTHETIC, CPU)
    answer = recipe.model.answerer(Trained(tmp_path).network(CPU), Effort(), torch.float32)
    marks = evaluate(recipe.task.exam(SYNTHETIC, "train"), answer, 2, 2)
    assert marks["puzzle_accuracy"].all()
    assert set(profiles(marks)["accuracy_by_cell"]) <= {1, None}


def test_an_effort_that_a_model_or_task_lacks_is_refused():
    for name, override, cause in (
        ("autoregressive", "breadth=2", "no effort.breadth"),
        ("trm-maze", "check=true", "label"),
    ):
        with pytest.raises(RecipeError, match=cause):
            load_recipe(name, [f"effort.{override}"])


def test_the_classical_solver_searches_only_when_singles_run_out():
    easy, solutions = sudoku.generate(3, clues=50)
    hard = torch.tensor([*map(int, HARD)])
    impossible = hard.index_fill(0, torch.tensor([1]), 2)  # it clashes with no clue, but its one solution has a 1 there
    grids, guesses, _ = sudoku.propagate_and_search(torch.stack([*easy, hard, impossible]))
    assert torch.equal(grids[:3], solutions)
    assert sudoku.is_solved(hard[None], grids[3:4])
    assert torch.equal(grids[4], impossible)
    assert (guesses > 0).tolist() == [False] * 3 + [True] * 2


def test_easy_puzzles_are_those_that_singles_solve():
    def guesses(singles):
        task = sudoku.Sudoku(puzzles="generated", clues=30, singles=singles, train_size=1, test_size=16)
        return sudoku.propagate_and_search(task.exam_grids(SYNTHETIC, "test")[1][:, 0]).guesses.sum()

    assert guesses(singles=True) == 0 < guesses(singles=False)
