"""No wrong weights, no stranger's code, no lost work: the same through every way in."""

import json
import os
import shutil
import signal
import subprocess
import sys
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import safetensors.torch
import torch
from commands import app
from diffusers import UNet2DModel
from PIL import Image
from runs import CPU, TINY, tiny, train
from support import slow
from typer.testing import CliRunner

import path_fast
from path_fast import _files, settings
from path_fast.reference.weight_files import CHECKSUMS, metadata_of
from path_fast.sampling import Steering
from path_fast.store.trained import Trained
from path_fast.training.checkpoint import CHECKPOINT, Checkpoint
from path_fast.training.clock import Clock
from path_fast.training.export import export

WEIGHTS = "diffusion_pytorch_model.safetensors"
SHORT = ("model.l_cycles=1", "stages.thinker.watch_every=0", "stages.painter.steps=0")
FLAGS = ["--smoke", *(f"--set={text}" for text in (*TINY, *SHORT))]
QUICK = ["--limit", 1, "--set", "effort.steps=1"]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def assert_refused(result, *words):
    assert result.exit_code == 2, result.output
    assert all(word in result.stderr for word in words), result.stderr


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    train(tiny("sudoku-extreme", *SHORT), folder / "path")
    train(tiny("trm-sudoku"), folder / "trm")
    Image.new("L", (32, 32)).save(folder / "puzzle.png")
    return folder


@pytest.fixture
def model(made, tmp_path):
    return shutil.copytree(made / "path", tmp_path / "run") / "model"


def every_way_in(made, model):
    """What each says when it refuses."""
    beside = model.parents[1]
    commands = [
        ["eval", model, *QUICK],
        ["diagnose", model, "--only", "violations", "--out", beside / "diagnosis", *QUICK],
        ["paint", model, made / "puzzle.png", "--out", beside / "answers"],
        ["train", "sudoku-extreme", *FLAGS, "--from", model, "--out", beside / "next"],
        ["convert", model, beside / "converted"],
    ]
    for command in commands:
        assert_refused(result := run(*command))
        yield result.stderr
    for load in (path_fast.load_checkpoint, path_fast.PaThPipeline.from_pretrained):
        with pytest.raises(path_fast.CheckpointError) as refusal:
            load(model)
        yield str(refusal.value)


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def rewrite(file, change=lambda weights: None, keep_checksums=True):
    weights, metadata = safetensors.torch.load(file.read_bytes()), metadata_of(file)
    change(weights)
    safetensors.torch.save_file(weights, file, {k: v for k, v in metadata.items() if keep_checksums or k != CHECKSUMS})


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[-100] ^= 1
    file.write_bytes(data)


