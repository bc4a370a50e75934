"""The Thinker on its own, from token ids to token logits: TRM, and with the Thinker's keywords HRM and EqR."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .blocks import truncated_normal
from .exporting import exportable, saved_as_tuple, without_autocast
from .thinker import State, Thinker, autocast_dtype, require_positive


@saved_as_tuple
class TRMOutput(NamedTuple):
    logits: Tensor  # (batch, seq_len, vocab_size), without the prefix
    q_halt: Tensor  # (batch,) in fp32: above 0, the model believes that its answer is right
    q_continue: Tensor | None  # HRM's rival to q_halt; None if the head has one row
    state: State  # detached, with the prefix; pass it back to go on thinking
    steps: int


class TRM(nn.Module):
    """Embeds `seq_len` tokens, thinks, and gives a logit for each word of the vocabulary at each token.

    - `seq_len` may be None for attention without learned positions, which then takes any length.
    - `prefix_len` tokens go before the input. The halting head reads the very first token.
    - `num_puzzle_ids` rows of `puzzle_emb_dim` learned numbers fill the start of that prefix; the rest is zero.
    - `learned_positions` adds a table with a row for each token.
    - `mlp_t` mixes the tokens with an MLP in place of attention.
    - `q_outputs` is the number of rows of the halting head.
    - `compute_dtype` is that of all activations, whatever the weights' is. None follows autocast, or them.

    Other keywords go to the `Thinker`. `config` holds the arguments that build this model again.
    """

    _thinker_class: type[Thinker] = Thinker

    def __init__(
        self,
        vocab_size: int = 11,
        seq_len: int | None = 81,
        *,
        prefix_len: int = 0,
        num_puzzle_ids: int = 0,
        puzzle_emb_dim: int | None = None,
        learned_positions: bool = False,
        mlp_t: bool = False,
        q_outputs: int = 2,
        compute_dtype: torch.dtype | None = None,
        **thinker: Any,
    ) -> None:
        super().__init__()
        require_positive(vocab_size=vocab_size, seq_len=1 if seq_len is None else seq_len)
        if seq_len is None and (mlp_t or learned_positions):
            raise ValueError("mlp_t and learned_positions need a seq_len")
        if prefix_len < 0 or num_puzzle_ids < 0 or q_outputs not in (1, 2):
            raise ValueError("prefix_len and num_puzzle_ids must be at least 0, and q_outputs 1 or 2")
        self.vocab_size, self.seq_len, self.prefix_len = vocab_size, seq_len, prefix_len
        self.compute_dtype, tokens = compute_dtype, prefix_len + (seq_len or 0)
        self.thinker = self._thinker_class(out_features=vocab_size, mlp_t_tokens=tokens if mlp_t else None, **thinker)
        width = self.thinker.hidden_size
        puzzle_emb_dim = puzzle_emb_dim or width
        if num_puzzle_ids and puzzle_emb_dim > prefix_len * width:
            raise ValueError(f"a puzzle embedding of {puzzle_emb_dim} does not fit {prefix_len} tokens of {width}")

        self.embed_tokens = nn.Parameter(truncated_normal(vocab_size, width, std=width**-0.5))
        self.embed_pos = nn.Parameter(truncated_normal(tokens, width, std=width**-0.5)) if learned_positions else None
        self.puzzle_emb = nn.Parameter(torch.zeros(num_puzzle_ids, puzzle_emb_dim)) if num_puzzle_ids else None
        self.q_head = nn.Linear(width, q_outputs)
        nn.init.zeros_(self.q_head.weight)
        nn.init.constant_(self.q_head.bias, -5)  # an untrained model never halts
        self.config: dict[str, Any] = {
            "vocab_size": vocab_size,
            "seq_len": seq_len,
            "prefix_len": prefix_len,
            "num_puzzle_ids": num_puzzle_ids,
            "puzzle_emb_dim": puzzle_emb_dim,
            "learned_positions": learned_positions,
            "mlp_t": mlp_t,
            "q_outputs": q_outputs,
            **self.thinker.config,
        }
        del self.config["out_features"], self.config["mlp_t_tokens"]

    def forward(
        self,
        inputs: Tensor,
        state: State | None = None,
        n_sup: int | None = None,
        *,
        puzzle_ids: Tensor | None = None,
        h_cycles: int | None = None,
        l_cycles: int | None = None,
    ) -> TRMOutput:
        """`inputs` is (batch, seq_len) token ids. Only the end of the last supervision step carries a gradient."""
        c = self.embed(inputs, puzzle_ids)
        c = c if self.compute_dtype else c.to(autocast_dtype(c))
        with without_autocast(inputs):
            state, steps = self.thinker.think(c, state, n_sup, h_cycles, l_cycles)
            logits = self.thinker.lm_head(state.y)[:, self.prefix_len :]
            q = F.linear(state.y[:, 0], self.q_head.weight.to(c.dtype), self.q_head.bias.to(c.dtype)).float()
        return exportable(TRMOutput(logits, q[:, 0], q[:, 1] if q.shape[1] > 1 else None, state.detach(), steps))

    def initial_state(self, batch: int) -> State:
        """A fresh state for `batch` puzzles. It may be a broadcast view: clone it before writing to it."""
        if self.seq_len is None:
            raise ValueError("this model has no fixed seq_len: call it without a state")
        one = self.embed_tokens.new_empty((), dtype=self.compute_dtype)
        return self.thinker.initial_state(one.expand(batch, self.prefix_len + self.seq_len, self.thinker.hidden_size))

    def embed(self, inputs: Tensor, puzzle_ids: Tensor | None = None) -> Tensor:
        """The Thinker's c, which is (batch, prefix_len + seq_len, hidden)."""
        self._check_input(inputs, puzzle_ids)
        dtype, width = self.compute_dtype or self.embed_tokens.dtype, self.thinker.hidden_size
        c = F.embedding(inputs.int(), self.embed_tokens.to(dtype))
        if self.puzzle_emb is None:
            c = F.pad(c, (0, 0, self.prefix_len, 0))
        else:
            ids = inputs.new_zeros(inputs.shape[:1]) if puzzle_ids is None else puzzle_ids
            learned = F.embedding(ids.int(), self.puzzle_emb).to(dtype)
            prefix = F.pad(learned, (0, self.prefix_len * width - learned.shape[1]))
            c = torch.cat([prefix.unflatten(1, (self.prefix_len, width)), c], dim=1)
        if self.embed_pos is not None:
            c = math.sqrt(0.5) * (c + self.embed_pos.to(dtype))
        return math.sqrt(width) * c

    def _check_input(self, inputs: Tensor, puzzle_ids: Tensor | None) -> None:
        if inputs.ndim != 2 or inputs.shape[1] != (self.seq_len or inputs.shape[1]) or inputs.is_floating_point():
            got = f"{inputs.dtype} {tuple(inputs.shape)}"
            raise ValueError(f"inputs must be integer token ids of shape (batch, {self.seq_len or 'any'}), got {got}")
        if inputs.device != self.embed_tokens.device:
            raise ValueError(f"inputs are on {inputs.device} but the model is on {self.embed_tokens.device}")
        _check_range("token ids", inputs, self.vocab_size)
        if self.puzzle_emb is None:
            return
        if puzzle_ids is None:
            if len(self.puzzle_emb) > 1:
                raise ValueError(f"pass puzzle_ids: this model has embeddings for {len(self.puzzle_emb)} of them")
        elif puzzle_ids.shape != inputs.shape[:1] or puzzle_ids.is_floating_point():
            raise ValueError(f"puzzle_ids must be {len(inputs)} integers, got {tuple(puzzle_ids.shape)}")
        else:
            _check_range("puzzle_ids", puzzle_ids, len(self.puzzle_emb))


def _check_range(name: str, ids: Tensor, count: int) -> None:
    """On a GPU this would make the host wait, so there the embedding's own assertion has to do."""
    if ids.is_cpu and not torch.compiler.is_compiling() and ((ids < 0) | (ids >= count)).any():
        raise ValueError(f"{name} must lie in 0 to {count - 1}, got {ids.min()} to {ids.max()}")
