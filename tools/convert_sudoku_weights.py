"""Makes the shipped pipeline from a PaTh whose tensors have the authors' names. From the repository root:

python -m tools.convert_sudoku_weights WEIGHTS_FOLDER
"""

import argparse
import re
from pathlib import Path

import torch
from diffusers import DDIMScheduler, UNet2DModel
from safetensors.torch import load_file

from path_fast._shipped import ASSETS, PAPER_SIZE
from path_fast.sampling import Adaptive, PaThPipeline, Steering

_PYRAMID = "thinker_painter_translator.control_pyramid."
_REFINES = {"0.1": "1.0", "0.2": "2.0", "1.1": "4.1", "1.2": "5.0", "2.1": "7.0", "2.2": "8.0"}
_PREFIXES = {
    "thinker.inner.": "thinker.",
    "condition_encoder.enc.net.0.": "encoder.pooled.0.",
    "condition_encoder.enc.net.3.": "encoder.pooled.1.",
    "condition_encoder.enc.net.6.": "encoder.pooled.2.",
    "condition_encoder.enc.net.9.": "encoder.narrow.",
    "condition_encoder.enc.net.10.": "encoder.norm.",
    "condition_encoder.": "encoder.",
    "thinker_painter_translator.timestep_mlp.mlp.0.": "adapter.timestep_mlp.expand.",
    "thinker_painter_translator.timestep_mlp.mlp.2.": "adapter.timestep_mlp.mix.",
    f"{_PYRAMID}conv_in.": "adapter.stages.0.0.",
    f"{_PYRAMID}blocks.0.3.": "adapter.stages.3.0.",
    f"{_PYRAMID}blocks.1.0.": "adapter.stages.4.0.",
    f"{_PYRAMID}blocks.1.3.": "adapter.stages.6.0.",
    **{f"{_PYRAMID}blocks.{old}.0.": f"adapter.stages.{new}.conv." for old, new in _REFINES.items()},
    **{f"{_PYRAMID}blocks.{old}.1.": f"adapter.stages.{new}.norm." for old, new in _REFINES.items()},
    f"{_PYRAMID}mid_block.0.": "adapter.stages.9.0.conv.",
    f"{_PYRAMID}mid_block.1.": "adapter.stages.9.0.norm.",
    f"{_PYRAMID}mid_zero_conv.": "adapter.zero_convs.9.",
    _PYRAMID: "adapter.",
    "painter.unet.": "",
}


def _load(folder: Path, *parts: str) -> dict[str, torch.Tensor]:
    prefix = re.compile("|".join(map(re.escape, _PREFIXES)))  # the first that fits wins
    tensors = (item for part in parts for item in load_file(folder / f"{part}.safetensors").items())
    return {prefix.sub(lambda found: _PREFIXES[found[0]], name, count=1): tensor for name, tensor in tensors}


def main() -> None:
    parser = argparse.ArgumentParser(description="Convert a trained Sudoku PaTh to the pipeline's format in 16 bits.")
    parser.add_argument("weights", type=Path, help="folder with thinker, encoder, adapter and painter .safetensors")
    parser.add_argument(
        "--out", type=Path, default=ASSETS / PAPER_SIZE, help="where to write (default: the package's assets)"
    )
    args = parser.parse_args()

    tensors = _load(args.weights, "thinker", "encoder", "adapter")
    tensors["encoder.proj.weight"] = tensors["encoder.proj.weight"].flatten(1)  # a 1 × 1 convolution there
    steering = Steering(encoder_positions=True, cpu_precision="int8")
    steering.load_state_dict(tensors)
    painter = UNet2DModel(
        sample_size=144,
        in_channels=1,
        out_channels=1,
        block_out_channels=(32, 64, 64),
        down_block_types=("DownBlock2D",) * 3,
        up_block_types=("UpBlock2D",) * 3,
    )
    painter.load_state_dict(_load(args.weights, "painter"))

    # The Thinker was trained in bf16 and stays exact. The rest was fp32, and keeps three more bits in fp16.
    steering.thinker.bfloat16()
    for part in (steering.encoder, steering.adapter, painter):
        part.half()
    scheduler = DDIMScheduler(num_train_timesteps=100, beta_schedule="squaredcos_cap_v2", prediction_type="sample")
    on_cpu = Adaptive(max_n_sup=16, steps=5, tolerance=0.2, stop_after=1)
    PaThPipeline(steering, painter, scheduler, cpu_schedule=on_cpu).save_pretrained(args.out)


if __name__ == "__main__":
    main()
