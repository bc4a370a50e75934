"""Saved pipelines: damaged folders, and saves that do not end."""

import json
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from diffusers import DDPMScheduler
from safetensors.torch import load, save_file
from small_model import pictures, small_model

from path_fast import CheckpointError, PaThPipeline

WEIGHTS, CONFIG = "steering/diffusion_pytorch_model.safetensors", "steering/config.json"
PAINTER, SCHEDULER = "painter/diffusion_pytorch_model.safetensors", "scheduler/scheduler_config.json"


@pytest.fixture(scope="module")
def old():
    torch.manual_seed(1)
    return small_model(num_layers=2)


@pytest.fixture(scope="module")
def new():
    torch.manual_seed(2)
    return small_model(num_layers=2, n_sup=3)


@pytest.fixture
def folder(old, tmp_path):
    old.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def same(first, second):
    ours, theirs = (pipe.steering.state_dict() | pipe.painter.state_dict() for pipe in (first, second))
    return first.thinker.n_sup == second.thinker.n_sup and all(torch.equal(ours[name], theirs[name]) for name in ours)


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_saved_pipeline_comes_back_whole(tmp_path):
    pipe, puzzles = small_model(bridge="normalized"), pictures(1)
    pipe.scheduler = DDPMScheduler.from_config(pipe.scheduler.config)
    pipe.save_pretrained(tmp_path / "model")
    loaded = PaThPipeline.from_pretrained(tmp_path / "model")
    for name in ("steering", "painter"):
        saved, read = (getattr(either, name).state_dict() for either in (pipe, loaded))
        torch.testing.assert_close(read, saved, atol=0, rtol=0)
    before, after = (either(puzzles, generator=torch.Generator().manual_seed(0)).images for either in (pipe, loaded))
    torch.testing.assert_close(after, before, atol=1e-4, rtol=0)
    assert {path.name for path in (tmp_path / "model").iterdir()} == {"model_index.json", *pipe.components}


def test_the_guidance_is_stored_and_is_the_default_of_a_call(tmp_path):
    PaThPipeline(**small_model().components, guidance_scale=1).save_pretrained(tmp_path)
    pipe, puzzles = PaThPipeline.from_pretrained(tmp_path), pictures(1)
    usual, plain, guided = (
        pipe(puzzles, guidance_scale=scale, generator=torch.Generator()).images for scale in (None, 1, 2)
    )
    assert torch.equal(usual, plain)
    assert not torch.equal(usual, guided)
    assert pipe.flops() == pipe.flops(guidance_scale=1)
    assert PaThPipeline.from_pretrained(tmp_path, guidance_scale=3).config.guidance_scale == 3


def test_a_changed_depth_is_saved_and_parts_and_dtype_may_be_given(tmp_path):
    pipe, scheduler = small_model(), DDPMScheduler()
    pipe.thinker.n_sup = 7
    pipe.save_pretrained(tmp_path)
    loaded = PaThPipeline.from_pretrained(tmp_path, torch_dtype=torch.bfloat16, scheduler=scheduler)
    assert (loaded.thinker.n_sup, loaded.thinker.H_init.dtype, loaded.scheduler) == (7, torch.bfloat16, scheduler)
    with pytest.raises(TypeError, match="and no device_map"):
        PaThPipeline.from_pretrained(tmp_path, device_map="cuda")


@pytest.mark.parametrize("name", ["model_index.json", CONFIG, WEIGHTS, "painter/config.json", PAINTER, SCHEDULER])
def test_a_missing_or_truncated_file_is_named(folder, name):
    file = folder / name
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(CheckpointError, match=f"^{file}: it is (a )?truncated"):
        PaThPipeline.from_pretrained(folder)
    file.unlink()
    with pytest.raises(FileNotFoundError, match=file.name):
        PaThPipeline.from_pretrained(folder)


def with_settings(name, **changes):
    return lambda folder: (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))


