import itertools

import pytest
import torch
import torch.nn.functional as F
from small_model import pictures, small_model

import path_fast
from path_fast import Adaptive, PaThPipeline, Search
from path_fast.engine.session import Heads
from path_fast.reference import State, Thinker, ThinkerOutput
from path_fast.sampling.clue_tokens import clue_tokens
from path_fast.search import Rollouts, run
from path_fast.tasks import sudoku

RIGHT, REWRITES_THE_CLUE, NEEDS_THE_GUESS = 0, 1, 2
CLUE = 3


class Riddle(Thinker):
    """Token 0 is a clue and token 1 the riddle. What is put there decides what it then believes."""

    def __init__(self):
        super().__init__(hidden_size=4, num_heads=1, out_features=4)
        self.H_init.zero_()
        self.batches = []

    def forward(self, c, state, n_sup, h_cycles):
        self.batches.append(len(c))
        y = state.y + c
        belief = torch.stack([*map(self.believe, c, y)])
        return ThinkerOutput((belief + 1e-3).log(), State(y, state.z), n_sup)

    def believe(self, c, y):
        clue, riddle = int(c[0].argmax()), int(y[1].argmax())
        if not y[1].any() or (riddle == NEEDS_THE_GUESS and not c[1].any()):
            return torch.stack([c[0], torch.tensor([0.2, 0.4, 0.4, 0])])
        return torch.eye(4)[[0 if riddle == REWRITES_THE_CLUE else clue, riddle]]


def riddles(*given):
    c = torch.zeros(len(given), 2, 4)
    c[:, 0, CLUE] = 1
    for row, value in zip(c, given, strict=True):
        row[1] = 0 if value is None else torch.eye(4)[value]
    return c


def searched(arrivals, thinker=None, outputs=(RIGHT, REWRITES_THE_CLUE, NEEDS_THE_GUESS), budget=320):
    """The Thinker's answer holds two outputs, so a guess at the first of them stands for each of `outputs` in turn."""
    turn = itertools.cycle(outputs)

    def clues(used):
        return torch.eye(4)[next(turn)].expand(len(used), 2, 4)

    thinker = thinker or Riddle()
    batches = ((tag, [Rollouts(c, 0, clues, budget) for c in each]) for tag, each in enumerate(arrivals))
    return run(thinker, riddles(), Heads(), batches)


def test_it_passes_over_answers_that_rewrite_a_clue_or_need_their_guess():
    (out,) = searched([riddles(None)], outputs=(REWRITES_THE_CLUE, NEEDS_THE_GUESS, RIGHT))
    assert out.logits.argmax(2).tolist() == [[CLUE, RIGHT]]
    assert (out.guesses.tolist(), out.steps.tolist()) == ([3], [9])  # 7 turns alone, then 2 a guess; 2 rounds a turn


@pytest.mark.parametrize("budget", [1, 5, 6, 20])
def test_a_hopeless_search_keeps_to_its_budget_and_gives_its_closest_answer(budget):
    thinker = Riddle()
    (out,) = searched([riddles(None)], thinker, (REWRITES_THE_CLUE,), budget=budget)
    assert len(thinker.batches) == budget * 3 // 2
    assert out.steps.tolist() == [budget]
    assert out.logits[0, 0].argmax() == (CLUE if budget < 6 else 0)


def test_easy_puzzles_make_no_guess_and_give_up_their_places():
    thinker, batches = Riddle(), [riddles(None, RIGHT), riddles(), riddles(RIGHT, RIGHT)]
    results = list(searched(batches, thinker))
    assert [(out.tag, out.guesses.tolist()) for out in results] == [(0, [1, 0]), (1, []), (2, [0, 0])]
    assert thinker.batches == [2] * 6 + [1] * 3


def test_every_token_gets_the_clue_of_every_output():
    table = clue_tokens(lambda logits: F.one_hot(logits.argmax(2), 7), tokens=5, out_features=7, outputs=(1, 4, 6))
    assert table.argmax(2).tolist() == [[1] * 5, [4] * 5, [6] * 5]


def test_a_seed_fixes_a_search_whatever_its_neighbours():
    pipe, puzzles = small_model(), pictures(3)

    def solve(rows):
        return pipe(puzzles[rows], Search(30, 2), generator=[torch.Generator().manual_seed(row) for row in rows])

    together, alone = solve([0, 1, 2]), solve([2])
    assert together.guesses.all()
    assert (together.guesses[2], together.steps[2]) == (alone.guesses[0], alone.steps[0])
    torch.testing.assert_close(together.images[2:], alone.images, atol=1e-4, rtol=0)
    assert pipe(puzzles[:0], "search").guesses.shape == (0,)


def test_it_can_be_a_models_default_and_paints_as_an_adaptive_default_does(tmp_path):
    parts = small_model().components
    PaThPipeline(**parts, schedule=Search(9, guesses=2)).save_pretrained(tmp_path)
    pipe = PaThPipeline.from_pretrained(tmp_path)
    assert pipe.make_schedule() == Search(9, guesses=2)
    assert isinstance(pipe.make_schedule(fixed=True), path_fast.Schedule)
    pipe = PaThPipeline(**parts, schedule=Adaptive(steps=3, stop_after=1))
    assert pipe.make_schedule("search") == Search(40, 3, stop_after=1)


@pytest.mark.parametrize("settings", [{"budget": 0}, {"guesses": 1.5}, {"confidence": 1}, {"stop_after": 6}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Search(**settings)


@torch.no_grad()
def test_the_shipped_model_reads_its_own_drawing_of_a_guess_as_that_clue(monkeypatch):
    tables = {}

    def noting(*arguments):
        return tables.setdefault(arguments[-1], clue_tokens(*arguments))

    monkeypatch.setattr("path_fast.sampling.thinking.clue_tokens", noting)
    monkeypatch.setattr("path_fast.search.rollouts.OPENING_TURNS", 1)
    pipe, puzzle = path_fast.load_pipeline("cpu", name="sudoku-path"), sudoku.generate(1, clues=32, seed=0)[0]
    picture = sudoku.render(puzzle)
    assert pipe(picture, pipe.make_schedule("search", n_sup=2)).guesses.all()
    ((outputs, table),) = tables.items()
    answer = pipe.thinker(c := pipe.steering.encoder(picture, torch.randn_like(picture), None), n_sup=3).logits.argmax(
        2
    )
    # All its clues are replaced by the drawn ones, so a wrong table would give another grid.
    for token in puzzle[0].nonzero()[:, 0]:
        c[0, token] = table[outputs.index(answer[0, token]), token]
    assert torch.equal(pipe.thinker(c, n_sup=3).logits.argmax(2), answer)
    assert len(outputs) == 9
