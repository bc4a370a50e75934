import pytest
import torch

from path_fast._world import World
from path_fast.evaluation import Answerer, Trajectory, evaluate, profiles, summarise
from path_fast.store.record import Record
from path_fast.tasks import Data, DataError, Dice
from path_fast.tasks.symbols.chess_puzzles import FILE, PIECES, ChessPuzzles, encode
from path_fast.tasks.symbols.maze_symbols import distances
from path_fast.tasks.symbols.sudoku_symbols import SudokuSymbols
from path_fast.tasks.symbols.tree_maze import GOAL, START, WALL, TreeMaze, generate
from path_fast.training.fitting import Material
from path_fast.training.loop import Run
from path_fast.training.objectives._targets import softened
from path_fast.training.recipe import load_recipe

CPU, SYNTHETIC = torch.device("cpu"), Data(synthetic=True)
FOOLS_MATE = "rnbqkbnr/pppp1ppp/8/4p3/8/5P2/PPPPP1PP/RNBQKBNR w KQkq - 0 2"


def step_of(name, *overrides):
    recipe = load_recipe(name, overrides, smoke=True)
    return Run(
        recipe, Record(recipe=recipe.table()), SYNTHETIC, Material.of(recipe, SYNTHETIC, CPU), World(CPU)
    ).make_step(0)


def test_softened_targets_keep_the_solution_and_have_the_asked_spread():
    solutions, dice = torch.randint(5, (200, 50)), Dice(200, CPU)
    assert torch.equal(softened(solutions, 5, 2.0, dice).argmax(2), solutions)
    logits = softened(torch.zeros_like(solutions), 2, 0.1, dice).log()
    gap = logits[..., 0] - logits[..., 1]
    assert (gap.mean(), gap.std()) == pytest.approx((1, 0.1 * 2**0.5), abs=0.005)


def test_one_backward_pass_gives_each_player_its_own_gradient():
    step = step_of("dart-maze", "stages.network.objective.adversarial=0.25")
    critic, (puzzles, solutions) = step.setup.network.critic, step.setup.examples(step.setup.dice)
    logits = torch.randn(2, 81, 2, requires_grad=True)
    torch.manual_seed(0)
    loss = step.stage.objective.losses(logits, puzzles, solutions, step.setup)["loss"]
    torch.manual_seed(0)
    real, made = critic(puzzles, softened(solutions, 2, 0.3, step.setup.dice)), critic(puzzles, logits.softmax(2))
    models = torch.nn.functional.cross_entropy(logits.mT, solutions) - 0.25 * made.mean()
    for own, weights in ((models, logits), ((made - real).mean(), critic.read.weight)):
        ours, wanted = (torch.autograd.grad(each, weights, retain_graph=True)[0] for each in (loss, own))
        assert (ours - wanted).norm() < 1e-5 * wanted.norm()


def test_a_steep_critic_pulls_no_harder_than_one_of_slope_1():
    step = step_of("dart-maze", "stages.network.objective.adversarial=0.25")
    (puzzles, solutions), logits = step.setup.examples(step.setup.dice), torch.zeros(2, 81, 2, requires_grad=True)
    step.setup.network.critic.score.weight.data *= 1e6
    metrics = step.stage.objective.losses(logits, puzzles, solutions, step.setup)
    (pull,) = torch.autograd.grad(metrics["wasserstein"].mean(), logits)
    assert 0.01 < 2 * 81 * pull.square().sum(2).mean().sqrt() < 0.25 / 2  # softmax halves it, at most


@pytest.mark.parametrize("name", ["dart-maze", "dart-sudoku"])
@pytest.mark.parametrize(("critic", "blocks"), [("recurrent", 1), ("feed-forward", 2)])
def test_only_the_critics_weights_are_clipped(name, critic, blocks):
    step = step_of(name, f"model.critic={critic}")
    step(0, 0)
    largest = {name: float(weight.detach().abs().max()) for name, weight in step.setup.network.named_parameters()}
    assert max(size for name, size in largest.items() if "critic" in name) == pytest.approx(0.01)
    assert max(largest.values()) > 0.1
    assert len(step.setup.network.critic.blocks) == blocks


def test_the_comparisons_are_settings_and_each_has_another_loss():
    losses = set()
    for change in ("smoothing=0", "smoothing=0.1", "gaussian=true", "progressive=1"):
        step = step_of("dart-maze", "model.critic=none", "model.iterations=6", f"stages.network.objective.{change}")
        step(0, 0)
        losses.add((metrics := step.read_metrics())["gradient_norm"])
        assert "wasserstein" not in metrics
    assert len(losses) == 4