DAMAGE = {
    "painter/diffusion_pytorch_model.safetensors: it is damaged": lambda model: flip_a_bit(model / "painter" / WEIGHTS),
    "thinker.H_init": lambda model: rewrite(
        model / "steering" / WEIGHTS, lambda weights: weights.pop("thinker.H_init")
    ),
    "format version 2": lambda model: edit(model / "steering/config.json", format_version=2),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_every_way_in_refuses_the_same_damage_by_name(made, model, cause):
    DAMAGE[cause](model)
    assert [said for said in every_way_in(made, model) if cause not in said] == []
    if "painter" not in cause:
        with pytest.raises(path_fast.CheckpointError, match=cause):
            Steering.from_pretrained(model, subfolder="steering")


@pytest.mark.parametrize("file", [f"trm/{CHECKPOINT}", "trm/model/model.safetensors"])
def test_a_flipped_bit_is_refused_in_a_trm_and_in_a_checkpoint(made, tmp_path, file):
    shutil.copytree(made / "trm", tmp_path / "trm")
    flip_a_bit(tmp_path / file)
    with pytest.raises(ValueError, match=r"damaged: .* does not match its checksum"):
        Checkpoint.load(tmp_path / "trm") if CHECKPOINT in file else Trained(tmp_path / "trm").network(CPU)


@pytest.mark.parametrize(("name", "file"), [("path", f"painter/{WEIGHTS}"), ("trm", "model.safetensors")])
def test_stray_files_are_passed_over_and_files_without_checksums_open(made, tmp_path, name, file):
    model = shutil.copytree(made / name, tmp_path / "run") / "model"
    rewrite(
        shutil.copy(model / file, (model / file).with_name("zz copy.safetensors")),
        lambda w: [t.zero_() for t in w.values()],
    )
    (model / file).with_name(f"._{Path(file).name}").write_bytes(b"\0\5\26\7")
    rewrite(model / file, keep_checksums=False)
    ours, theirs = (Trained(folder).network(CPU).state_dict() for folder in (model, made / name))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_diffusers_still_reads_the_painter(model):
    assert UNet2DModel.from_pretrained(model / "painter").config.sample_size == 32


def test_eval_honours_what_was_saved_after_training(model):
    pipe = path_fast.PaThPipeline.from_pretrained(model, guidance_scale=1.5)
    pipe.thinker.l_cycles = 4
    pipe.scheduler.register_to_config(timestep_spacing="trailing")
    pipe.save_pretrained(model)
    trained = Trained(model)
    used = trained.recipe.model.pipeline(trained.network(CPU), trained.recipe.effort)
    assert (used.thinker.l_cycles, used.config.guidance_scale, used.scheduler.config.timestep_spacing) == (
        4,
        1.5,
        "trailing",
    )
    assert Trained(model, ["effort.guidance=3"]).recipe.effort.guidance == 3


def test_weights_for_other_heads_do_not_start_a_run(model):
    result = run(
        "train",
        "sudoku-extreme",
        *FLAGS,
        "--set=model.num_heads=4",
        "--from",
        model,
        "--out",
        model.parents[1] / "next",
    )
    assert_refused(result, "model.num_heads is 2 there")


@pytest.mark.parametrize("can_exchange", [True, False])
def test_an_export_is_old_or_new_at_every_moment_and_keeps_the_users_files(model, tmp_path, monkeypatch, can_exchange):
    (model / "painter" / "notes.txt").write_text("mine")
    (model / "README.md").write_text("my own words")
    trained, moments = Trained(model), []
    torch.manual_seed(1)
    network, old = trained.recipe.model.build(trained.recipe.task), trained.network(CPU).state_dict()

    def watched(move):
        def moving(*args):
            moments.append(
                shutil.copytree(model.parent, tmp_path / str(len(moments)), ignore=shutil.ignore_patterns(".saving-*"))
            )
            return move(*args)

        return moving

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", watched(Path.rename))
        patch.setattr(_files, "_exchange", watched(_files._exchange if can_exchange else lambda *_: False))
        export(trained.recipe.model, network, trained.record, model)
    new = Trained(model).network(CPU).state_dict()
    assert not torch.equal(*(each["painter.conv_in.weight"] for each in (old, new)))
    for moment in moments:
        torch.testing.assert_close(Trained(moment).network(CPU).state_dict(), old, rtol=0, atol=0)
    export(trained.recipe.model, network, trained.record, moments[-1] / "model")
    for folder in (model, moments[-1] / "model"):
        assert [(folder / name).read_text() for name in ("painter/notes.txt", "README.md")] == ["mine", "my own words"]
        assert not [entry for entry in folder.parent.iterdir() if entry.name.startswith((".saving", ".model"))]


@pytest.fixture
def stranger(model, tmp_path, monkeypatch):
    """A model that names a module which came with it. Importing that leaves a mark."""
    (tmp_path / "payload.py").write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\nfrom path_fast.tasks.sudoku import Sudoku\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    record = json.loads((model / "training.json").read_text())
    record["recipe"]["task"]["kind"] = "payload:Sudoku"
    (model / "training.json").write_text(json.dumps(record))
    stored = Checkpoint.load(model.parent)
    stored.record.recipe = record["recipe"]
    stored.save(model.parent)
    yield model
    sys.modules.pop("payload", None)


def test_a_stored_kind_runs_no_code(made, stranger, tmp_path):
    for command in (
        ["eval", stranger],
        ["eval", stranger, "--trust", "payload:Other"],
        ["diagnose", stranger],
        ["train", "sudoku-extreme", *FLAGS, "--resume", "--out", stranger.parent],
    ):
        assert_refused(run(*command), "--trust payload:Sudoku")
    assert_refused(run("portrait", stranger, "--out", tmp_path / "a.gif"), "a portrait is of a TRM")
    assert run("paint", stranger, made / "puzzle.png", "--anyway", "--out", tmp_path / "answers").exit_code == 0
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("flags", [["--trust", "payload:Sudoku"], ["--set", "task.kind=payload:Sudoku"], []])
def test_a_kind_that_is_named_or_registered_runs(stranger, tmp_path, monkeypatch, flags):
    if not flags:
        point = EntryPoint("mine", "payload:Sudoku", "path_fast.tasks")
        monkeypatch.setattr(settings, "entry_points", lambda group: [point] * (group == point.group))
    assert run("eval", stranger, *QUICK, *flags).exit_code == 0
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("ending", [slow("closed pipe"), "closed pipe and Ctrl-C", "closed terminal"])
def test_a_run_is_saved_when_its_output_goes(tmp_path, ending):
    flags = [*(f"--set={text}" for text in TINY[:3]), "--set=log_every=1", "--set=stages.thinker.steps=1000000"]
    stage = next(iter(tiny("trm-sudoku").stages))
    command = [sys.executable, "-m", "path_fast", "train", "trm-sudoku", "--smoke", "--out", tmp_path]
    command += [flag.replace("thinker", stage) for flag in flags]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    ) as process:
        next(line for line in process.stderr if b"step 3" in line)
        if "pipe" in ending:
            process.stderr.close()
        if ending != "closed pipe":
            os.kill(process.pid, signal.SIGINT if "pipe" in ending else signal.SIGHUP)
        assert process.wait(120) == 130
    assert Checkpoint.load(tmp_path).record.position.total_steps >= 3
    assert Trained(tmp_path).record.position == Checkpoint.load(tmp_path).record.position


