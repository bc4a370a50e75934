"""What a search asks of a batch of thoughts."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Head = Callable[[Tensor], Tensor]  # from y to a logit for each puzzle


class Verdicts(NamedTuple):
    beliefs: Tensor  # (batch, tokens, outputs)
    confidences: Tensor  # (batch,): that the answer is right
    dead_ends: Tensor  # (batch,) in log-odds


Readout = Callable[[Tensor, Tensor], Verdicts]  # of the logits in fp32, and y


def by_softmax(dead_end_head: Head | None, logits: Tensor, y: Tensor) -> Verdicts:
    """An answer is as sure as its least sure token."""
    beliefs = logits.softmax(2)
    confidences = beliefs.amax(2).amin(1)
    dead_ends = torch.full_like(confidences, -math.inf) if dead_end_head is None else dead_end_head(y)
    return Verdicts(beliefs, confidences, dead_ends)


def by_halting(halting_head: Head, logits: Tensor, y: Tensor) -> Verdicts:
    """For a TRM. Most are trained with stablemax, whose logits are so large that a softmax would show no doubt."""
    weights = torch.where(logits < 0, 1 / (1 - logits), 1 + logits)
    confidences = halting_head(y).float().sigmoid()
    return Verdicts(weights / weights.sum(2, keepdim=True), confidences, torch.full_like(confidences, -math.inf))
