import itertools
import json

import pytest
import torch
from commands import app
from small_model import pictures, small_model
from typer.testing import CliRunner

from path_fast import TRM, PaThPipeline, Schedule
from path_fast.engine.breadth import Starts

SMALL = {"hidden_size": 16, "num_heads": 2, "num_layers": 1, "h_cycles": 1, "l_cycles": 1, "backend": "reference"}
EQR = {"step_size": 0.95, "noise_scale": 0.01, "random_start": (1, 1)}


def test_a_vote_is_on_whole_grids_and_convergence_breaks_its_ties():
    guesses = torch.tensor([[[1, 2], [1, 3], [1, 3], [4, 2]], [[1, 1], [2, 2], [3, 3], [4, 4]]])
    starts = Starts(10 * guesses, guesses, torch.tensor([[0.1, 0.9, 0.5, 0.2], [3, 2, 1, 4]]))
    assert starts.choose("convergence").tolist() == [0, 2]
    assert starts.best("vote").tolist() == [[10, 30], [30, 30]]
    assert starts.choose("vote").tolist() == [2, 2]
    with pytest.raises(ValueError, match="'luck'"):
        starts.choose("luck")


@torch.no_grad()
def test_a_trms_first_start_is_its_usual_answer_and_the_others_differ():
    model, puzzles = TRM(5, 9, **SMALL), torch.randint(5, (2, 9))
    answers = model.explore(puzzles, 3, n_sup=2).answers
    torch.testing.assert_close(answers[:, 0], model(puzzles, n_sup=2).logits)
    assert all((answers[:, a] - answers[:, b]).abs().mean() > 1e-2 for a, b in itertools.combinations(range(3), 2))


def test_unrest_is_the_mean_change_of_the_logits_over_the_last_three_steps():
    model, puzzles = TRM(5, 9, **SMALL, **EQR), torch.randint(5, (2, 9))
    torch.manual_seed(1)
    logits = [out.logits for out in itertools.islice(model.deepen(puzzles, 3), 6)]
    torch.manual_seed(1)
    expected = sum((logits[step] - logits[step - 1]).norm(dim=2).mean(1) for step in (3, 4, 5)) / 3
    torch.testing.assert_close(model.explore(puzzles, 3, n_sup=6).residuals, expected.view(2, 3))


def test_a_pipelines_starts_are_solves_from_their_own_noise():
    pipe, puzzles, schedule = small_model().run_on("reference"), pictures(2), Schedule((2, 1))

    def noise():
        return [torch.Generator().manual_seed(seed) for seed in range(2)]

    starts = pipe.explore(puzzles, 3, schedule, generator=noise())
    torch.testing.assert_close(starts.answers[:, 0], pipe(puzzles, schedule, generator=noise()).images)
    assert (starts.answers[:, 1] - starts.answers[:, 2]).abs().mean() > 1e-3
    assert pipe.explore(puzzles[:0], 3, schedule).best("vote").shape == (0, *puzzles.shape[1:])
    with pytest.raises(ValueError, match="adaptive"):
        pipe.explore(puzzles, 3, "adaptive")


def test_an_equilibrium_pipeline_is_stored_and_thinks_adaptively(tmp_path):
    small_model(**EQR).save_pretrained(tmp_path)
    pipe = PaThPipeline.from_pretrained(tmp_path).run_on("reference")
    assert (pipe.thinker.L_level.step_size, pipe.thinker.L_level.noise_scale) == (0.95, 0.01)
    first, second = (pipe(torch.ones(1, 1, 16, 16), "adaptive", 1, 2, generator=torch.Generator()) for _ in range(2))
    assert not torch.equal(first.images, second.images)


def test_solve_keeps_the_rule_check_apart_from_the_models_choice(tmp_path, monkeypatch):
    solution = torch.tensor([(3 * row + row // 3 + column) % 9 + 1 for row in range(9) for column in range(9)])
    text = "".join(map(str, solution.tolist()))
    guesses = torch.stack([solution.roll(1), solution])[None] + 1
    starts = Starts(torch.nn.functional.one_hot(guesses, 11).float(), guesses, torch.tensor([[0.0, 1]]))
    monkeypatch.setattr(TRM, "explore", lambda *_, **__: starts)
    TRM(**SMALL).save(tmp_path / "trm.safetensors")
    command = ["solve", "0" + text[1:], "--model", str(tmp_path / "trm.safetensors"), "--breadth", "2", "--json"]
    assert "rule_checked" not in CliRunner().invoke(app, command).stdout
    result = CliRunner().invoke(app, [*command, "--check"])
    assert (json.loads(result.stdout)["solved"], json.loads(result.stdout)["rule_checked"]) == (False, text)
    assert "solved 0 of 1" in result.stderr
    assert "2 starts: 1 of 1" in result.stderr
