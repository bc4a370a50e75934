"""What the encoder makes of each of the Thinker's outputs as a clue. The Painter draws it, so no table is needed."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

SMOOTHING = 0.1  # an adapter has learned from a Thinker that is sure, but never certain


def clue_tokens(
    paint_and_encode: Callable[[Tensor], Tensor], tokens: int, out_features: int, outputs: tuple[int, ...]
) -> Tensor:
    """(outputs, tokens, hidden). `paint_and_encode` takes logits to the c of their pictures.

    There is a picture for each output, and among them every token shows every output once. They are shuffled, and hold
    only outputs that the Thinker uses: a Painter smears any other over its neighbours.
    """
    shown = torch.rand(len(outputs), tokens, generator=torch.Generator().manual_seed(0)).argsort(0)
    belief = (1 - SMOOTHING) * F.one_hot(torch.tensor(outputs)[shown], out_features) + SMOOTHING / out_features
    return paint_and_encode(belief.log())[shown.argsort(0), torch.arange(tokens)]
