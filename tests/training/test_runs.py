"""Checkpoints, exports, budgets and teams."""

import errno
import json
import shutil
import signal
import subprocess
import sys
import warnings

import pytest
import safetensors.torch
import torch
from diffusers import DDPMScheduler
from runs import CPU, TINY, tensors, tiny, train
from support import slow
from tensorboardX.record_writer import RecordWriter

from path_fast import PaThPipeline, models
from path_fast.engine.devices import default_dtype
from path_fast.models import painter_thinker
from path_fast.store.record import Position, Record, RunError
from path_fast.store.trained import Trained
from path_fast.training import checkpoint
from path_fast.training.clock import Clock, Segment
from path_fast.training.export import add_to_card, export
from path_fast.training.log import Log
from path_fast.training.step import Step

SHORT = (
    "stages.thinker.steps=5",
    "stages.thinker.watch_every=0",
    "model.l_cycles=1",
    "stages.thinker.objective.banks=2",
)


@pytest.fixture
def interrupt(monkeypatch):
    """Sends this process a real signal during the given updates."""

    def at(*total_steps, number=signal.SIGINT):
        def advance(clock, *args, original=Clock.advance):
            original(clock, *args)
            if clock.position.total_steps + 1 in total_steps:
                signal.raise_signal(number)

        monkeypatch.setattr(Clock, "advance", advance)

    return at


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(tiny("sudoku-extreme", *SHORT), folder)
    return folder


@pytest.mark.parametrize(("name", "stops"), [slow("sudoku-hard", (2, 5)), ("sudoku-mini", (4, 13))])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, interrupt, name, stops):
    recipe = tiny(name, *SHORT, "log_every=1", *["stages.thinker.objective.halting=true"] * (name == "sudoku-hard"))
    train(recipe, tmp_path / "whole")
    interrupt(*stops)
    reached = [train(recipe, tmp_path / "broken", resume=again).position.total_steps for again in (False, True, True)]
    assert reached[:2] == list(stops)
    torch.testing.assert_close(tensors(tmp_path / "broken"), tensors(tmp_path / "whole"), rtol=0, atol=0)
    whole, broken = (
        [json.loads(line)["loss"] for line in (tmp_path / run / "log.jsonl").open()] for run in ("whole", "broken")
    )
    assert broken == whole


def test_an_export_goes_on_where_its_run_stopped(tmp_path, interrupt, monkeypatch):
    for module in (models, painter_thinker):
        monkeypatch.setattr(module, "SHARD_BYTES", 300_000)
    recipe = tiny("sudoku-extreme", *SHORT)
    interrupt(4, number=signal.SIGTERM)
    train(recipe, tmp_path / "first")
    model = tmp_path / "first" / "model"
    shards = [file for file in model.rglob("*.safetensors") if file.stem != "familiar"]
    assert len(shards) > 3
    assert max(file.stat().st_size for file in shards) < 330_000
    assert {t.dtype for file in shards for t in safetensors.torch.load_file(file).values()} == {torch.bfloat16}

    record = train(recipe, tmp_path / "second", start_from=model)
    assert (record.complete, record.position.total_steps, len(record.invocations)) == (True, 7, 2)
    painters = (tensors(tmp_path / run)["painter.conv_in.weight"] for run in ("first", "second"))
    assert torch.equal(next(painters).bfloat16().float(), next(painters))


def test_the_export_is_a_pipeline(finished):
    pipe = PaThPipeline.from_pretrained(finished / "model", dtype=torch.float32)
    assert torch.equal(pipe.thinker.lm_head.weight, tensors(finished)["thinker.lm_head.weight"].bfloat16().float())
    assert pipe(torch.rand(1, 1, 32, 32), num_inference_steps=1).images.isfinite().all()


@pytest.mark.parametrize(("deviation", "rounded"), [(1, True), (5e-4, False)])
def test_the_export_keeps_logits_that_vary_by_less_than_bf16_holds(tmp_path, monkeypatch, deviation, rounded):
    recipe = tiny("sudoku-mini-pixels")
    network = recipe.model.build(recipe.task).eval()
    network.adapter.bridge_norm.running_mean.fill_(1.8477)
    network.adapter.bridge_norm.running_var.fill_(deviation**2)
    export(recipe.model, network, Record(recipe=recipe.table()), tmp_path / "model")
    logits = 1.8477 + deviation * torch.randn(1, 16, network.adapter.in_channels)
    stored = PaThPipeline.from_pretrained(tmp_path / "model").steering.adapter
    torch.testing.assert_close(stored.code(logits), network.adapter.code(logits), atol=0.01, rtol=0)
    assert ("rounded to bf16" in (tmp_path / "model" / "README.md").read_text()) == rounded

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    with warnings.catch_warnings(record=True, action="always") as told:
        on_a_gpu = default_dtype(torch.device("cuda"), Trained(tmp_path).network(CPU))
    assert (on_a_gpu, len(told)) == ((torch.bfloat16, 0) if rounded else (torch.float32, 1))


