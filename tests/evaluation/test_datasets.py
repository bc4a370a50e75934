import json

import manual
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from commands import app
from safetensors.torch import load_file
from typer.testing import CliRunner

import path_fast
from path_fast.tasks import Data, DataError, Dice
from path_fast.tasks.symbols.arc.ballot import Ballot
from path_fast.tasks.symbols.dataset import Dataset

CPU = torch.device("cpu")


def write(folder, inputs, labels, identifiers=None, puzzles=None, groups=None, sets=("all",), **metadata):
    each = np.arange(len(inputs) + 1)
    identifiers = np.zeros(len(inputs), np.int32) if identifiers is None else np.asarray(identifiers)
    arrays = {"inputs": inputs, "labels": labels, "puzzle_identifiers": identifiers}
    arrays |= {
        "puzzle_indices": each if puzzles is None else puzzles,
        "group_indices": groups or each[: len(identifiers) + 1],
    }
    known = {"vocab_size": int(np.max(inputs)) + 1, "seq_len": len(inputs[0]), "ignore_label_id": 0, "sets": sets}
    known["num_puzzle_identifiers"] = int(identifiers.max()) + 1
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "dataset.json").write_text(json.dumps(known | metadata))
    for subset in sets:
        for name, array in arrays.items():
            np.save(folder / f"{subset}__{name}.npy", np.asarray(array))


def run(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)])


def test_it_learns_what_only_a_puzzles_identifier_tells(tmp_path, monkeypatch):
    for seed, split in enumerate(("train", "test")):
        inputs = np.random.default_rng(seed).integers(1, 5, (200, 6))
        labels = inputs * (np.arange(6) < 5)  # the last does not count
        labels[:100, 0], labels[100:, 0] = 1, 2
        write(tmp_path / "data" / split, inputs, labels, [1, 2], [0, 100, 200])
    short = ["--set", "stages.thinker.steps=120", "--set", "model.n_sup=1", "--set", "model.h_cycles=1"]
    monkeypatch.chdir(tmp_path)
    ours = json.loads(manual.follow("training.md", "A data set folder", train=short, eval=["--json"])[-1])["metrics"]
    checkpoint = tmp_path / "run" / "model" / "model.safetensors"
    upstream = json.loads(run("eval", checkpoint, "--data", tmp_path / "data", "--json").stdout)["metrics"]
    assert ours["puzzle_accuracy"] == upstream["exact_accuracy"]
    assert ours["puzzle_accuracy"]["value"] > 0.9


def test_every_group_is_drawn_alike_however_many_examples_it_has(tmp_path):
    inputs = np.array([[1]] + [[2]] * 9 + [[3]] * 90)
    write(tmp_path / "train", inputs, inputs, [1, 2, 3], [0, 1, 10, 100], [0, 1, 3], sets=("a", "b"))
    task = Dataset(**Dataset().told_by(Data(tmp_path)))
    puzzles, solutions = task.examples(Data(tmp_path), CPU)(Dice(4000, CPU))
    assert torch.equal(puzzles[:, 0], solutions[:, 0])
    assert (solutions.flatten().bincount() / 4000).tolist() == pytest.approx([0, 0.5, 0.25, 0.25], abs=0.03)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"seq_len": 3}, "seq_len of 3"),
        ({"vocab_size": 2}, "outside its vocab_size"),
        ({"puzzles": [0, 3, 2]}, "must divide"),
        ({"identifiers": [0, 5], "num_puzzle_identifiers": 2}, "not below"),
        ({"labels": np.array([[object()] * 2] * 2)}, "not an array of tokens"),
        ({"vocab_size": "many"}, "vocab_size"),
    ],
)
def test_a_damaged_folder_is_refused(tmp_path, fault, message):
    write(tmp_path / "train", **{"inputs": [[1, 2], [2, 1]], "labels": [[1, 2], [2, 1]]} | fault)
    with pytest.raises(DataError, match=message):
        Dataset(**Dataset().told_by(Data(tmp_path))).examples(Data(tmp_path), CPU)


def test_the_published_mazes_are_read(shared):
    task = Dataset(**Dataset().told_by(data := Data(shared / "data" / "maze-30x30-hard-1k")))
    assert (task.tokens, task.vocabulary, task.puzzle_ids, task.exam(data, "test").size) == (900, 6, 0, 1000)


@pytest.mark.parametrize("name", ["trm_attention", "hrm"])
def test_a_foreign_checkpoint_scores_what_upstreams_own_outputs_do(shared, tmp_path, name):
    file, recorded = shared / "golden" / name / "step_100", load_file(shared / "golden" / name / "expected.safetensors")
    model, labels = path_fast.load_checkpoint(file, quiet=True), recorded["logits_3"].argmax(2)
    labels[0, :5], labels[1, -9:] = (labels[0, :5] + 1) % model.vocab_size, -100
    known = {"vocab_size": model.vocab_size, "num_puzzle_identifiers": len(model.puzzle_emb), "ignore_label_id": None}
    write(tmp_path / "test", recorded["inputs"].numpy(), labels.numpy(), recorded["puzzle_identifiers"], **known)
    metrics = json.loads(run("eval", file, "--data", tmp_path, "--json", "--set", "n_sup=3").stdout)["metrics"]
    exact = torch.arange(len(labels)) > 0
    halts_rightly = (recorded["q_halt_3"] >= 0) == exact
    expected = [exact.numpy().mean(), 1 - 5 / labels.numel(), halts_rightly.numpy().mean()]
    assert [each["value"] for each in metrics.values()] == pytest.approx(expected, abs=1e-4)


