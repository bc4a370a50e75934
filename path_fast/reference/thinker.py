"""The Thinker: a Tiny Recursive Model that refines an answer y with the help of a scratchpad z."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .blocks import Linear, Network, rope_tables, truncated_normal


class State(NamedTuple):
    y: Tensor  # the answer so far, (batch, tokens, hidden); TRM's z_H
    z: Tensor  # the scratchpad, same shape; TRM's z_L


class ThinkerOutput(NamedTuple):
    logits: Tensor  # (batch, tokens, out_features)
    state: State  # detached; pass it back to go on thinking
    steps: int  # supervision steps that this call ran


class Thinker(nn.Module):
    """Runs `n_sup` supervision steps of `h_cycles` rounds; a round updates z `l_cycles` times, then y once."""

    H_init: Tensor
    L_init: Tensor

    def __init__(
        self,
        hidden_size: int = 512,
        num_heads: int = 8,
        num_layers: int = 2,
        h_cycles: int = 3,
        l_cycles: int = 6,
        n_sup: int = 16,
        out_features: int = 11,
    ) -> None:
        super().__init__()
        _require_positive(hidden_size=hidden_size, num_heads=num_heads, num_layers=num_layers)
        _require_positive(h_cycles=h_cycles, l_cycles=l_cycles, n_sup=n_sup, out_features=out_features)
        if hidden_size % (2 * num_heads):
            raise ValueError(f"hidden_size {hidden_size} does not split into {num_heads} heads of even size")
        self.hidden_size, self.num_heads, self.head_dim = hidden_size, num_heads, hidden_size // num_heads
        self.h_cycles, self.l_cycles, self.n_sup = h_cycles, l_cycles, n_sup
        self.L_level = Network(hidden_size, num_heads, num_layers)
        self.lm_head = Linear(hidden_size, out_features)
        self.register_buffer("H_init", truncated_normal(hidden_size, std=1.0))
        self.register_buffer("L_init", truncated_normal(hidden_size, std=1.0))

    def forward(
        self,
        c: Tensor,
        state: State | None = None,
        n_sup: int | None = None,
        h_cycles: int | None = None,
        l_cycles: int | None = None,
    ) -> ThinkerOutput:
        """Think about `c`, which is (batch, tokens, hidden), embedded and scaled. Compute follows its dtype."""
        n_sup = self.n_sup if n_sup is None else n_sup
        h_cycles = self.h_cycles if h_cycles is None else h_cycles
        l_cycles = self.l_cycles if l_cycles is None else l_cycles
        _require_positive(n_sup=n_sup, h_cycles=h_cycles, l_cycles=l_cycles)
        self._check_input(c, state)
        y, z = (self.H_init, self.L_init) if state is None else state
        state = State(y.to(c.dtype).expand_as(c), z.to(c.dtype).expand_as(c))

        # Nothing but a detach lies between two supervision steps, so they are one run of rounds.
        rounds = n_sup * h_cycles
        with torch.autocast(c.device.type, enabled=False):
            if self._needs_gradient(c):
                with torch.no_grad():
                    state = self._recurse(c, state, rounds - 1, l_cycles)
                state = self._last_round(c, State(state.y.detach(), state.z.detach()), l_cycles)
            else:
                with torch.no_grad():
                    state = self._recurse(c, state, rounds, l_cycles)
            return ThinkerOutput(self.lm_head(state.y), State(state.y.detach(), state.z.detach()), n_sup)

    def _rounds(
        self, c: Tensor, state: State, rounds: int, l_cycles: int, network: Callable[..., Tensor] | None = None
    ) -> State:
        (y, z), network = state, self.L_level if network is None else network
        rope = rope_tables(c.shape[1], self.head_dim, c.device)
        for _ in range(rounds):
            drive = y + c
            for _ in range(l_cycles):
                z = network(z, drive, rope)
            y = network(y, z, rope)
        return State(y, z)

    def _recurse(self, c: Tensor, state: State, rounds: int, l_cycles: int) -> State:
        """The rounds that carry no gradient. A faster Thinker overrides this method and the next, and nothing else."""
        return self._rounds(c, state, rounds, l_cycles)

    def _last_round(self, c: Tensor, state: State, l_cycles: int) -> State:
        return self._rounds(c, state, 1, l_cycles)

    def _needs_gradient(self, c: Tensor) -> bool:
        return torch.is_grad_enabled() and any(t.requires_grad for t in (c, *self.L_level.parameters()))

    def _check_input(self, c: Tensor, state: State | None) -> None:
        if c.ndim != 3 or c.shape[1] == 0 or c.shape[2] != self.hidden_size:
            raise ValueError(f"c must be (batch, tokens, {self.hidden_size}), got {tuple(c.shape)}")
        if not c.is_floating_point():
            raise TypeError(f"c must hold embeddings in a floating dtype, got {c.dtype}")
        if c.device != self.H_init.device:
            raise ValueError(f"c is on {c.device} but the Thinker is on {self.H_init.device}")
        for name, part in zip("yz", state or (), strict=False):
            if part.shape != c.shape or part.device != c.device:
                raise ValueError(
                    f"state.{name} is {tuple(part.shape)} on {part.device} but c is {tuple(c.shape)} on {c.device}"
                )


def _require_positive(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise ValueError(f"{name} must be a positive integer, got {count!r}")