def test_a_progressive_sample_gives_the_projection_a_gradient_only_if_its_stretch_begins_there():
    reached = []
    for number in range(24):
        step = step_of("dart-maze", "model.critic=none", "stages.network.objective.progressive=1")
        step._reseed(number)
        loss = step.trainer(torch.zeros(()), 0)["loss"]
        reached.append(bool(torch.autograd.grad(loss, step.setup.network.project.weight)[0].any()))
    assert 12 <= sum(reached) < 24  # of two samples with two iterations each, both skip the first a quarter of the time


def test_a_maze_is_a_tree_whose_solution_is_the_way_and_any_other_marking_fails():
    puzzles, solutions = generate(8, 9, "test").unbind(1)
    assert ((puzzles != WALL).sum((1, 2)) == 25 + 24).all()
    there, back = (distances(puzzles != WALL, puzzles == end) for end in (START, GOAL))
    assert (there[puzzles != WALL] < 49).all()
    assert torch.equal(there + back == there[puzzles == GOAL].view(-1, 1, 1), solutions == 1)

    exam = TreeMaze(test_side=9, test_size=8).exam(Data(), "test")
    assert exam.mark(torch.arange(8), solutions.flatten(1))["puzzle_accuracy"].all()
    one_flipped = solutions[0].flatten() ^ torch.eye(81, dtype=torch.uint8)
    solved = exam.mark(torch.zeros(81, dtype=torch.int64), one_flipped)["puzzle_accuracy"]
    assert torch.equal(solved, puzzles[0].flatten() == WALL)


def test_peak_final_retention_and_area():
    exam, right = TreeMaze(test_side=5, test_size=3).exam(Data(), "test"), generate(3, 5, "test")[:, 1].flatten(1)
    solved = torch.tensor([[0, 1, 0, 1, 0], [0, 1, 1, 1, 1], [0, 0, 0, 0, 0]])
    marks = evaluate(exam, Answerer(lambda *_: Trajectory(solved[:, :, None] * right[:, None])), 3, 3)
    means = {name: each.value for name, each in summarise(marks).items()}
    wanted = {"peak_accuracy": 2 / 3, "puzzle_accuracy": 1 / 3, "retention": (1 / 3 + 1) / 2, "exact_match_area": 0.4}
    assert {name: means[name] for name in wanted} == pytest.approx(wanted)
    assert profiles(marks)["accuracy_by_step"] == [0, 0.6667, 0.3333, 0.6667, 0.3333]


def test_masked_sudoku_hides_one_share_to_train_and_another_to_test():
    task = SudokuSymbols(masked=(0.2, 0.5), train_size=2, test_size=2)
    assert ((task.examples(SYNTHETIC, CPU)(Dice(5, CPU)).puzzles == task.blank).sum(1) == 16).all()
    assert (task.exam(SYNTHETIC, "test").puzzle(0) == task.blank).sum() == 40


def test_a_position_is_seen_from_the_side_to_move_after_the_opponents_move():
    cells = encode(FOOLS_MATE, "g2g4 d8h4")
    assert "".join(PIECES[token] for token in cells[:16]) == "RNBQKBNRPPPP PPP"
    assert PIECES[cells[38]] == "p"  # the pawn on g4, which Black sees on the fifth rank
    assert [square for square in range(64) if cells[64 + square]] == [3, 39]


def test_a_saved_table_is_split_by_rating_and_a_bad_row_is_named(tmp_path):
    rows = ["My puzzles", "", "rating;MOVES;fen", f"900;g2g4 d8h4;{FOOLS_MATE}", ";;", f"500;g2g4 d8g5;{FOOLS_MATE}"]
    for folder, lines in (("good", rows), ("bad", [*rows, f"700;g2g4 d8d1;{FOOLS_MATE}"])):
        (tmp_path / folder / "lichess").mkdir(parents=True)
        (tmp_path / folder / "lichess" / FILE).write_text("\ufeff" + "\r\n".join(lines))
    task = ChessPuzzles(test_share=0.5)
    logits = torch.zeros(1, 64, 2).index_fill(1, torch.tensor([3, 39]), 5) * torch.tensor([0, 1]) - torch.tensor([0, 9])
    marks = task.exam(Data(tmp_path / "good"), "test").mark(torch.tensor([0]), task.decode(logits))
    assert (marks["puzzle_accuracy"], marks["violations"]) == (True, 0)
    with pytest.raises(DataError, match="puzzle 3: illegal"):
        task.exam(Data(tmp_path / "bad"), "test")


def test_the_lichess_sample_reads(shared):
    assert [ChessPuzzles().exam(Data(shared / "data"), split).size for split in ("train", "test")] == [1285, 214]
