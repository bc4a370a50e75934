"""`convert`, and `solve` with what it reads."""

import resource

import pytest
import torch
from small_model import small_model
from test_cli import LINES, SOLUTIONS, assert_refused, records, run

import path_fast
from path_fast.tasks import sudoku

SMALL = {"hidden_size": 16, "num_heads": 1, "num_layers": 1, "h_cycles": 1, "l_cycles": 1, "n_sup": 3}


def copier(vocab_size, **options):
    """A model that answers each token with itself."""
    model = path_fast.TRM(vocab_size, **SMALL | options).requires_grad_(False)
    for tensor in (*model.thinker.L_level.parameters(), *model.thinker.buffers()):
        tensor.zero_()
    for weight in (model.embed_tokens, model.thinker.lm_head.weight):
        torch.nn.init.eye_(weight)
    return model


@pytest.mark.parametrize(("family", "vocab_size"), [("trm", 11), ("nano-trm", 12)])
def test_a_symbolic_model_gets_the_digits_in_its_own_coding(family, vocab_size, tmp_path, monkeypatch):
    path_fast.export_checkpoint(copier(vocab_size), tmp_path / "theirs", family)
    assert run("convert", tmp_path / "theirs", tmp_path / "ours" / "model.safetensors").exit_code == 0
    solution, seen, embed = sudoku.to_text(SOLUTIONS[0]), [], path_fast.TRM.embed
    monkeypatch.setattr(path_fast.TRM, "embed", lambda model, *given: seen.append(given[0]) or embed(model, *given))
    nearly = solution.replace("1", "0", 1)  # where it has no digit to copy, it answers 1
    for model in ("theirs", "ours"):
        first, second = records(run("solve", "--json", "--model", tmp_path / model, stdin=f"{nearly}\n{LINES[0]}"))
        assert first.items() >= {"puzzle": nearly, "solution": solution, "verdict": "solved", "steps": 3}.items()
        assert not second["solved"]
    assert (seen[0].min(), seen[0].max()) == (vocab_size - 10, vocab_size - 1)


def test_convert_asks_for_settings_and_replaces_nothing(tmp_path):
    path_fast.export_checkpoint(copier(11), tmp_path / "theirs", "trm")
    (tmp_path / "all_config.yaml").unlink()
    files = (tmp_path / "theirs", tmp_path / "ours")
    assert_refused(run("convert", *files), "cannot tell h_cycles, l_cycles, num_heads")
    assert_refused(run("convert", *files, "--set", "h_cycles"), "--set takes NAME=VALUE")
    settings = ["--set=h_cycles=2", "--set=l_cycles=5", "--set=num_heads=2", "--set=norm_eps=1e-6", "--set=rope=None"]
    assert "EMA" in run("convert", *files, *settings).stderr
    assert_refused(run("convert", *files, *settings), "pass --overwrite")
    config = path_fast.TRM.load(files[1]).config
    assert [config[name] for name in ("l_cycles", "norm_eps", "rope")] == [5, 1e-6, None]
    assert run("convert", *files[::-1], "--to", "trm", "--overwrite").exit_code == 0
    assert path_fast.load_checkpoint(files[0]).config == config


def test_a_pipeline_is_converted_both_ways(tmp_path):
    small_model(encoder_positions=False).save_pretrained(tmp_path / "first")
    assert run("convert", tmp_path / "first", tmp_path / "final.pt", "--to", "path").exit_code == 0
    settings = ["--set=preset=sudoku-extreme", "--set=image_size=16", "--set=grid=2"]
    assert run("convert", tmp_path / "final.pt", tmp_path / "second", *settings).exit_code == 0
    first, second = (path_fast.load_checkpoint(tmp_path / name) for name in ("first", "second"))
    torch.testing.assert_close(second.steering.state_dict(), first.steering.state_dict(), rtol=0, atol=0)


def test_a_full_disk_gets_one_line(tmp_path):
    small_model(encoder_positions=False).save_pretrained(tmp_path / "first")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        results = [run("convert", tmp_path / "first", tmp_path / to, "--to", to) for to in ("path", "safetensors")]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    for result in results:
        assert_refused(result, "File too large")
    assert [path.name for path in tmp_path.iterdir()] == ["first"]  # or a second try would need --overwrite


@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        ({"vocab_size": 6}, [], "vocabulary of 6"),
        ({"vocab_size": 11, "prefix_len": 1, "num_puzzle_ids": 2}, [], "choose one with --puzzle-id"),
        ({"vocab_size": 11, "prefix_len": 1, "num_puzzle_ids": 2}, ["--puzzle-id=2"], "must lie in 0 to 1"),
        ({"vocab_size": 11}, ["--schedule=quick"], "--schedule is for a model that paints"),
        ({"vocab_size": 11}, ["--set=depth=3"], "'depth'"),
    ],
)
def test_what_a_symbolic_model_cannot_do_is_refused(options, flags, message, tmp_path):
    copier(**options).save(tmp_path / "model")
    assert_refused(run("solve", LINES[0], "--model", tmp_path / "model", *flags), message)
