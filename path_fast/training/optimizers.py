"""AdamW, AdamAtan2, Muon and the moving average, written so that a CUDA graph can hold them.

Each works on one flat vector. Its state exists from the start, and its learning rate is computed on the device.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from ..engine.devices import default_dtype
from ..settings import Settings, Share

Decay = Annotated[float, Field(ge=0, lt=1)]


class OptimizerSettings(Settings):
    parameters: tuple[str, ...]  # patterns such as "thinker.*". A parameter goes to the first optimiser that names it.
    rule: Literal["adamw", "adam-atan2", "muon"] = "adamw"
    lr: PositiveFloat
    warmup: NonNegativeInt = 0  # steps
    final_lr: Share = 1  # the share of `lr` that a cosine reaches at the end of the stage
    until: Annotated[float, Field(gt=0, le=1)] = 1  # or at this point of it
    weight_decay: NonNegativeFloat = 0
    betas: tuple[Decay, Decay] = (0.9, 0.95)  # Muon's momentum is the second
    eps: PositiveFloat = 1e-8  # AdamW's alone
    clip: PositiveFloat | None = None  # the largest norm of this optimiser's gradient
    bound: PositiveFloat | None = None  # the largest size of a weight, which keeps a Wasserstein critic Lipschitz
    sparsity: NonNegativeFloat = 0  # weights also fall by this share of the rate, and stop at 0


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def unflatten(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    return [part.view(t.shape) for part, t in zip(flat.split([t.numel() for t in like]), like, strict=True)]


class Optimizer(nn.Module):
    count: Tensor
    mean: Tensor
    square: Tensor

    def __init__(self, settings: OptimizerSettings, weights: Sequence[Tensor]) -> None:
        super().__init__()
        self.settings, self.weights = settings, list(weights)
        self.register_buffer("count", weights[0].new_zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros_like(flatten(weights)))
        self.register_buffer("square", None if settings.rule == "muon" else torch.zeros_like(self.mean))

    @torch.no_grad()
    def forward(self, gradient: Tensor, progress: Tensor) -> Tensor:
        """Step along a flat `gradient`, `progress` of the way through the stage. Returns the learning rate."""
        settings = self.settings
        self.count.add_(1)
        if settings.clip is not None:
            gradient = gradient * (settings.clip / gradient.norm()).clamp(max=1)
        cosine = (
            settings.final_lr
            + (1 - settings.final_lr) * (1 + torch.cos(math.pi * (progress / settings.until).clamp(max=1))) / 2
        )
        lr = settings.lr * cosine * (self.count / max(1, settings.warmup)).clamp(max=1)
        direction = self._muon(gradient) if settings.rule == "muon" else self._adam(gradient)
        if settings.weight_decay:
            torch._foreach_mul_(self.weights, 1 - lr * settings.weight_decay)
        torch._foreach_sub_(self.weights, unflatten(lr * direction, self.weights))
        if settings.sparsity:
            for weight in self.weights:
                weight.sub_(lr * settings.sparsity).clamp_(min=0)
        if settings.bound is not None:
            torch._foreach_clamp_min_(self.weights, -settings.bound)
            torch._foreach_clamp_max_(self.weights, settings.bound)
        return lr

    def _adam(self, gradient: Tensor) -> Tensor:
        first, second = self.settings.betas
        mean = self.mean.lerp_(gradient, 1 - first) / (1 - first**self.count)
        spread = (self.square.lerp_(gradient.square(), 1 - second) / (1 - second**self.count)).sqrt()
        # The arctangent bounds the step and needs no epsilon, so it does not care how small the gradients are.
        return torch.atan2(mean, spread) if self.settings.rule == "adam-atan2" else mean / (spread + self.settings.eps)

    def _muon(self, gradient: Tensor) -> Tensor:
        momentum = self.settings.betas[1]
        nesterov = gradient.lerp(self.mean.lerp_(gradient, 1 - momentum), momentum)
        matrices = (part.flatten(1) for part in unflatten(nesterov, self.weights))
        return flatten([orthogonalised(m) * math.sqrt(max(1, m.shape[0] / m.shape[1])) for m in matrices])


def orthogonalised(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz rounds with Keller Jordan's coefficients, which move each singular value close to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T  # the Gram matrix of the wide form is the smaller one
    x = (matrix / matrix.norm().clamp(min=1e-20)).to(default_dtype(matrix.device))
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x.to(matrix.dtype)


class Average(nn.Module):
    """An exponential moving average. Its memory starts short, so a brief run is not held near its first weights."""

    count: Tensor
    mean: Tensor

    def __init__(self, weights: Sequence[Tensor], decay: float) -> None:
        super().__init__()
        self.weights, self.decay = list(weights), decay
        self.register_buffer("count", weights[0].new_zeros((), dtype=torch.int64))
        self.register_buffer("mean", flatten(weights))

    def forward(self) -> None:
        self.count.add_(1)
        latest = flatten(self.weights)
        self.mean.lerp_(latest, (9 / (10 + self.count)).clamp(min=1 - self.decay))
        self.mean.masked_fill_(latest == 0, 0)  # what is pruned would only fade

    def adopt(self) -> None:
        self._assign(self.mean)

    @contextmanager
    def adopted(self) -> Iterator[None]:
        latest = flatten(self.weights)
        self.adopt()
        try:
            yield
        finally:
            self._assign(latest)

    @torch.no_grad()
    def _assign(self, flat: Tensor) -> None:
        torch._foreach_copy_(self.weights, unflatten(flat, self.weights))  # in place: a graph holds the addresses