def test_a_budget_that_leaves_no_steps_is_refused_before_anything_is_saved(tmp_path):
    with pytest.raises(RunError, match=r"--minutes 0.01 leaves under 0.5% of the recipe's steps"):
        train(tiny("sudoku-extreme", "minutes=0.01", "stages.thinker.steps=1000000"), tmp_path)
    assert train(tiny("sudoku-extreme"), tmp_path).complete


def test_a_trained_scheduler_keeps_its_timesteps_under_another_sampler(finished):
    trained = Trained(finished)
    config = trained.recipe.model.pipeline(trained.network(CPU), trained.recipe.effort).scheduler.config
    assert len(DDPMScheduler.from_config(config)) == 100


def test_the_diffusion_baseline_takes_the_steps_that_it_is_asked_for():
    recipe = tiny("sudoku-dm", "effort.steps=7", "model.timesteps=4800")  # diffusers would add an eighth, at -1
    trace = recipe.model.tracer(recipe.model.build(recipe.task), recipe.effort, torch.float32)
    size = recipe.task.layout.size
    assert len(list(trace(torch.rand(1, 1, size, size), [torch.Generator()]))) == 7


def test_tensorboard_gets_the_metrics(finished):
    (events,) = (finished / "tensorboard").iterdir()
    assert b"thinker/pixel_error" in events.read_bytes()


def test_no_run_is_overwritten(finished, tmp_path):
    before, recipe = (finished / checkpoint.CHECKPOINT).read_bytes(), tiny("sudoku-extreme", *SHORT)
    with pytest.raises(RunError, match="not empty: add --resume"):
        train(recipe, finished)
    with pytest.raises(RunError, match="seed was 0, and is now 1"):
        train(tiny("sudoku-extreme", *SHORT, "seed=1"), finished, resume=True)
    with checkpoint.claimed(finished, resume=True), pytest.raises(RunError, match="another process"):
        train(recipe, finished, resume=True)
    assert train(recipe, finished, resume=True).complete
    assert (finished / checkpoint.CHECKPOINT).read_bytes() == before

    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(RunError, match="not empty: choose"):
        train(recipe, tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / "notes.txt"]


def test_a_failed_save_leaves_the_last_checkpoint(finished, monkeypatch):
    def full_disk(tensors, path, header):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    stored, before = checkpoint.Checkpoint.load(finished), sorted(finished.iterdir())
    monkeypatch.setattr(checkpoint, "save_file", full_disk)
    with pytest.raises(OSError, match="No space"):
        stored.save(finished)
    assert checkpoint.Checkpoint.load(finished).record == stored.record
    assert sorted(finished.iterdir()) == before


def test_damaged_foreign_and_future_files_are_refused(finished, tmp_path):
    recipe, whole = tiny("sudoku-extreme", *SHORT), (finished / checkpoint.CHECKPOINT).read_bytes()
    future = whole.replace(b'format_version\\":1', b'format_version\\":2')
    foreign = safetensors.torch.save({"x": torch.ones(1)})
    for content, message in ((whole[:-9], "is damaged"), (future, "format version 2"), (foreign, "not the record")):
        (tmp_path / checkpoint.CHECKPOINT).write_bytes(content)
        with pytest.raises(RunError, match=message):
            train(recipe, tmp_path, resume=True)
    with pytest.raises(RunError, match=r"does not fit the recipe: .* there, and .* here"):
        train(tiny("sudoku-extreme", "model.hidden_size=32"), tmp_path / "new", start_from=finished)


@pytest.mark.parametrize("damage", ["no folder", "no weights", "cut weights", "NaN", "no record", "binary record"])
def test_a_damaged_export_is_refused_by_name_and_a_resume_writes_it_again(finished, tmp_path, damage):
    model = shutil.copytree(finished, tmp_path / "run") / "model"
    weights, record = model / "painter" / "diffusion_pytorch_model.safetensors", model / "training.json"
    spoiled = safetensors.torch.save({name: t * torch.nan for name, t in safetensors.torch.load_file(weights).items()})
    harm, message = {
        "no folder": (lambda: shutil.rmtree(model), "neither a run"),
        "no weights": (weights.unlink, "painter/diffusion_pytorch_model.safetensors"),
        "cut weights": (lambda: weights.write_bytes(spoiled[:999]), f"{weights.name}: it is a truncated"),
        "NaN": (lambda: weights.write_bytes(spoiled), "holds NaN"),
        "no record": (record.unlink, None),
        "binary record": (lambda: record.write_bytes(b"\xff\0"), "training.json is not the record"),
    }[damage]
    harm()
    if message is not None:  # a PaTh's own settings are enough to open it
        with pytest.raises((ValueError, OSError), match=message):
            Trained(tmp_path / "run").network(CPU)
    train(tiny("sudoku-extreme", *SHORT), tmp_path / "run", resume=True)
    assert Trained(tmp_path / "run").record.complete
    mended, whole = (Trained(run).network(CPU).state_dict() for run in (tmp_path / "run", finished))
    torch.testing.assert_close(mended, whole, rtol=0, atol=0)


