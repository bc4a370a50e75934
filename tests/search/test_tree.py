import numpy as np
import pytest
import torch
import torch.nn.functional as F

import path_fast
from path_fast.engine.session import Heads
from path_fast.reference import State, Thinker, ThinkerOutput
from path_fast.search import Tree, run
from path_fast.store.trained import Trained
from path_fast.tasks import sudoku

BLANK, SECRET = 2, torch.tensor([1, 0, 1, 1, 0, 1])
EMBEDDING = torch.eye(3).__getitem__
HARD = sudoku.parse_puzzles("800000000003600000070090200050007000000045700000100030001000068008500010090000400")


class Lock(Thinker):
    """It leans to 0 at every open token, and knows of a wrong one only when it is given."""

    def __init__(self):
        super().__init__(hidden_size=3, num_heads=1, h_cycles=1, out_features=2, mlp_t_tokens=6)

    def forward(self, c, state, n_sup, h_cycles):
        belief = c[:, :, :2] + c[:, :, 2:] * torch.tensor([0.6, 0.4])
        return ThinkerOutput((belief + 1e-4).log(), State(c, c), n_sup)


def honest(y):
    return torch.where(((y.argmax(2) != BLANK) & (y.argmax(2) != SECRET)).any(1), 20.0, -20.0)


def searched(reading, head=honest, budget=500, lock=None, **limits):
    def embed(given):
        return EMBEDDING(torch.from_numpy(np.array(given))[:, 0])

    tree = Tree(reading.numpy(), np.zeros(6, int), budget, **limits)
    list(run(lock or Lock(), torch.empty(0, 6, 3), Heads(head), [(0, [tree])], embed))
    return tree


def reading_of(*codes, sureness=50.0):
    return sureness * F.one_hot(torch.tensor(codes), 3)


def test_a_dead_end_costs_one_guess_and_not_its_subtree():
    tree = searched(reading_of(*[BLANK] * 6))
    assert tree.logits.argmax(1).tolist() == SECRET.tolist()
    assert tree.guesses <= 2 * len(SECRET)


def test_a_false_alarm_costs_time_and_not_the_answer():
    tree = searched(reading_of(*[BLANK] * 6), lambda y: honest(y) + 25 * ((y.argmax(2) != BLANK).sum(1) == 2))
    assert tree.logits.argmax(1).tolist() == SECRET.tolist()


def test_an_unclear_clue_is_read_again_and_a_clear_one_is_not():
    reading = reading_of(1, 1, *[BLANK] * 4)
    hopeless = searched(reading)
    assert (hopeless.clues[:2].tolist(), hopeless.steps) == ([1, 1], 3)
    reading[1, 0] = 48
    assert searched(reading).clues.tolist() == [1, 0, *[-1] * 4]


@pytest.mark.parametrize("budget", [1, 2, 7])
def test_it_keeps_to_its_budget(budget):
    assert searched(reading_of(*[BLANK] * 6), budget=budget).steps == budget


@pytest.fixture(scope="module")
def pipe():
    (pipe := path_fast.load_pipeline("cpu")).set_progress_bar_config(disable=True)
    return pipe


def test_the_default_model_guesses_its_way_through_a_hard_puzzle_and_not_an_easy_one(pipe):
    puzzles = torch.cat([HARD, sudoku.generate(1, clues=40)[0]])
    out = pipe(sudoku.render(puzzles, torch.Generator().manual_seed(0)))
    assert sudoku.is_solved(puzzles, sudoku.load_judge().read(out.images)).all()
    assert (out.guesses[0] > 0, out.guesses[1], pipe.thinker.last_backend.name) == (True, 0, "cpu")
    assert torch.equal(out.clues, puzzles > 0)


