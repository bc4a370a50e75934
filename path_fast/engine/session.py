"""A session: a Thinker that has been checked once, and slots in which its inputs and states stay between thinks."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..reference import State, Thinker


class Heads(NamedTuple):
    """What is read from y besides the logits. Each head gives a logit a puzzle."""

    dead_end: Callable[[Tensor], Tensor] | None = None
    halting: Callable[[Tensor], Tensor] | None = (
        None  # a TRM's. Without it an answer is as sure as its least sure token
    )
    skipped: int = 0  # tokens before the puzzle's own, which are not read

    def beliefs(self, logits: Tensor) -> Tensor:
        """Most TRMs are trained with stablemax, whose logits are so large that a softmax would show no doubt."""
        if self.halting is None:
            return logits.softmax(-1)
        weights = torch.where(logits < 0, 1 / (1 - logits), 1 + logits)
        return weights / weights.sum(-1, keepdim=True)


class Readout(NamedTuple):
    """On the host, with a row for each slot that has advanced."""

    logits: np.ndarray  # (rows, tokens, outputs)
    answers: np.ndarray  # (rows, tokens): the likeliest output,
    likeliest: np.ndarray  # its probability,
    runner_up: np.ndarray  # and that of the next
    dead_ends: np.ndarray  # (rows,) in log-odds; −inf without a head for it
    movements: np.ndarray  # the largest RMS change of a token of y, whose RMS is 1
    confidences: np.ndarray  # that the answer is right


class Slot:
    """It is free again when the last reference to it has gone, so that any number of nodes can share a state."""

    __slots__ = ("_free", "index")

    def __init__(self, free: list[int]) -> None:
        self._free, self.index = free, free.pop()

    def __del__(self) -> None:
        self._free.append(self.index)


class Session:
    """In plain PyTorch, around calls of any Thinker. A backend's own replaces `_think`, or `advance` whole."""

    def __init__(self, thinker: Thinker, like: Tensor, heads: Heads) -> None:
        """`like` is a c of any batch."""
        self.thinker, self.heads, self.dtype = thinker, heads, like.dtype
        self.c, self.y, self.z = (like.new_empty(0, *like.shape[1:]) for _ in range(3))
        self._free: list[int] = []
        self._most_rows = 1
        self._start = None if thinker.random_start is not None else self.fresh()

    def take(self) -> Slot:
        if not self._free:
            self._grow()
        return Slot(self._free)

    def start(self) -> Slot:
        """One that holds a first state, and is never to be a target."""
        return self._start or self.fresh()

    def fresh(self, dice: np.random.Generator | None = None) -> Slot:
        """The same, with unit noise if there are `dice`."""
        slot, like = self.take(), self.c[:1].to(self.dtype)
        for pool, part in zip((self.y, self.z), self.thinker.initial_state(like), strict=True):
            noise = 0 if dice is None else torch.from_numpy(dice.standard_normal(part.shape, np.float32)).to(part)
            pool[slot.index] = (part + noise)[0]
        return slot

    def put(self, slots: Sequence[int], c: Tensor) -> None:
        self.c.index_copy_(0, torch.tensor(slots, device=c.device), c.to(self.c.dtype))

    def advance(self, sources: np.ndarray, targets: np.ndarray, rounds: int) -> Readout:
        """Each row goes on from the state of its source, with the c of its target, and leaves its state there."""
        count, self._most_rows = len(sources), max(self._most_rows, len(sources))
        # On a GPU every size of batch is a graph to capture, so they come in eighths of a power of two.
        grain = 1 << max(0, (self._most_rows - 1).bit_length() - 3) if self.c.is_cuda else 1
        slots = np.pad(np.stack([sources, targets]), ((0, 0), (0, -count % grain)), "edge")
        source, target = torch.from_numpy(slots).to(self.c.device)
        before = State(self.y[source], self.z[source])
        logits, state = self._think(self.c[target], before, rounds)
        y, z = (part[:count].to(self.dtype) for part in state)  # autocast may have narrowed them
        self.y[target[:count]], self.z[target[:count]] = y, z
        return self._read_out(logits[:count, self.heads.skipped :].float(), before.y[:count], y)

    def _think(self, c: Tensor, state: State, rounds: int) -> tuple[Tensor, State]:
        return self.thinker(c, state, n_sup=1, h_cycles=rounds)[:2]

    def _read_out(self, logits: Tensor, y_before: Tensor, y: Tensor) -> Readout:
        dead_end, halting, _ = self.heads
        likeliest, runner_up = F.pad(self.heads.beliefs(logits), (0, 1)).topk(2).values.unbind(2)
        dead_ends = logits.new_full((len(y),), -math.inf) if dead_end is None else dead_end(y)
        movements = torch.linalg.vector_norm((y - y_before).float(), dim=2).amax(1) / y.shape[2] ** 0.5
        confidences = likeliest.amin(1) if halting is None else halting(y).float().sigmoid()
        fields = (logits, logits.argmax(2), likeliest, runner_up, dead_ends, movements, confidences)
        return Readout(*(field.numpy(force=True) for field in fields))

    def _grow(self) -> None:
        factor = 4 if self.c.is_cpu else 2  # there a slot takes no memory until it is used, and copying is the cost
        old, new = len(self.c), max(8, factor * len(self.c))
        for name in "cyz":
            grown = self.c.new_empty(new, *self.c.shape[1:])
            grown[:old] = getattr(self, name)
            setattr(self, name, grown)
        self._free += reversed(range(old, new))