def test_a_checkpoint_for_other_data_is_refused(tmp_path):
    path_fast.TRM(9, 2, hidden_size=8, num_heads=1).save(tmp_path / "trm.safetensors")
    write(tmp_path / "test", [[1, 2]], [[1, 2]])
    assert (
        "vocab_size 3, and the model was trained with 9"
        in run("eval", tmp_path / "trm.safetensors", "--data", tmp_path).stderr
    )
    assert "--data" in run("eval", tmp_path / "trm.safetensors").stderr


SYMMETRIES = [*(lambda g, k=k: np.rot90(g, k) for k in range(4)), np.fliplr, np.flipud, np.transpose]
SYMMETRIES.append(lambda grid: np.fliplr(np.rot90(grid)))


def arc_tokens(grid, symmetry, colours):
    grid = torch.from_numpy(SYMMETRIES[symmetry](np.array([*map(int, colours)])[np.array(grid)]).copy()) + 2
    ended = F.pad(grid, (0, 1, 0, 1), value=1)
    return F.pad(ended, (0, 30 - ended.shape[1], 0, 30 - len(ended))).flatten()[None]


@pytest.mark.parametrize("separator", ["|||", "_"])
def test_arc_votes_over_augmentations_and_sureness_breaks_ties(separator):
    right, wrong, other = [[1, 2, 3], [4, 5, 0]], [[1, 2, 3]], [[7]]
    votes = {  # for a task and a test input, each augmentation's answer and halting logit
        ("a", 1): [(right, -3)] * 5 + [(wrong, 9)] * 3,  # first
        ("a", 2): [(right, 1)] * 3 + [(wrong, 2)] * 3 + [(other, 9)] * 2,  # second, by sureness
        ("b", 1): [(right, 9)] + [(wrong, 0)] * 4 + [(other, 0)] * 3,  # third
    }
    ballot = Ballot(["<blank>"])
    for (task, given), answers in votes.items():
        for symmetry, (answer, q_halt) in enumerate(answers):
            colours = "0" + "".join(map(str, np.roll(np.arange(1, 10), 2 * symmetry)))
            ballot.names.append(separator.join([task, f"t{symmetry}", colours]) if symmetry else task)
            grids = (arc_tokens(grid, symmetry, colours) for grid in ([[given, 0]], right, answer))
            ballot.add(torch.tensor([len(ballot.names) - 1]), *grids, torch.tensor([q_halt]))
    scores = {name: each.tolist() for name, each in ballot.scores().items()}
    assert scores == {"pass@1": [0.5, 0], "pass@2": [1, 0], "whole_pass@1": [False] * 2, "whole_pass@2": [True, False]}


def test_arc_finds_a_training_example_that_was_moved_and_padding_answers_none():
    given, label = (arc_tokens(grid, 0, "0123456789").view(30, 30).roll((3, 5), (0, 1)) for grid in ([[1]], [[2, 3]]))
    ballot = Ballot(["right", "padding"])
    for task, answer in enumerate((label, 0 * label)):
        ballot.add(torch.tensor([task]), *(each.view(1, 900) for each in (given, label, answer)), torch.zeros(1))
    assert ballot.scores()["pass@1"].tolist() == [1, 0]


def scored_on_arc(folder, label):
    inputs, labels = (torch.cat([arc_tokens(grid, 0, "0123456789")] * 12).numpy() for grid in ([[1, 2]], label))
    write(folder / "test", inputs, labels, identifiers=range(12), vocab_size=12)
    (folder / "identifiers.json").write_text(json.dumps([*"abcdefghijkl"]))
    sizes = {"hidden_size": 8, "num_heads": 1, "h_cycles": 1, "l_cycles": 1, "n_sup": 1}
    path_fast.TRM(12, 900, **sizes).save(folder / "trm.safetensors")
    return run("eval", folder / "trm.safetensors", "--data", folder)


def test_arc_names_its_rules_and_gives_none_of_twelve_an_interval(tmp_path):
    text = scored_on_arc(tmp_path, [[3, 1, 4], [1, 5, 9]]).stdout
    assert "pass@1                 0.0% (0.0% to 24.2%)" in text
    assert ("follows TRM" in text, "follows HRM" in text) == (True, True)


def test_arcs_dummy_labels_get_no_score(tmp_path):
    result = scored_on_arc(tmp_path, [[0]])
    assert (result.exit_code, "12 of 12 labels are the builder's dummy" in result.stderr) == (2, True)
