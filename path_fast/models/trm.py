"""The Thinker by itself, on symbols. It is stored as a `path_fast.TRM`, with any critic in a file beside it."""

import copy
import functools
import itertools
import math
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from safetensors.torch import save_file
from torch import Tensor, nn

from ..evaluation import Answerer, Attempts, Candidates, Trajectory
from ..interop.trm import FILE_NAME, TRM
from ..reference import Thinker
from ..reference.blocks import Network, rope_tables
from ..reference.weight_files import checksums, read_weights
from ..tasks import Task
from . import Dynamics, Effort, Model
from ._critic import CriticSettings
from ._symbols import symbols_of
from ._tying import Tying

_CRITIC = "critic.safetensors"
_DIGITS = 10  # of Sudoku, with the blank


class Trm(Model, Dynamics, CriticSettings):
    """Apart from `tied` and the critic's, the fields are the arguments of `path_fast.TRM`."""

    training_only = ("critic",)
    offers = ("breadth", "trace")
    kind: str = "trm"
    hidden_size: PositiveInt = 512
    num_heads: PositiveInt = 8
    num_layers: PositiveInt = 2
    h_cycles: PositiveInt = 3
    l_cycles: PositiveInt = 6
    n_sup: PositiveInt = 16
    expansion: PositiveFloat = 4
    mlp_t: bool = False
    tied: bool = False  # tie its weights by the task's relations
    prefix_len: NonNegativeInt = 0
    learned_positions: bool = False
    rope: Literal["1d", "2d", "axial"] | None = "1d"
    board: tuple[PositiveInt, PositiveInt] | None = None

    def build(self, task: Task) -> TRM:
        task = symbols_of(task, takes_ids=self.prefix_len > 0 and not self.critic)
        prefix = {"num_puzzle_ids": task.puzzle_ids or 1} if self.prefix_len else {}  # at least one, for all to share
        settings: dict[str, Any] = prefix | self.model_dump(exclude={"kind", "tied", *CriticSettings.model_fields})
        if self.rope == "2d" and self.board is None:
            settings["board"] = (math.isqrt(task.tokens),) * 2
        trm: Any = TRM(task.vocabulary, task.tokens, q_outputs=1, **settings)
        block = functools.partial(_CriticBlock, self, task.tokens, trm.thinker)
        trm.critic = self.make_critic(task.vocabulary, task.vocabulary, self.hidden_size, block)
        if self.tied and (self.prefix_len or not self.mlp_t):
            raise ValueError("model.tied needs model.mlp_t, and no prefix_len")
        trm.tokens = task.tokens
        trm.decode, trm.tying = task.decode, Tying(trm.thinker, task.relations()) if self.tied else None
        return trm

    def answerer(self, network: Any, effort: Effort, dtype: torch.dtype) -> Answerer:
        trm = copy.deepcopy(network).to(dtype)
        trm.compute_dtype, trm.thinker.graphs = dtype, True
        n_sup, device = effort.n_sup or trm.thinker.n_sup, trm.embed_tokens.device

        encode = getattr(trm, "encode", functools.partial(inputs_and_ids, trm))

        def answer(puzzles: Tensor, _: object) -> Tensor | Candidates | Trajectory | Attempts:
            inputs, ids = encode(puzzles.to(device))
            if effort.trace:
                steps = itertools.islice(trm.deepen(inputs, puzzle_ids=ids), n_sup)
                return Trajectory(torch.stack([trm.decode(out.logits) for out in steps], dim=1))
            if effort.schedule == "search":
                found = trm.search(inputs, effort.n_sup, puzzle_ids=ids, seed=torch.initial_seed() % 2**32)
                return Attempts(trm.decode(found.logits), found.steps, found.guesses)
            if effort.breadth == 1:
                out = trm(inputs, n_sup=n_sup, puzzle_ids=ids)
                return Attempts(trm.decode(out.logits), torch.full((len(inputs),), n_sup), q_halt=out.q_halt)
            starts = trm.explore(inputs, effort.breadth, n_sup, puzzle_ids=ids)
            return Candidates(starts._replace(answers=trm.decode(starts.answers)), effort.choose)

        return Answerer(answer, n_sup, trm.thinker, trm.prefix_len + trm.tokens)

    def save(self, network: Any, effort: Effort, folder: Path) -> None:
        if network.critic is not None:
            save_file(weights := network.critic.state_dict(prefix="critic."), folder / _CRITIC, checksums(weights))
            network.critic = None
        if effort.n_sup and effort.schedule != "search":  # where it is a budget
            network.thinker.n_sup = effort.n_sup
        network.save(folder / FILE_NAME)

    def read(self, folder: Path) -> dict[str, Tensor]:
        self.require_alike((stored := TRM.load(folder)).config, ("num_heads", "rope"), folder)
        return stored.state_dict() | (read_weights(folder / _CRITIC) if (folder / _CRITIC).exists() else {})

    def load(self, task: Task, folder: Path) -> TRM:
        return self._for_task(TRM.load(folder), task, folder)

    def adopted(self, checkpoint: Any, task: Task, puzzle_id: int | None, knows_task: bool) -> TRM:
        """The digits are the last tokens. Before them TRM, HRM and EqR have a pad, and nano-trm also an end mark."""
        trm, blank = copy.deepcopy(checkpoint), checkpoint.vocab_size - _DIGITS
        if knows_task:
            return self._for_task(trm, task, "the model")
        if trm.seq_len not in (None, 81) or not 0 <= blank <= 2:
            shape = f"{trm.seq_len or 'any number of'} tokens from a vocabulary of {trm.vocab_size}"
            raise ValueError(f"the model takes {shape}, and Sudoku has 81 from a vocabulary of 10 to 12")
        if puzzle_id is None and trm.puzzle_emb is not None and len(trm.puzzle_emb) > 1:
            raise ValueError(f"the model has {len(trm.puzzle_emb)} puzzle embeddings: choose one with --puzzle-id")
        trm.encode = lambda puzzles: (puzzles - 1 + blank, puzzles.new_full((len(puzzles),), puzzle_id or 0))
        trm.tokens, trm.decode = 81, lambda logits: logits[..., blank + 1 :].argmax(-1) + 2
        return trm

    def _for_task(self, trm: Any, task: Task, folder: object) -> TRM:
        task = symbols_of(task, takes_ids=True)
        if (trm.vocab_size, trm.seq_len or task.tokens) != (task.vocabulary, task.tokens):
            raise ValueError(f"{folder} does not fit the task: it takes {trm.seq_len} tokens of {trm.vocab_size} kinds")
        trm.tokens, trm.decode = task.tokens, task.decode
        return trm


def inputs_and_ids(trm: TRM, puzzles: Tensor) -> tuple[Tensor, Tensor | None]:
    has_ids = trm.puzzle_emb is not None and len(trm.puzzle_emb) > 1
    return (puzzles[:, 1:], puzzles[:, 0]) if has_ids else (puzzles, None)


class _CriticBlock(nn.Module):
    def __init__(self, model: Trm, tokens: int, thinker: Thinker) -> None:
        super().__init__()
        self.head_dim, self.layout = thinker.head_dim, (thinker.rope, thinker.rope_base, thinker.board)
        self.attends = not model.mlp_t
        mixed = tokens if model.mlp_t else None
        self.network = Network(model.hidden_size, model.num_heads, model.num_layers, model.expansion, mixed)

    def forward(self, h: Tensor, seen: Tensor) -> Tensor:
        rope = rope_tables(h.shape[1], self.head_dim, h.device, *self.layout) if self.attends else None
        return self.network(h, seen, rope)
