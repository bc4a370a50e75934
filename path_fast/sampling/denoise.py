"""The denoising loop: reference/sampler.py, less the work that cannot change the result."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..engine.denoiser import Denoiser
from ..engine.ranges import span

Generators = torch.Generator | list[torch.Generator] | None
Steer = Callable[[Denoiser, int, Tensor, Tensor], None]  # (denoiser, step, x_t, t), before each step is painted


class Moment(NamedTuple):
    """One denoising step. No picture is clamped to [0, 1]."""

    t: int
    noisy: Tensor  # what the step was given
    clean: Tensor  # what it predicted. One that follows from predicted noise is as the scheduler clips it
    x_t: Tensor  # what it left

    def on(self, canvas: Tensor | None) -> "Moment":
        return self if canvas is None else Moment(self.t, *(picture + canvas for picture in self[1:]))


def noise_from(generator: Generators, shape: Sequence[int], device: torch.device) -> Tensor:
    """In fp32. As in diffusers it is drawn where its generator is, so that one on the CPU serves every device alike."""
    if isinstance(generator, list) and generator:
        return torch.cat([noise_from(one, (1, *shape[1:]), one.device) for one in generator]).to(device)
    one = None if isinstance(generator, list) else generator
    return torch.randn(*shape, generator=one, device=one.device if one else device, dtype=torch.float32).to(device)


def sampler_of(scheduler: Any) -> str | None:
    """By the names of its classes, which takes no import of diffusers."""
    samplers = {"DDIMScheduler": "ddim", "DDPMScheduler": "ddpm"}
    return next((samplers[kind.__name__] for kind in type(scheduler).__mro__ if kind.__name__ in samplers), None)


def as_sampler(scheduler: Any, sampler: str) -> Any:
    """The same noise schedule, sampled by "ddim" or by "ddpm"."""
    if sampler_of(scheduler) == sampler:
        return scheduler
    from diffusers import DDPMScheduler

    return ddim_from(scheduler.config) if sampler == "ddim" else DDPMScheduler.from_config(scheduler.config)


def ddim_from(config: Mapping[str, Any]) -> Any:
    """DDIM lacks some of DDPM's schedules, such as "sigmoid", and gets those as a list of betas."""
    from diffusers import DDIMScheduler, DDPMScheduler

    try:
        return DDIMScheduler.from_config(config)
    except NotImplementedError:
        betas = DDPMScheduler.from_config({**config, "rescale_betas_zero_snr": False}).betas
        return DDIMScheduler.from_config(config, trained_betas=betas.tolist())


def scheduler_for(shared: Any, steps: int, with_variance: bool) -> Any:
    """A copy with the timesteps of one solve, so that threads may share a pipeline."""
    if sampler_of(shared) is None:
        raise TypeError(f"the scheduler must be DDIM or DDPM, got {type(shared).__name__}")
    if _reads_variance(shared) and not with_variance:
        raise ValueError(f"variance_type={shared.config.variance_type!r} needs a Painter that also predicts a variance")
    scheduler = copy.copy(shared)
    space_timesteps(scheduler, steps)
    return scheduler


def space_timesteps(scheduler: Any, steps: int) -> None:
    scheduler.set_timesteps(steps)
    scheduler.timesteps = scheduler.timesteps[:steps]  # rounding gives "trailing" one more, -1, as at 29 steps of 100
    if (first := int(scheduler.timesteps[0])) >= len(scheduler):
        raise ValueError(
            f"with steps_offset, {steps} steps begin at timestep {first}, and the last is {len(scheduler) - 1}"
        )


def _reads_variance(scheduler: Any) -> bool:
    return sampler_of(scheduler) == "ddpm" and scheduler.config.variance_type in ("learned", "learned_range")


def denoise(
    denoiser: Denoiser,
    steer: Steer,
    scheduler: Any,
    x_t: Tensor,
    guidance: float,
    generator: Generators,
    stop_after: int | None = None,
) -> Iterator[Tensor]:
    """Yield the picture after each of the scheduler's timesteps. It keeps its own dtype, whatever the models' is."""
    for number, moment in enumerate(moments(denoiser, steer, scheduler, x_t, guidance, generator), start=1):
        yield moment.clean if number == stop_after else moment.x_t
        if number == stop_after:
            return


def moments(
    denoiser: Denoiser, steer: Steer, scheduler: Any, x_t: Tensor, guidance: float, generator: Generators
) -> Iterator[Moment]:
    channels = x_t.shape[1]  # a Painter may give as many again, for a variance
    # The scheduler's copy stays on the CPU, so that looking up its tables never waits for the GPU.
    for step, t in enumerate(scheduler.timesteps.to(x_t.device)[:, None]):
        with span("denoising step"):
            x = x_t.to(denoiser.dtype)
            steer(denoiser, step, x, t)
            with span("painter"):
                guided, *null = (output.to(x_t.dtype) for output in denoiser.predict(x, t))
            predicted = (
                torch.lerp(null[0][:, :channels], guided[:, :channels], guidance) if null else guided[:, :channels]
            )
            # A variance is not guided: extrapolation could take it below zero.
            output = torch.cat([predicted, guided[:, channels:]], dim=1) if _reads_variance(scheduler) else predicted
            stepped = scheduler.step(output, scheduler.timesteps[step], x_t, generator=generator)
        clean = predicted if scheduler.config.prediction_type == "sample" else stepped.pred_original_sample
        noisy, x_t = x_t, stepped.prev_sample
        yield Moment(int(scheduler.timesteps[step]), noisy, clean, x_t)


def join_late(scheduler: Any, draft: Tensor, skipped: int, noise: Tensor, canvas: Tensor | None = None) -> Tensor:
    """Drop the scheduler's first timesteps, and give the x_t that shows `draft` at the next."""
    if draft.shape != noise.shape:
        raise ValueError(f"a draft must have the shape {tuple(noise.shape)}, got {tuple(draft.shape)}")
    if not (draft.is_floating_point() and draft.isfinite().all()):
        raise ValueError("a draft must hold finite floating-point numbers")
    scheduler.timesteps = scheduler.timesteps[skipped:]
    draft = draft.to(noise) if canvas is None else draft.to(noise) - canvas
    # On a copy, since `add_noise` moves the scheduler's table to the device for good.
    return copy.copy(scheduler).add_noise(draft, noise, scheduler.timesteps[:1])
