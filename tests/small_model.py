"""A PaTh small enough for Triton's interpreter, with every kind of layer that the real one has."""

import torch
from diffusers import DDIMScheduler, UNet2DModel

from path_fast.sampling import PaThPipeline, Steering

SIZE = 16


def small_model(**overrides):
    settings = {"image_size": SIZE, "grid": 2, "encoder_widths": (32, 32, 64), "encoder_positions": True}
    settings |= {"hidden_size": 64, "num_heads": 2, "num_layers": 1, "h_cycles": 1, "l_cycles": 1, "n_sup": 2}
    steering = Steering(**settings | {"painter_widths": (32, 64), "painter_layers_per_block": 1} | overrides)
    for parameter in steering.adapter.zero_convs.parameters():  # or the Thinker would have no say
        torch.nn.init.normal_(parameter, std=0.2)
    painter = UNet2DModel(
        sample_size=SIZE,
        in_channels=1,
        out_channels=1,
        block_out_channels=(32, 64),
        layers_per_block=1,
        down_block_types=("DownBlock2D",) * 2,
        up_block_types=("UpBlock2D",) * 2,
    )
    with torch.no_grad():
        painter.conv_out.bias.fill_(0.5)  # so that the final clamp hides little
    scheduler = DDIMScheduler(num_train_timesteps=100, beta_schedule="squaredcos_cap_v2", prediction_type="sample")
    pipe = PaThPipeline(steering, painter, scheduler)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def pictures(batch):
    return torch.rand(batch, 1, SIZE, SIZE)