def test_it_mends_a_clue_that_looks_more_like_another_digit(pipe):
    (puzzle,), (solution,) = sudoku.generate(1, clues=36, seed=1)
    first, second = puzzle[:9].nonzero()[:2, 0]
    wrong = puzzle.index_fill(0, first, puzzle[second])
    right, other = (sudoku.render(each[None], torch.Generator().manual_seed(0)) for each in (puzzle, wrong))

    def read(picture):
        return pipe.steering.encoder.read(picture)[0]

    blends = (torch.lerp(right, other, share / 10) for share in range(11))
    out = pipe(next(each for each in blends if read(each)[0, first].argmax() == read(other)[0, first].argmax()))
    assert torch.equal(sudoku.load_judge().read(out.images)[0], solution)
    assert out.reread[0].nonzero().flatten().tolist() == [first]


def test_a_symbolic_trm_searches_too():
    trm, inputs = path_fast.TRM(11, 81, hidden_size=32, num_heads=1, h_cycles=1, l_cycles=2), (HARD - 1) % 10
    first, again, other = (trm.search(inputs, 30, seed=seed) for seed in (0, 0, 1))
    assert (first.steps.tolist(), first.guesses > 10, first.guesses == again.guesses) == ([30], True, True)
    assert other.steps == 30
    assert trm.search(inputs[:0]).logits.shape == (0, 81, 11)


def test_a_trms_search_ends_when_its_halting_head_is_sure(monkeypatch):
    trm = path_fast.TRM(4, 3, prefix_len=1, hidden_size=8, num_heads=1, h_cycles=1)
    monkeypatch.setattr(trm.q_head, "forward", lambda y: 20 * y[:, :1] - 10)

    def think(c, state, **_):
        has_guessed = (c[:, 1:] != trm.embed(torch.zeros(1, 3, dtype=torch.int64))[:, 1:]).any()
        y = state.y.new_full(c.shape, float(has_guessed or bool((state.y == 1).all())))
        return ThinkerOutput(torch.tensor([-9, -9, 1.0, 1.0 + 99 * y[0, 0, 0]]).expand(1, 4, 4), State(y, y), 1)

    monkeypatch.setattr(trm.thinker, "forward", think)
    found = trm.search(torch.zeros(1, 3, dtype=torch.int64), 100)
    assert (found.logits.argmax(2).tolist(), found.guesses.tolist(), found.steps < 12) == ([[3, 3, 3]], [1], True)


def test_a_solvable_puzzle_is_neither_read_again_nor_given_up():
    (reading := reading_of(1, 1, *[BLANK] * 4))[1, 0] = 48
    tree = searched(reading, budget=50, solvable=True)
    assert (tree.clues[:2].tolist(), tree.steps) == ([1, 1], 50)


def test_a_model_with_codes_that_never_learned_to_search_loses_nothing_by_it(released):
    trained = Trained(folder := released("5a2af87", "queens-mini"))
    task, pipe = trained.recipe.task, path_fast.load_checkpoint(folder)
    exam = task.model_copy(update={"test_size": 8}).exam(trained.data, "test")
    puzzles = torch.stack([*map(exam.puzzle, range(8))])
    plain, found = (pipe(puzzles, name, generator=torch.Generator().manual_seed(0)) for name in ("quick", "search"))
    assert found.reread is None  # no tree
    assert all(exam.mark(torch.arange(8), out.images)["puzzle_accuracy"].all() for out in (plain, found))


def test_a_thinker_with_groups_checks_an_answer_that_it_is_sure_of():
    """This one is sure of zeros wherever nothing is given, and its head sees only what is given."""
    (lock := Lock()).groups = 1
    lock.L_level.table = torch.ones(1, 6)
    lock.forward = lambda c, *_, **__: ThinkerOutput(
        (c[:, :, :2] + c[:, :, 2:] * torch.tensor([0.95, 0.05]) + 1e-4).log(), State(c, c), 1
    )
    tree = searched(reading_of(*[BLANK] * 6), lock=lock, solvable=True)
    assert tree.logits.argmax(1).tolist() == SECRET.tolist()