def with_weights(change):
    def damage(folder):
        change(weights := load((folder / WEIGHTS).read_bytes()))
        save_file(weights, folder / WEIGHTS)

    return damage


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (with_weights(lambda weights: weights.pop("thinker.H_init")), "lacks 1 .* thinker.H_init"),
        (with_weights(lambda weights: weights["thinker.L_init"].fill_(torch.nan)), "L_init holds NaN"),
        (with_settings(CONFIG, num_layers=1), "no place for 4 .* thinker.L_level.layers.1"),
        (with_settings(CONFIG, format_version=2, colour="red"), "format version 2"),
        (with_settings(CONFIG, l_cycle=2), "does not know the setting l_cycle"),
        (with_settings(CONFIG, encoder_widths=[]), "config.json: "),
        (with_settings("model_index.json", painter=["os", "system"]), "its painter is system, not UNet2DModel"),
        (with_settings("model_index.json", painter=[None, None]), "takes a Painter"),
        (lambda folder: (folder / SCHEDULER).write_text("{}"), "not hold the settings of a DDIMScheduler"),
    ],
)
def test_a_folder_that_does_not_fit_gets_one_line(folder, damage, cause):
    damage(folder)
    with pytest.raises(CheckpointError, match=f"^{folder}.*{cause}[^\n]*$"):
        PaThPipeline.from_pretrained(folder, dtype=torch.bfloat16)
    assert torch.get_default_dtype() == torch.float32


def test_a_mistyped_folder_is_not_taken_for_a_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(PaThPipeline, "download", None)
    with pytest.raises(FileNotFoundError, match=r"runs/mdoel: .* no such folder"):
        PaThPipeline.from_pretrained("runs/mdoel")


def test_pickled_weights_are_not_read_even_as_a_shard(old, folder):
    (folder / PAINTER).unlink()
    old.painter.save_pretrained(folder / "painter", safe_serialization=False)
    with pytest.raises(FileNotFoundError, match="safetensors"):
        PaThPipeline.from_pretrained(folder)
    shards = dict.fromkeys(old.painter.state_dict(), "diffusion_pytorch_model.bin")
    (folder / f"{PAINTER}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    with pytest.raises(CheckpointError, match=r"model\.bin: .* safetensors"):
        PaThPipeline.from_pretrained(folder)


def test_loaded_weights_do_not_follow_their_file(old, folder):
    loaded = PaThPipeline.from_pretrained(folder)
    (folder / WEIGHTS).write_bytes(bytes((folder / WEIGHTS).stat().st_size))
    assert same(loaded, old)


def test_a_second_save_replaces_shards_and_keeps_other_files(old, new, folder):
    (folder / "painter" / "notes.txt").write_text("mine")
    before = contents(folder).keys()
    old.save_pretrained(folder, max_shard_size="1MB")
    assert not (folder / WEIGHTS).exists()
    assert same(PaThPipeline.from_pretrained(folder), old)
    new.save_pretrained(folder)
    assert contents(folder).keys() == before
    new.save_pretrained(folder, variant="copy")
    assert all(same(PaThPipeline.from_pretrained(folder, variant=variant), new) for variant in (None, "copy"))
    assert (folder / WEIGHTS).stat().st_mode == (folder / "painter" / "notes.txt").stat().st_mode
    with pytest.raises(NotADirectoryError, match="saved as a folder"):
        new.save_pretrained(folder / WEIGHTS)


def test_a_full_disk_leaves_the_old_model(new, folder):
    before, limits = contents(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            new.save_pretrained(folder)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(folder) == before


def test_a_kill_at_any_moment_leaves_the_old_model_or_the_new(old, new, folder, tmp_path, monkeypatch):
    moments, replace = [], Path.replace

    def watched(source, target):
        moments.append(shutil.copytree(folder, tmp_path / str(len(moments))))
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", watched)
        new.save_pretrained(folder)
    loaded = [PaThPipeline.from_pretrained(moment) for moment in moments[5:]]  # those before are all alike
    assert same(loaded[0], old)
    assert [same(pipe, new) for pipe in loaded[1:]] == [True] * 7
    for moment in (moments[2], moments[-4]):
        new.save_pretrained(moment)
        assert contents(moment).keys() == contents(folder).keys()
        assert same(PaThPipeline.from_pretrained(moment), new)


def test_saves_to_one_folder_take_turns(old, new, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda pipe: pipe.save_pretrained(tmp_path), (old, new, old, new)))
    loaded = PaThPipeline.from_pretrained(tmp_path)
    assert same(loaded, old) or same(loaded, new)
