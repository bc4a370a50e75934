"""The plain diffusion baseline: a UNet or a DiT that is given the puzzle beside the noisy picture."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ..evaluation import Answerer
from ..reference.scene_encoder import Describer
from ..sampling.denoise import Moment, join_late, noise_from, space_timesteps
from ..tasks import Task
from . import Effort, Model
from ._unet import Widths, in_patches, layout_of, make_dit, make_scheduler, make_unet, objects_of, predict

USUAL_STEPS = 20


class Diffusion(Model):
    kind: str = "diffusion"
    backbone: Literal["unet", "dit"] = "unet"  # a DiT has one width, and `layers_per_block` blocks in all
    widths: Widths = (128, 256, 384, 512)  # 80.0M parameters. The paper gives no widths, and 81.6M in all.
    layers_per_block: PositiveInt = 2
    patch: PositiveInt = 1  # a UNet takes squares of so many pixels as one
    paints_changes: bool = False  # it paints the solution less the puzzle
    timesteps: PositiveInt = 4800
    text_width: PositiveInt = 512  # of the tokens for a scene's objects

    def build(self, task: Task) -> "Baseline":
        return Baseline(self, task)

    def lever(self, effort: Effort) -> tuple[str, int]:
        return "steps", effort.steps or USUAL_STEPS

    def answerer(self, network: Any, effort: Effort, dtype: torch.dtype) -> Answerer:
        trace = self.tracer(network, effort, dtype)

        def answer(puzzles: Tensor, noise: list[torch.Generator]) -> Tensor:
            x = deque(trace(puzzles, noise), maxlen=1)[0].x_t
            return x.clamp(0, 1) if network.describer is None else x

        return Answerer(answer)

    def tracer(self, network: Any, effort: Effort, dtype: torch.dtype) -> Callable[..., Iterator[Moment]]:
        """A solve, step by step. Its `draft` is that of `PaThPipeline.trace`."""
        network = copy.deepcopy(network).to(dtype).eval()
        device, (size, channels, _) = next(network.parameters()).device, network.layout

        @torch.no_grad()
        def trace(
            puzzles: Tensor, noise: list[torch.Generator], draft: tuple[Tensor, int] | None = None
        ) -> Iterator[Moment]:
            scheduler = make_scheduler(self.timesteps, effort.sampler, latent=network.describer is not None)
            # From the last timestep on: a few steps spaced from 0 would begin where the picture should already show.
            scheduler.register_to_config(timestep_spacing="trailing")
            space_timesteps(scheduler, effort.steps or USUAL_STEPS)
            puzzles = puzzles.to(device, dtype)
            canvas = puzzles if self.paints_changes else None
            x_t = noise_from(noise, (len(puzzles), channels, size, size), device)
            x_t = x_t if draft is None else join_late(scheduler, *draft, x_t, canvas)
            branches = [puzzles] if effort.guidance == 1 else [puzzles, torch.zeros_like(puzzles)]
            for step, t in zip(scheduler.timesteps, scheduler.timesteps.to(device), strict=True):
                clean, *null = (predict(network, seen, x_t.to(dtype), t).float() for seen in branches)
                clean = torch.lerp(null[0], clean, effort.guidance) if null else clean
                noisy, x_t = x_t, scheduler.step(clean, step, x_t, generator=noise).prev_sample
                yield Moment(int(step), noisy, clean, x_t).on(canvas)

        return trace


class Baseline(nn.Module):
    """Of a scene, the mask of centres stands beside x_t, and the objects enter by cross-attention."""

    def __init__(self, settings: Diffusion, task: Task) -> None:
        super().__init__()
        self.layout, self.timesteps, objects = layout_of(task), settings.timesteps, objects_of(task)
        with torch.device("cpu"):  # a network may be built without weights, and a schedule needs numbers
            self.scheduler = make_scheduler(settings.timesteps)
        channels, shape, self.patch = self.layout.channels, (settings.widths, settings.layers_per_block), settings.patch
        if self.patch > 1 and (objects or settings.backbone == "dit" or self.layout.size % self.patch):
            raise ValueError(
                f"model.patch is for a UNet on pictures, and has to divide their {self.layout.size} pixels"
            )
        self.paints_changes = settings.paints_changes
        if objects and self.paints_changes:
            raise ValueError("model.paints_changes is for puzzles that are pictures")
        if objects is None:
            make, layout = make_dit if settings.backbone == "dit" else make_unet, in_patches(self.layout, self.patch)
            self.painter = make(layout, 2 * layout.channels, *shape)
        elif settings.backbone == "dit":
            raise ValueError("a scene's objects enter by cross-attention, which only the UNet has")
        else:
            self.painter = make_unet(self.layout, channels + 1, *shape, settings.text_width)
        self.describer = None if objects is None else Describer(*objects, settings.text_width)
