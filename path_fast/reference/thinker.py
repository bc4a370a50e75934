"""The Thinker: a Tiny Recursive Model that refines an answer y with the help of a scratchpad z."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .blocks import NORM_EPS, Linear, Network, truncated_normal, truncated_normal_like
from .exporting import exportable, saved_as_tuple, without_autocast
from .groups import FEATURE_MULTIPLE, MOST_REGIONS, GroupNetwork, regions_of
from .positions import LAYOUTS, ROPE_BASE, Rope, rope_tables

Update = Callable[[Any, Tensor, Tensor, Any], Tensor]  # a way to run network(state, injection, places)


def _call(network: nn.Module, state: Tensor, injection: Tensor, places: Rope | Tensor | None) -> Tensor:
    return network(state, injection, places)  # torch.compile cannot trace operator.call


@saved_as_tuple
class State(NamedTuple):
    y: Tensor  # the answer so far, (batch, tokens, hidden); TRM's z_H
    z: Tensor  # the scratchpad, same shape; TRM's z_L

    def detach(self) -> "State":
        return State(self.y.detach(), self.z.detach())


@saved_as_tuple
class ThinkerOutput(NamedTuple):
    logits: Tensor  # (batch, tokens, out_features)
    state: State  # detached; pass it back to go on thinking
    steps: int  # supervision steps that this call ran


class Thinker(nn.Module):
    """Runs `n_sup` supervision steps of `h_cycles` rounds; a round updates z `l_cycles` times, then y once.

    The keywords give TRM's relatives:

    - `expansion`, `norm_eps`: of every MLP and every norm.
    - `mlp_t_tokens`: mix exactly this many tokens with an MLP, in place of attention (MLP-T).
    - `rope`: "1d", None, or "2d" (nano-trm) or "axial" (EqR) over a `board` of (rows, columns); and its `rope_base`.
    - `h_layers`: y gets a network of its own, this deep. `one_step_gradient`: only the last update of z and of y
      carry a gradient. HRM has both.
    - `step_size`, `noise_scale`: EqR's λ and β, which also apply in eval mode. `random_start`: the deviations of a
      fresh y and z, which are then drawn anew for every token.
    - `groups`: the cells of a `board` talk through so many groups that it learns, in place of attention. Each head then
      stands for a symbol, and has a multiple of 16 features. `neighbours` adds a 3 × 3 convolution, and `regions` is
      how many groups of its own a puzzle may bring, as `reference.groups` describes.
    """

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
        *,
        expansion: float = 4.0,
        norm_eps: float = NORM_EPS,
        mlp_t_tokens: int | None = None,
        rope: str | None = "1d",
        rope_base: float = ROPE_BASE,
        board: Sequence[int] | None = None,
        h_layers: int | None = None,
        one_step_gradient: bool = False,
        step_size: float = 1.0,
        noise_scale: float = 0.0,
        random_start: Sequence[float] | None = None,
        groups: int | None = None,
        regions: int = 0,
        neighbours: bool = True,
    ) -> None:
        arguments = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        super().__init__()
        self.config: dict[str, Any] = arguments  # they build this Thinker again
        require_positive(hidden_size=hidden_size, num_heads=num_heads, num_layers=num_layers)
        require_positive(h_cycles=h_cycles, l_cycles=l_cycles, n_sup=n_sup, out_features=out_features)
        require_positive(mlp_t_tokens=mlp_t_tokens or 1, h_layers=h_layers or 1)
        for name, value in {"expansion": expansion, "norm_eps": norm_eps, "rope_base": rope_base}.items():
            if not 0 < value < math.inf:
                raise ValueError(f"{name} must be a positive number, got {value!r}")
        if not (0 < step_size < math.inf and 0 <= noise_scale < math.inf):
            raise ValueError(f"step_size must be positive and noise_scale at least 0, got {step_size}, {noise_scale}")
        if random_start is not None and len(random_start) != 2:
            raise ValueError(f"random_start must hold the deviations of y and z, got {random_start!r}")
        if groups is not None:
            _check_groups(arguments)
        elif not mlp_t_tokens:
            _check_attention(hidden_size, num_heads, rope, board)
        self.hidden_size, self.num_heads, self.head_dim = hidden_size, num_heads, hidden_size // num_heads
        self.h_cycles, self.l_cycles, self.n_sup = h_cycles, l_cycles, n_sup
        self.mlp_t_tokens, self.rope, self.rope_base = mlp_t_tokens or None, rope, rope_base
        has_board = groups or (rope in ("2d", "axial") and not mlp_t_tokens)
        self.board = (board[0], board[1]) if board and has_board else None
        self.groups, self.regions = groups, regions
        self.one_step_gradient, self.random_start = one_step_gradient, random_start

        options = (expansion, self.mlp_t_tokens, norm_eps, step_size, noise_scale)
        self.L_level: Any
        if groups and self.board:
            sizes = (hidden_size, num_heads, num_layers, expansion, groups)
            self.L_level = GroupNetwork(*sizes, self.board, neighbours, norm_eps)
        else:
            self.L_level = Network(hidden_size, num_heads, num_layers, *options)
        self.H_level = Network(hidden_size, num_heads, h_layers, *options) if h_layers else None
        self.lm_head = Linear(hidden_size, out_features)
        for name in ("H_init", "L_init"):
            start = truncated_normal(hidden_size, std=1.0) if random_start is None else None
            self.register_buffer(name, start)

    def initial_state(self, c: Tensor) -> State:
        """The state that thinking about `c` starts from. It may be a broadcast view: clone it before writing to it."""
        if self.random_start is None:
            y, z = self.H_init, self.L_init
        else:
            y, z = (truncated_normal_like(c, std) for std in self.random_start)
        return State(y.to(c.dtype).expand_as(c), z.to(c.dtype).expand_as(c))

    def rope_tables(self, c: Tensor) -> Rope | None:
        if self.mlp_t_tokens:
            return None
        return rope_tables(c.shape[1], self.head_dim, c.device, self.rope, self.rope_base, self.board)

    def places(self, c: Tensor) -> Rope | Tensor | None:
        """What the network is told of where the tokens lie."""
        return regions_of(c, self.regions) if self.groups else self.rope_tables(c)

    def forward(
        self,
        c: Tensor,
        state: State | None = None,
        n_sup: int | None = None,
        h_cycles: int | None = None,
        l_cycles: int | None = None,
    ) -> ThinkerOutput:
        """Think about `c`, which is (batch, tokens, hidden), embedded and scaled. Compute follows its dtype.

        Under autocast it follows that one's instead, and so do the state and the logits.
        """
        state, steps = self.think(c, state, n_sup, h_cycles, l_cycles)
        with without_autocast(c):
            return exportable(ThinkerOutput(self.lm_head(state.y), state.detach(), steps))

    def think(
        self,
        c: Tensor,
        state: State | None = None,
        n_sup: int | None = None,
        h_cycles: int | None = None,
        l_cycles: int | None = None,
    ) -> tuple[State, int]:
        """The same for a caller with heads of its own: the state, still attached, and the supervision steps run."""
        n_sup = self.n_sup if n_sup is None else n_sup
        h_cycles = self.h_cycles if h_cycles is None else h_cycles
        l_cycles = self.l_cycles if l_cycles is None else l_cycles
        require_positive(n_sup=n_sup, h_cycles=h_cycles, l_cycles=l_cycles)
        self._check_input(c, state)
        c = c.to(autocast_dtype(c))
        state = self.initial_state(c) if state is None else State(state[0].to(c.dtype), state[1].to(c.dtype))

        # Nothing but a detach lies between two supervision steps, so they are one run of rounds.
        rounds = n_sup * h_cycles
        if torch.compiler.is_exporting():  # a program is for inference, and a change of mode is no standard operator
            return self._recurse(c, state, rounds, l_cycles), n_sup
        with without_autocast(c):
            if self._needs_gradient(c):
                with torch.no_grad():
                    state = self._recurse(c, state, rounds - 1, l_cycles)
                state = self._last_round(c, state.detach(), l_cycles)
            else:
                with torch.no_grad():
                    state = self._recurse(c, state, rounds, l_cycles)
        return state, n_sup

    def _rounds(self, c: Tensor, state: State, rounds: int, l_cycles: int, update: Update = _call) -> State:
        (y, z), places = state, self.places(c)
        for _ in range(rounds):
            drive = y + c
            with torch.no_grad() if self.one_step_gradient and not torch.compiler.is_exporting() else nullcontext():
                for _ in range(l_cycles - 1):
                    z = update(self.L_level, z, drive, places)
            z = update(self.L_level, z, drive, places)
            y = update(self.H_level or self.L_level, y, z, places)
        return State(y, z)

    def _recurse(self, c: Tensor, state: State, rounds: int, l_cycles: int) -> State:
        """The rounds that carry no gradient. A faster Thinker overrides this method and the next, and nothing else."""
        return self._rounds(c, state, rounds, l_cycles)

    def _last_round(self, c: Tensor, state: State, l_cycles: int) -> State:
        return self._rounds(c, state, 1, l_cycles)

    def _needs_gradient(self, c: Tensor) -> bool:
        weights = (*self.L_level.parameters(), *(self.H_level or self.L_level).parameters())
        return torch.is_grad_enabled() and any(t.requires_grad for t in (c, *weights))

    def _check_input(self, c: Tensor, state: State | None) -> None:
        if c.ndim != 3 or c.shape[1] == 0 or c.shape[2] != self.hidden_size:
            raise ValueError(f"c must be (batch, tokens, {self.hidden_size}), got {tuple(c.shape)}")
        if not c.is_floating_point():
            raise TypeError(f"c must hold embeddings in a floating dtype, got {c.dtype}")
        if self.mlp_t_tokens and self.mlp_t_tokens != c.shape[1]:
            raise ValueError(f"this Thinker mixes exactly {self.mlp_t_tokens} tokens, got {c.shape[1]}")
        if self.groups and c.shape[1] != self.L_level.table.shape[1]:
            raise ValueError(f"this Thinker's groups are of {self.L_level.table.shape[1]} tokens, got {c.shape[1]}")
        if self.board and c.shape[1] < self.board[0] * self.board[1]:
            raise ValueError(f"{c.shape[1]} tokens do not fill a board of {self.board[0]} × {self.board[1]}")
        if c.device != self.lm_head.weight.device:
            raise ValueError(f"c is on {c.device} but the Thinker is on {self.lm_head.weight.device}")
        for name, part in zip("yz", state or (), strict=False):
            if part.shape != c.shape or part.device != c.device:
                raise ValueError(
                    f"state.{name} is {tuple(part.shape)} on {part.device} but c is {tuple(c.shape)} on {c.device}"
                )


def autocast_dtype(like: Tensor) -> torch.dtype:
    """As for PyTorch's own products, which leave fp64 alone."""
    device = like.device.type
    is_cast = device != "meta" and like.dtype != torch.float64 and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_cast else like.dtype