def test_resuming_a_finished_run_keeps_the_results_on_its_card(finished, tmp_path):
    trained = Trained(shutil.copytree(finished, tmp_path / "run"))
    add_to_card(trained, {"split": "mine", "evaluated": 1, "effort": {}, "metrics": {}})
    train(tiny("sudoku-extreme", *SHORT), tmp_path / "run", resume=True)
    assert "1 of mine" in (trained.folder / "README.md").read_text()


def test_a_disk_that_fills_up_under_tensorboard_stops_the_run(tmp_path, monkeypatch):
    def write(writer, record, original=RecordWriter.write):
        if b"loss" in record:
            raise OSError(errno.ENOSPC, "No space left on device")
        original(writer, record)

    monkeypatch.setattr(RecordWriter, "write", write)
    with pytest.raises(RunError, match="No space left on device; the last checkpoint is intact"):
        train(tiny("trm-sudoku"), tmp_path)
    monkeypatch.undo()
    assert train(tiny("trm-sudoku"), tmp_path, resume=True).complete


def test_a_run_that_diverges_stops_with_its_checkpoint_intact(tmp_path, monkeypatch):
    closed = []
    monkeypatch.setattr(Step, "close", lambda step: closed.append(step))
    wild = ("stages.painter.optimizers.painter.lr=1e30", "stages.painter.steps=4", "stages.thinker.steps=0")
    with pytest.raises(RunError, match="diverged"):
        train(tiny("sudoku-extreme", *wild, "checkpoint_minutes=1e-9"), tmp_path)
    assert all(tensor.isfinite().all() for name, tensor in tensors(tmp_path).items() if name.startswith("painter"))
    assert len(closed) == 2  # the dry run's and the run's: NCCL cannot shut down while a graph of theirs lives


def test_the_log_forgets_steps_that_a_kill_has_lost(tmp_path):
    (tmp_path / "log.jsonl").write_bytes(b'{"total_steps": 1}\n\0\xff\n{"total_steps": 3}\n{"total_st')
    with Log(tmp_path, Clock(Position(total_steps=2), None), []):
        assert (tmp_path / "log.jsonl").read_text() == '{"total_steps": 1}\n'


@pytest.mark.parametrize(("minutes", "seconds"), [(None, 800), (20, 800), (2, 108)])
def test_a_budget_is_kept_and_every_schedule_runs_to_its_end(minutes, seconds):
    """The first estimate is a third too low. A budget holds 12 seconds back for the start and the end."""
    position, costs, steps = Position(), (0.2, 0.6), []
    clock = Clock(position, minutes)
    clock.segments = [Segment(stage, 0, 1000, cost * 2 / 3) for stage, cost in enumerate(costs)]
    for position.stage, cost in enumerate(costs):
        position.step = position.covered = 0
        while position.covered < 1000:
            clock.advance(cost, position.seconds + cost)
        steps.append(position.step)
    assert position.seconds == pytest.approx(seconds, rel=0.02)
    assert steps[1] == pytest.approx(steps[0], rel=0.35)


def test_a_stage_that_may_end_early_is_shortened_first():
    clock = Clock(position := Position(), minutes=2)
    clock.segments = [Segment(0, 0, 100, 0.2), Segment(1, 0, 1000, 0.4, haste=8)]
    while position.covered < 100:
        clock.advance(0.2, position.seconds + 0.2)
    assert position.step == 100


@pytest.mark.slow
def test_two_processes_train_as_one_does(tmp_path, interrupt):
    """One process begins, two go on from its checkpoint, and the result is that of one process throughout."""
    fast_enough = [f"stages.thinker.optimizers.{name}.warmup=0" for name in ("core", "around")]
    # Adam would blow up the rounding in gradients that are zero in theory, such as those of biases before a norm.
    calm = [
        f"stages.thinker.optimizers.{name}.{setting}"
        for name in ("core", "around")
        for setting in ("rule=adamw", "eps=1e-3", "lr=0.01")
    ]
    overrides = [*SHORT, *fast_enough, *calm, "stages.thinker.batch=4", "stages.thinker.steps=8"]
    recipe = tiny("sudoku-extreme", *overrides)
    train(recipe, tmp_path / "one")
    interrupt(3)
    train(recipe, tmp_path / "two")
    halfway = tensors(tmp_path / "two")

    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    command += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "path_fast", "train", "sudoku-extreme"]
    command += ["--smoke", "--resume", "--device=cpu", f"--out={tmp_path / 'two'}"]
    subprocess.run([*command, *(f"--set={text}" for text in (*TINY, *overrides))], check=True, timeout=300)
    one, two = tensors(tmp_path / "one"), tensors(tmp_path / "two")
    assert checkpoint.Checkpoint.load(tmp_path / "two").record.invocations[-1].processes == 2
    for part in ("encoder", "thinker", "adapter", "halting_head"):
        ours, theirs, start = (
            torch.cat([t[key].flatten() for key in one if key.startswith(part)]) for t in (two, one, halfway)
        )
        assert (ours - theirs).norm() < 1e-3 * (theirs - start).norm(), part
