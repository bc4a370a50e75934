import json
import shutil

import manual
import pytest
import torch
from commands import app
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from huggingface_hub.utils import filter_repo_objects
from PIL import Image, ImageOps
from typer.testing import CliRunner

import path_fast
from path_fast.tasks import Dice
from path_fast.training.objectives._noise import Noise, Noiser

SHAPE = {"block_out_channels": (32, 32), "down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}


def run(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)])


@pytest.fixture
def painter(tmp_path):
    unet = UNet2DModel(16, 1, 1, layers_per_block=1, **SHAPE)
    DDPMPipeline(unet, DDPMScheduler(num_train_timesteps=50, beta_end=0.2)).save_pretrained(tmp_path / "painter")
    return tmp_path / "painter"


def test_the_manuals_recipe_steers_a_diffusers_folder_as_it_is(tmp_path, monkeypatch, painter):
    (pairs := tmp_path / "pairs").mkdir()
    for number in range(6):
        (puzzle := Image.effect_noise((40, 40), 50).convert("RGB")).save(pairs / f"{number}.png")
        ImageOps.invert(puzzle).save(pairs / f"{number}_solution.png")
    short = ("--set", "stages.steering.steps=3", "--set", "effort.steps=2")
    shutil.copytree(pairs, tmp_path / "new", ignore=shutil.ignore_patterns("*_solution.png"))
    monkeypatch.chdir(tmp_path)
    manual.follow("training.md", "Steer a pretrained Painter", train=("--painter", str(painter), *short))
    pipe, theirs = path_fast.load_checkpoint(tmp_path / "run"), DDPMPipeline.from_pretrained(painter)
    assert (pipe.steering.picture_shape, tuple(pipe.steering.config.pixel_range)) == ((1, 16, 16), (-1, 1))
    assert pipe.scheduler.config.prediction_type == "epsilon"
    assert torch.equal(pipe.scheduler.betas, theirs.scheduler.betas)
    assert torch.equal(pipe.painter.conv_in.weight, theirs.unet.conv_in.weight.bfloat16().float())
    assert pipe.steering.adapter.zero_convs[0].weight.any()

    painter.rename(tmp_path / "gone")
    assert json.loads(run("eval", tmp_path / "run", "--json").stdout)["evaluated"] > 0
    with Image.open(tmp_path / "answers" / "0.png") as answer:
        assert answer.size == (40, 40)


@pytest.mark.parametrize("kind", ["sample", "epsilon", "v_prediction"])
def test_only_the_right_prediction_has_no_error(kind):
    scheduler, pictures, noise = DDPMScheduler(prediction_type=kind), torch.rand(4, 1, 8, 8), torch.randn(4, 1, 8, 8)
    t, noiser = torch.tensor([100, 400, 700, 999]), Noiser(Noise(), scheduler, Dice(4, torch.device("cpu")))
    targets = {"sample": pictures, "epsilon": noise, "v_prediction": scheduler.get_velocity(pictures, noise, t)}
    errors = {
        name: noiser.errors(each, pictures, scheduler.add_noise(pictures, noise, t), t).mean()
        for name, each in targets.items()
    }
    assert [name for name, error in errors.items() if error < 1e-6] == [kind]


def test_a_painter_that_cannot_serve_is_refused_by_its_cause(tmp_path, painter):
    def refusal(recipe, name=painter):
        result = run("train", recipe, "--painter", name, "--smoke", "--out", tmp_path / "run")
        assert result.exit_code == 2
        return result.stderr

    assert "paints 16 pixels" in refusal("sudoku-mini")
    assert "is no folder" in refusal("steer", tmp_path / "no" / "such")
    (painter / "vae").mkdir()
    assert "latent diffusion" in refusal("steer")


@pytest.mark.parametrize(
    ("size", "schedule", "saving"),
    [
        (16, "sigmoid", {}),
        (16, "linear", {"max_shard_size": 200_000}),
        (16, "linear", {"variant": "fp16"}),
        (16, "linear", {"variant": "fp16", "max_shard_size": 100_000}),
        ((16, 16), "linear", {}),
    ],
)
@pytest.mark.parametrize("is_on_the_hub", [False, True])
def test_painters_as_diffusers_saves_them(tmp_path, monkeypatch, size, schedule, saving, is_on_the_hub):
    unet, scheduler = UNet2DModel(size, 1, 1, layers_per_block=1, **SHAPE), DDPMScheduler(50, beta_schedule=schedule)
    DDPMPipeline(unet.half() if "variant" in saving else unet, scheduler).save_pretrained(tmp_path / "saved", **saving)

    def download(name, allow_patterns, **_):
        def unwanted(folder, names):
            files = [name for name in names if "." in name]
            return {*files} - {*filter_repo_objects(files, allow_patterns=allow_patterns)}

        return shutil.copytree(tmp_path / "saved", tmp_path / "cache", ignore=unwanted, dirs_exist_ok=True)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    name = "someone/painter" if is_on_the_hub else tmp_path / "saved"
    result = run("train", "steer", "--painter", name, "--smoke", "--out", tmp_path / "run")
    assert result.exit_code == 0, result.output
    pipe = path_fast.load_checkpoint(tmp_path / "run")
    torch.testing.assert_close(pipe.scheduler.betas, scheduler.betas)
    assert torch.equal(pipe.painter.conv_in.weight, unet.conv_in.weight.bfloat16().float())
    assert pipe(torch.rand(1, 1, 16, 16), num_inference_steps=2).images.isfinite().all()
