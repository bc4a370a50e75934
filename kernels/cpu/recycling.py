"""Memory that comes back when its tensor goes.

The C library hands a large block back to the system, which clears every page of it before it is used again. The
tapes of a training step would pay for that in every step.
"""

import math
import weakref
from collections import deque

import torch
from torch import Tensor

from .packed import empty

LEAST_BYTES, MOST_KEPT = 1 << 20, 512 << 20

_spare: deque[Tensor] = deque()  # a finaliser may run at any time, and a deque's ends need no lock


def recycled(*shape: int) -> Tensor:
    """In fp32, with anything in it. Spare memory of another size is let go."""
    if 4 * (count := math.prod(shape)) < LEAST_BYTES:
        return empty(*shape)
    try:
        while len(memory := _spare.pop()) != count:
            pass
    except IndexError:
        memory = empty(count)
    weakref.finalize(owner := memory.numpy(), _give_back, memory).atexit = False
    return torch.from_numpy(owner).view(shape)


def _give_back(memory: Tensor) -> None:
    if (len(_spare) + 1) * memory.nbytes <= MOST_KEPT:
        _spare.append(memory)
