"""A Deep Thinking network with recall: one convolutional block, applied again and again to a grid of any size."""

import copy
import math
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from ..evaluation import Answerer, Trajectory
from ..tasks import SymbolTask, Task
from . import Effort, Model
from ._critic import CriticSettings
from ._symbols import symbols_of


class DeepThinking(Model, CriticSettings):
    training_only = ("critic",)
    offers = ("trace",)
    kind: str = "deep-thinking"
    width: PositiveInt = 128
    iterations: PositiveInt = 30  # in training. The effort's n_sup sets those of an answer.

    def build(self, task: Task) -> "Network":
        return Network(self, symbols_of(task))

    def lever(self, effort: Effort) -> tuple[str, int]:
        return "n_sup", effort.n_sup or self.iterations

    def answerer(self, network: Any, effort: Effort, dtype: torch.dtype) -> Answerer:
        network = copy.deepcopy(network).to(dtype)
        iterations, device = effort.n_sup or self.iterations, next(network.parameters()).device

        @torch.no_grad()
        def answer(puzzles: Tensor, _: object) -> Tensor | Trajectory:
            (h, seen), answers = network.begin(puzzles.to(device)), []
            for step in range(iterations):
                h = network.recall(h, seen)
                if effort.trace or step == iterations - 1:
                    answers.append(network.decode(network.head(h)))
            return Trajectory(torch.stack(answers, dim=1)) if effort.trace else answers[0]

        return Answerer(answer, iterations)


class Network(nn.Module):
    """States are (rows, tokens, width), as the Thinker's are, which is also a picture in channels-last order."""

    def __init__(self, settings: DeepThinking, task: SymbolTask) -> None:
        super().__init__()
        width, self.planes = settings.width, task.vocabulary - 1
        self.iterations, self.decode = settings.iterations, task.decode
        self.project = _Conv(self.planes, width)
        self.recall = _Recall(width, self.planes)
        self.head = nn.Sequential(_Conv(width, 32), nn.ReLU(), _Conv(32, 8), nn.ReLU(), _Conv(8, task.outputs))
        self.critic = settings.make_critic(task.vocabulary, task.outputs, width, lambda: _Recall(width, width))

    def begin(self, puzzles: Tensor) -> tuple[Tensor, Tensor]:
        """The first state, and the input. Token 0, a wall or an empty square, is zero like the padding around it."""
        seen = (puzzles[:, :, None] == torch.arange(1, self.planes + 1, device=puzzles.device)).to(self.project.weight)
        return F.relu(self.project(seen)), seen


class _Recall(nn.Module):
    """Every iteration sees the input again, so the state need not preserve it."""

    def __init__(self, width: int, planes: int) -> None:
        super().__init__()
        self.merge, self.first, self.second = _Conv(width + planes, width), _Conv(width, width), _Conv(width, width)

    def forward(self, h: Tensor, seen: Tensor) -> Tensor:
        h = self.merge(torch.cat([h, seen.to(h.dtype)], dim=2))
        return F.relu(h + self.second(F.relu(self.first(h))))


class _Conv(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, h: Tensor) -> Tensor:
        picture = h.unflatten(1, (math.isqrt(h.shape[1]), -1)).permute(0, 3, 1, 2)
        return super().forward(picture).permute(0, 2, 3, 1).flatten(1, 2)
