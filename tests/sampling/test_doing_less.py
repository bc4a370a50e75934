"""The null branch's cache, and a model's own defaults."""

import json

import pytest
import torch
from small_model import pictures, small_model

import path_fast
from path_fast import Adaptive, PaThPipeline, Schedule
from path_fast.kernels.cpu import timing
from path_fast.sampling import null_cache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH_FAST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(null_cache, "LEAST_FLOPS", 0)
    return tmp_path / "cache" / null_cache.FOLDER


def solve(pipe, schedule):
    """The picture, and the number of thinks that it took."""
    torch.manual_seed(1)
    with timing.recording() as recorded:
        return pipe(pictures(1), schedule).images, recorded.calls["down"]


@pytest.mark.parametrize(("schedule", "null_thinks"), [(Schedule((2, 1), carry=True), 2), (Adaptive(2, 2), 1)])
def test_a_later_process_reads_the_null_branch_and_paints_the_same(cache, tmp_path, schedule, null_thinks):
    small_model().save_pretrained(tmp_path / "model")
    solve(small_model(), Schedule((1,)))  # the first-use check would count as a think
    (first, thinks), (second, fewer) = (
        solve(PaThPipeline.from_pretrained(tmp_path / "model"), schedule) for _ in range(2)
    )
    assert torch.equal(first, second)
    assert thinks - fewer == null_thinks


CHANGES = {
    "the Thinker's weight": lambda pipe: pipe.thinker.L_level.layers[0].mlp.down_proj.weight.data.mul_(2),
    "its head": lambda pipe: pipe.thinker.lm_head.weight.data.mul_(2),
    "its start": lambda pipe: pipe.thinker.H_init.neg_(),
    "its depth": lambda pipe: setattr(pipe.thinker, "l_cycles", 3),
    "its RoPE": lambda pipe: setattr(pipe.thinker, "rope", None),
    "its step size": lambda pipe: setattr(pipe.thinker.L_level, "step_size", 0.5),
    "its noise": lambda pipe: setattr(pipe.thinker.L_level, "noise_scale", 0.5),
    "its precision": lambda pipe: pipe.run_on(precision="int8"),
    "the encoder": lambda pipe: pipe.steering.encoder.proj.bias.data.add_(1),
}


@pytest.mark.parametrize("change", CHANGES)
def test_it_is_never_stale(cache, monkeypatch, change):
    pipe, schedule = small_model(), Schedule((2,))
    before, _ = solve(pipe, schedule)
    CHANGES[change](pipe)
    after, _ = solve(pipe, schedule)
    monkeypatch.setattr(null_cache, "LEAST_FLOPS", float("inf"))
    assert torch.equal(after, solve(pipe, schedule)[0])
    assert not torch.equal(after, before)


@pytest.mark.parametrize("damage", [lambda data: data[:50], lambda data: data[:-99] + b"\x55" + data[-98:]])
def test_a_damaged_file_is_thought_again(cache, damage):
    pipe, schedule = small_model(), Schedule((2,))
    before, _ = solve(pipe, schedule)
    (file,) = cache.iterdir()
    file.write_bytes(damage(whole := file.read_bytes()))
    assert torch.equal(solve(pipe, schedule)[0], before)
    assert file.read_bytes() == whole


def test_the_cache_is_bounded_and_an_unwritable_one_only_warns(cache, monkeypatch):
    monkeypatch.setattr(null_cache, "MOST_FILES", 2)
    solve(pipe := small_model(), Schedule((1, 2, 3)))
    files = list(cache.iterdir())
    assert len(files) == 2
    monkeypatch.setenv("PATH_FAST_CACHE", str(files[0]))
    with pytest.warns(path_fast.SlowPathWarning, match="cannot be kept.*PATH_FAST_CACHE"):
        solve(pipe, Schedule((1,)))


@pytest.mark.parametrize("own", ["efficient", Schedule((3, 0), carry=True), Adaptive(4, 2, 0.5)])
def test_a_model_keeps_its_default_schedule_and_names_keep_their_meaning(tmp_path, own):
    PaThPipeline(**small_model().components, schedule=own).save_pretrained(tmp_path)
    pipe = PaThPipeline.from_pretrained(tmp_path)
    assert pipe.make_schedule() == pipe.make_schedule(own)
    assert pipe.make_schedule("quick") == Schedule.quick(2)
    assert pipe.make_schedule(n_sup=3) == (Schedule.efficient(3) if own == "efficient" else Schedule.quick(3))
    assert pipe.flops() == pipe.flops("quick" if isinstance(own, Adaptive) else own)


def test_a_default_schedule_that_is_none_is_refused(tmp_path):
    small_model().save_pretrained(tmp_path)
    index = json.loads((tmp_path / "model_index.json").read_text())
    (tmp_path / "model_index.json").write_text(json.dumps(index | {"cpu_schedule": {"depth": 3}}))
    with pytest.raises(path_fast.CheckpointError, match="neither the name of a schedule"):
        PaThPipeline.from_pretrained(tmp_path)


def test_painting_can_stop_early_on_the_predicted_picture():
    pipe, puzzles = small_model(), pictures(2)
    first = next(pipe.trace(puzzles, Schedule.quick(2, 4), generator=torch.Generator().manual_seed(0)))
    early = pipe(puzzles, Adaptive(2, 4, tolerance=0, stop_after=1), generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(early.images, first.clean.clamp(0, 1))
    with pytest.raises(ValueError, match="stop_after must be one of"):
        Adaptive(steps=2, stop_after=3)
