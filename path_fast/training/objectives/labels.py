"""The first stage of App. I: a Painter learns to draw the grid that its adapter is told, as one-hot labels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...reference import painter
from ...reference.couplings import ChannelAdapter
from . import Metrics, Objective, Setup, Trainer
from ._noise import Noise, Noiser


class Labels(Objective):
    kind: str = "labels"
    needs = ("adapter", "painter")
    noise: Noise = Noise()

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Labels]):
    def __init__(self, settings: Labels, setup: Setup) -> None:
        super().__init__(settings, setup)
        if not (isinstance(self.network.adapter, ChannelAdapter) and hasattr(setup.examples, "labelled")):
            raise ValueError("the objective 'labels' needs model.coupling='concat', and a task with labels")
        self.labelled = setup.examples.labelled
        if (most := int(self.labelled(self.dice)[1].max())) >= self.network.adapter.in_channels:
            raise ValueError(f"labels go up to {most}, so model.out_features must be at least {most + 1}")
        self.noised = Noiser(settings.noise, self.network.scheduler, self.dice)
        self.paint = setup.compiled(painter.paint)

    def forward(self, progress: Tensor, phase: int) -> Metrics:
        network, ((_, solutions), labels) = self.network, self.labelled(self.dice)
        one_hot = labels[:, :, None] == torch.arange(network.adapter.in_channels, device=labels.device)
        painted = self.paint(network.painter, network.adapter, one_hot.float(), *self.noised(solutions))
        return {"loss": F.mse_loss(painted.float(), solutions)}
