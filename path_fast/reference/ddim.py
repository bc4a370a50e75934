"""diffusers' `DDIMScheduler` as our recipes make it: a cosine schedule, with the clean picture predicted."""

import itertools
import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from .stock import Config, StandIn


class Stepped(NamedTuple):
    prev_sample: Tensor
    pred_original_sample: Tensor


class DDIMScheduler(StandIn):
    config_name = "scheduler_config.json"
    free = ("num_train_timesteps", "beta_start", "beta_end", "dynamic_thresholding_ratio", "sample_max_value")
    stock: ClassVar[Mapping[str, Any]] = {
        **{"beta_schedule": "squaredcos_cap_v2", "trained_betas": None, "rescale_betas_zero_snr": False},
        **{"prediction_type": "sample", "clip_sample": True, "clip_sample_range": 1, "thresholding": False},
        **{"timestep_spacing": "leading", "steps_offset": 0, "set_alpha_to_one": True},
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        signal = (math.cos((t / len(self) + 0.008) / 1.008 * math.pi / 2) ** 2 for t in range(len(self) + 1))
        betas = [min(1 - later / earlier, 0.999) for earlier, later in itertools.pairwise(signal)]
        self.alphas_cumprod = (1 - torch.tensor(betas, dtype=torch.float32)).cumprod(0)

    def __len__(self) -> int:
        return self.config.num_train_timesteps

    def set_timesteps(self, steps: int) -> None:
        self._stride = len(self) // steps
        self.timesteps = self._stride * torch.arange(steps).flip(0)

    def step(self, clean: Tensor, t: Tensor, x_t: Tensor, generator: object = None) -> Stepped:
        now = self.alphas_cumprod[t]
        then = self.alphas_cumprod[t - self._stride] if t >= self._stride else torch.ones_like(now)
        noise, clipped = (x_t - now.sqrt() * clean) / (1 - now).sqrt(), clean.clamp(-1, 1)
        return Stepped(then.sqrt() * clipped + (1 - then).sqrt() * noise, clipped)

    def add_noise(self, clean: Tensor, noise: Tensor, t: Tensor) -> Tensor:
        """`t` is (1,)."""
        signal = self.alphas_cumprod[t].to(clean)
        return signal.sqrt() * clean + (1 - signal).sqrt() * noise