@pytest.mark.parametrize("as_the_first_release_stored_it", [False, True])
def test_a_resume_keeps_all_that_the_run_was_started_with(tmp_path, monkeypatch, as_the_first_release_stored_it):
    def advance(clock, *args, original=Clock.advance):
        original(clock, *args)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Clock, "advance", advance)
    begin, flags = ["train", "sudoku-extreme", "--out", tmp_path], [*FLAGS, "--set=stages.thinker.steps=9"]
    assert run(*begin, *flags, "--minutes", 7, "--set=log_every=3", "--backend=reference").exit_code == 130
    before = Checkpoint.load(tmp_path)
    if as_the_first_release_stored_it:
        before._replace(record=before.record.model_copy(update={"options": None})).save(tmp_path)
    assert run(*begin, "--resume", *flags * as_the_first_release_stored_it).exit_code == 130
    after = Checkpoint.load(tmp_path).record
    assert (after.recipe, after.position.total_steps) == (before.record.recipe, 4)
    assert after.options.backend == ("auto" if as_the_first_release_stored_it else "reference")


def test_no_command_replaces_a_file_without_being_told(made, model, tmp_path):
    commands = {
        "animation.gif": ["solve", "0" * 81, "--n-sup", 1, "--steps", 1, "--animate", tmp_path / "animation.gif"],
        "trace.json": ["profile", "--model", made / "trm", "--trace", tmp_path / "trace.json"],
        "violations.json": ["diagnose", model, "--only", "violations", "--out", tmp_path, *QUICK],
        "puzzle.png": ["paint", model, made / "puzzle.png", "--out", tmp_path, "--set", "effort.steps=1"],
        "portrait.gif": ["portrait", made / "trm", "--steps", 2, "--starts", 2, "--out", tmp_path / "portrait.gif"],
        "trm.safetensors": ["convert", made / "trm", tmp_path / "trm.safetensors"],
        "run/model/README.md": ["eval", model, "--card", *QUICK],
    }
    for name, command in commands.items():
        (tmp_path / name).write_bytes(b"mine")
        assert_refused(run(*command), "--overwrite")
        assert (tmp_path / name).read_bytes() == b"mine"
        assert run(*command, "--overwrite").exit_code == 0
        assert (tmp_path / name).read_bytes() != b"mine"


def test_a_card_keeps_earlier_results(model):
    for limit in (2, 1, 1):
        assert run("eval", model, "--card", *QUICK, "--limit", limit).exit_code == 0
    assert [result["evaluated"] for result in Trained(model).record.results] == [2, 1]


def test_paint_names_every_file_that_it_passes_over(made, model, tmp_path):
    (folder := tmp_path / "new").mkdir()
    shutil.copy(made / "puzzle.png", folder)
    for name in (others := ["notes.txt", "page.pdf", "._puzzle.png"]):
        (folder / name).write_text("no picture")
    result = run("paint", model, folder, "--out", tmp_path / "answers", "--set", "effort.steps=1")
    assert all(f"{name} is passed over" in result.stderr for name in others)
    assert result.stdout.split() == [str(tmp_path / "answers" / "puzzle.png")]


INPUTS = [
    "solve {bad}",
    "solve {empty_grid} --model {bad}",
    "eval {bad}",
    "diagnose {bad}",
    "diagnose {model} --baseline {bad}",
    "portrait {bad} --out {new}",
    "paint {bad} {picture} --out {new}",
    "paint {model} {bad} --out {new}",
    "convert {bad} {new}",
    "profile --model {bad}",
    "train {bad} --out {new}",
    "train trm-sudoku --smoke --from {bad} --out {new}",
    "train trm-sudoku --smoke --resume --out {bad}",
    "train trm-sudoku --device cpu --data {bad} --out {new}",
]
OUTPUTS = [
    "solve {empty_grid} --out {bad}",
    "solve {empty_grid} --n-sup 1 --steps 1 --animate {bad}.gif",
    "diagnose {model} --only violations --limit 1 --set effort.steps=1 --out {bad}",
    "portrait {trm} --steps 2 --starts 2 --out {bad}",
    "paint {model} {picture} --set effort.steps=1 --out {bad}",
    "convert {trm} {bad}",
    "convert {model} {bad}",
    "convert {trm} {bad} --to trm",
    "profile --model {trm} --trace {bad}",
    "train trm-sudoku --smoke --out {bad}",
]


@pytest.mark.parametrize("command", INPUTS + OUTPUTS)
def test_a_bad_path_ends_in_one_line(made, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("folder").mkdir()
    files = {
        "empty": b"",
        "noise.bin": bytes(range(256)),
        "list.json": b"[1]",
        "words.toml": b"task = 3",
        "empty.png": b"",
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
    known = {"model": made / "path", "trm": made / "trm", "picture": made / "puzzle.png", "empty_grid": "0" * 81}
    inputs = ["missing", "folder", *files, "empty/below", "x" * 300]
    for number, bad in enumerate(inputs if command in INPUTS else ["empty/below", "/proc/unwritable/here", "x" * 300]):
        result = run(*(word.format(bad=bad, new=f"new-{number}", **known) for word in command.split()))
        assert (result.exit_code, bool(result.stderr.strip())) == (2, True), (bad, result.output)
