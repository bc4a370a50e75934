"""The classes that spare a solve the import of diffusers, against diffusers' own."""

import json

import pytest
import torch
from diffusers import DDIMScheduler, UNet2DModel

import path_fast
from path_fast._shipped import ASSETS
from path_fast.reference import ddim, painter
from path_fast.reference.adapter import Controls
from path_fast.reference.unet import UNet
from path_fast.sampling.plain import PlainPaTh, read_model


def stored(model):
    return json.loads(model.to_json_string())


@torch.no_grad()
@pytest.mark.parametrize(("widths", "layers"), [((64,), 1), ((32, 64, 96), 2)])
def test_the_unet_predicts_what_diffusers_does(widths, layers):
    blocks = {"down_block_types": ["DownBlock2D"] * len(widths), "up_block_types": ["UpBlock2D"] * len(widths)}
    theirs = UNet2DModel(12, 2, 4, block_out_channels=widths, layers_per_block=layers, **blocks)
    assert UNet.takes(stored(theirs))
    (ours := UNet.from_config(stored(theirs))).load_state_dict(theirs.state_dict())
    x, t = torch.randn(3, 2, 12, 12), torch.tensor([0, 37, 99])
    trunk = painter.descend(ours, x, t)
    none = Controls([0 * skip for skip in trunk.skips], 0 * trunk.mid)
    torch.testing.assert_close(painter.ascend(ours, trunk, none, torch.zeros(1, 1)), theirs(x, t).sample)


@pytest.mark.parametrize("steps", [1, 5, 29, 100])
def test_the_scheduler_steps_as_diffusers_does(steps):
    theirs = DDIMScheduler(100, beta_schedule="squaredcos_cap_v2", prediction_type="sample")
    assert ddim.DDIMScheduler.takes(stored(theirs))
    ours, (clean, x) = ddim.DDIMScheduler.from_config(stored(theirs)), torch.randn(2, 50)
    ours.set_timesteps(steps), theirs.set_timesteps(steps)
    assert torch.equal(ours.timesteps, theirs.timesteps)
    for t in ours.timesteps:
        torch.testing.assert_close(tuple(ours.step(clean, t, x)), theirs.step(clean, t, x).to_tuple())
        torch.testing.assert_close(ours.add_noise(clean, x, t[None]), theirs.add_noise(clean, x, t[None]))


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("painter/config.json", {"norm_eps": 1e-3}),
        ("painter/config.json", {"a_later_setting": 1}),
        ("scheduler/scheduler_config.json", {"timestep_spacing": "trailing"}),
    ],
)
def test_any_other_setting_is_left_to_diffusers(tmp_path, file, change):
    path_fast.load_pipeline("cpu", name="maze-mini").save_pretrained(tmp_path)
    assert type(read_model(tmp_path)) is type(read_model(ASSETS / "maze-mini")) is PlainPaTh
    (tmp_path / file).write_text(json.dumps(json.loads((tmp_path / file).read_text()) | change))
    assert type(read_model(tmp_path)) is path_fast.PaThPipeline
