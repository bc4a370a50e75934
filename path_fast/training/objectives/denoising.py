"""A UNet learns to predict the clean picture: the Painter, or the diffusion baseline, which also sees the puzzle."""

import torch.nn.functional as F
from torch import Tensor

from ...models._unet import predict
from ...reference.couplings import ChannelAdapter
from ...settings import Share
from . import Metrics, Objective, Setup, Trainer
from ._cells import draw_pairs
from ._noise import Noise, Noiser


class Denoising(Objective):
    kind: str = "denoising"
    needs = ("painter",)
    noise: Noise = Noise()
    unconditional: Share = (
        0  # this share of the puzzles is blanked, for guidance or for a Painter that is steered later
    )
    surveyed: bool = False  # take the survey's pairs, whose solutions are in one clear hand

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Denoising]):
    def __init__(self, settings: Denoising, setup: Setup) -> None:
        super().__init__(settings, setup)
        if isinstance(getattr(self.network, "adapter", None), ChannelAdapter):
            raise ValueError("a Painter for model.coupling='concat' learns by the objective 'labels'")
        self.noised = Noiser(settings.noise, self.network.scheduler, self.dice)
        self.predict = setup.compiled(predict)

    def forward(self, progress: Tensor, phase: int) -> Metrics:
        puzzles, solutions = draw_pairs(self.setup, self.settings.surveyed)
        x_t, t = self.noised(solutions)
        shown = ~self.dice.chance(self.settings.unconditional, *[1] * (puzzles.ndim - 1))
        return {"loss": F.mse_loss(self.predict(self.network, puzzles * shown, x_t, t).float(), solutions)}