def _check_attention(hidden_size: int, num_heads: int, rope: str | None, board: Sequence[int] | None) -> None:
    if hidden_size % (2 * num_heads):
        raise ValueError(f"hidden_size {hidden_size} does not split into {num_heads} heads of even size")
    if rope not in LAYOUTS:
        raise ValueError(f"rope must be '1d', '2d', 'axial' or None, got {rope!r}")
    if rope in ("2d", "axial") and (board is None or len(board) != 2 or hidden_size % (4 * num_heads)):
        raise ValueError(f"rope={rope!r} needs board=(rows, columns), and heads whose size is a multiple of 4")


def _check_groups(given: dict[str, Any]) -> None:
    if given["board"] is None or len(given["board"]) != 2:
        raise ValueError("groups need board=(rows, columns)")
    require_positive(groups=given["groups"], rows=given["board"][0], columns=given["board"][1])
    if given["hidden_size"] % (FEATURE_MULTIPLE * given["num_heads"]):
        raise ValueError(f"with groups, hidden_size must be num_heads times a multiple of {FEATURE_MULTIPLE}")
    if given["regions"] not in range(MOST_REGIONS + 1):
        raise ValueError(f"regions must be 0 to {MOST_REGIONS}, got {given['regions']!r}")
    usual = {"mlp_t_tokens": None, "h_layers": None, "one_step_gradient": False, "step_size": 1, "noise_scale": 0}
    if others := [name for name, value in usual.items() if given[name] != value]:
        raise ValueError(f"a Thinker with groups takes no {others[0]}")


def depth_of(thinker: Thinker) -> dict[str, Any]:
    """The settings that may have been assigned since `config` was made."""
    return {"h_cycles": thinker.h_cycles, "l_cycles": thinker.l_cycles, "n_sup": thinker.n_sup}


def require_positive(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise ValueError(f"{name} must be a positive integer, got {count!r}")
