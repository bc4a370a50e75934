"""Our Thinker behind the interface of the PaTh authors' `SpatialTRM`, with their state-dict keys.

In their Hydra config, set `thinker._target_=path_fast.SpatialTRM`.
"""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from ..engine import Thinker
from ..engine.bypass import computes_as_its_base
from ..reference import State
from ..reference.blocks import Network, Rope, truncated_normal
from ..reference.timestep import timestep_features
from .recognition import host_tables
from .spatial_optimizer import AdamAtan2, ScheduledOptimizer


@computes_as_its_base
class _Core(Network):
    """Also answers their call, which passes the tables as `cos_sin`."""

    def forward(self, state: Tensor, injection: Tensor, rope: Rope | None = None, cos_sin: Any = None) -> Tensor:
        if rope is None and (attention := getattr(self.layers[0], "self_attn", None)) is not None:
            rope, _ = host_tables(cos_sin, state.shape[1], state.shape[2] // attention.num_heads, state.device)
        return super().forward(state, injection, rope)


class _Inner(Thinker):
    config: Any

    def __init__(self, config: SimpleNamespace, **how: Any) -> None:
        super().__init__(
            *(config.hidden_size, config.num_heads, config.L_layers, config.H_cycles, config.L_cycles),
            out_features=config.vocab_size,
            expansion=config.expansion,
            mlp_t_tokens=config.seq_len if config.mlp_t else None,
            rope="1d" if config.pos_encodings == "rope" else None,
            **how,
        )
        self.config, self.forward_dtype, self.puzzle_emb_len = config, getattr(torch, config.forward_dtype), 0
        self.L_level.__class__ = _Core
        self.H_init, self.L_init = self.H_init.to(self.forward_dtype), self.L_init.to(self.forward_dtype)
        self.embed_tokens = self._table(config.vocab_size)
        self.embed_pos = self._table(config.seq_len) if config.pos_encodings == "learned" else None
        self.q_head = nn.Linear(config.hidden_size, 2)  # nothing reads it, but their checkpoints have it
        nn.init.zeros_(self.q_head.weight)
        nn.init.constant_(self.q_head.bias, -5)

    def _table(self, rows: int) -> nn.ParameterDict:
        weight = truncated_normal(rows, self.hidden_size, std=self.hidden_size**-0.5)
        return nn.ParameterDict({"embedding_weight": nn.Parameter(weight)})

    def embed(self, inputs: Tensor) -> Tensor:
        if not inputs.is_floating_point():
            inputs = F.embedding(inputs.int(), self.embed_tokens["embedding_weight"])
        c = inputs.to(self.forward_dtype)
        if self.embed_pos is not None:
            c = math.sqrt(0.5) * (c + self.embed_pos["embedding_weight"].to(c.dtype))
        return math.sqrt(self.hidden_size) * c


class SpatialTRM(nn.Module):
    """Takes the arguments of their class, and `Thinker`'s `backend`, `graphs`, `attention`, `fp8`, `precision`.

    Puzzle embeddings and a timestep for the halting head are refused. No image experiment of the paper has either.
    """

    def __init__(
        self,
        optim_cfg: Any,
        vocab_size: int = 11,
        seq_len: int = 81,
        hidden_size: int = 512,
        n_heads: int = 8,
        L_layers: int = 2,
        L_cycles: int = 6,
        H_cycles: int = 3,
        n_sup: int = 16,
        expansion: float = 4.0,
        forward_dtype: str = "bfloat16",
        mlp_t: bool = False,
        pos_encodings: str = "rope",
        puzzle_emb_ndim: int = 0,
        puzzle_emb_len: int = 16,
        num_puzzle_identifiers: int = 1,
        halt_exploration_prob: float = 0.0,
        batch_size: int = 1,
        freeze_weights: bool = False,
        with_timestep_emb: bool = False,
        with_halt_head: bool = False,
        halt_head_lr: float = 1e-3,
        halt_timestep_emb: bool = False,
        halt_timestep_emb_dim: int = 32,
        **how: Any,
    ) -> None:
        super().__init__()
        if puzzle_emb_ndim or halt_timestep_emb:
            raise ValueError("path_fast.SpatialTRM needs puzzle_emb_ndim=0 and halt_timestep_emb=False")
        if forward_dtype not in ("bfloat16", "float16", "float32"):
            raise ValueError(f"forward_dtype must be 'bfloat16', 'float16' or 'float32', got {forward_dtype!r}")
        self.optim_cfg, self.n_sup, self.vocab_size, self.freeze_weights = optim_cfg, n_sup, vocab_size, freeze_weights
        self.with_timestep_emb, self.with_halt_head = with_timestep_emb, with_halt_head
        if with_timestep_emb:
            layers = nn.Sequential(nn.Linear(128, 256), nn.SiLU(), nn.Linear(256, 256))
            self.timestep_mlp, self.thinker_temb_proj = nn.ModuleDict({"mlp": layers}), _zeroed(256, hidden_size, 0)
        if with_halt_head:
            self.halt_head = _zeroed(2 * hidden_size, 1, bias=1)  # an untrained head never asks to stop
            self.halt_optimizer = torch.optim.Adam(self.halt_head.parameters(), lr=halt_head_lr)
        config = SimpleNamespace(vocab_size=vocab_size, seq_len=seq_len, hidden_size=hidden_size, num_heads=n_heads)
        vars(config).update(L_layers=L_layers, L_cycles=L_cycles, H_cycles=H_cycles, expansion=expansion, mlp_t=mlp_t)
        vars(config).update(forward_dtype=forward_dtype, pos_encodings=pos_encodings, halt_max_steps=n_sup)
        vars(config).update(halt_exploration_prob=halt_exploration_prob, batch_size=batch_size, puzzle_emb_len=0)
        self.inner = _Inner(config, **how)

    def get_initial_states(self, bs: int) -> tuple[Tensor, Tensor]:
        tokens = self.inner.config.seq_len
        return self.inner.H_init.repeat(bs, tokens, 1), self.inner.L_init.repeat(bs, tokens, 1)

    def reasoning_step(
        self,
        inputs: Tensor,
        z_H: Tensor,
        z_L: Tensor,
        puzzle_ids: Tensor | None = None,
        H_cycles: int | None = None,
        L_cycles: int | None = None,
        keep_carry_grad: bool = False,
        input_emb_bias: Tensor | None = None,
        timesteps: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One supervision step on the encoder's unscaled output, or on token ids: (logits, z_H, z_L)."""
        inner, c = self.inner, self.inner.embed(inputs)
        if self.with_timestep_emb and timesteps is not None:
            of_t = self.thinker_temb_proj(self.timestep_mlp["mlp"](timestep_features(timesteps)))[:, None]
            input_emb_bias = of_t if input_emb_bias is None else input_emb_bias + of_t
        if input_emb_bias is not None:
            c = c + input_emb_bias.to(c.dtype)
        h_cycles = inner.config.H_cycles if H_cycles is None else H_cycles
        state, _ = inner.think(c, State(z_H, z_L), 1, h_cycles, inner.config.L_cycles if L_cycles is None else L_cycles)
        return inner.lm_head(state.y), *(state if keep_carry_grad else state.detach())

    @torch.no_grad()
    def predict(self, inputs: Tensor, n_sup: int | None = None, puzzle_ids: Tensor | None = None) -> Tensor:
        config = self.inner.config
        return self.inner(self.inner.embed(inputs), None, n_sup or self.n_sup, config.H_cycles, config.L_cycles).logits

    def count_parameters(self) -> int:
        return sum(weight.numel() for weight in self.parameters() if weight.requires_grad)

    def compile_submodules(self) -> None:
        """Nothing is left to compile: the core runs on the fused kernels."""

    def build_optimizers(self, world_size: int, num_steps: int) -> list[ScheduledOptimizer]:
        if self.freeze_weights:
            return []
        cfg = self.optim_cfg
        weights = [weight for name, weight in self.named_parameters() if not name.startswith("halt_head.")]
        kind, betas = getattr(cfg, "optimizer", "adam_atan2"), (cfg.beta1, cfg.beta2)
        optimizer: torch.optim.Optimizer
        if "atan2" in kind.lower():
            optimizer = AdamAtan2(weights, betas, cfg.weight_decay)
        elif kind.lower() == "adamw":
            optimizer = torch.optim.AdamW(weights, 0.0, betas, getattr(cfg, "eps", 1e-8), cfg.weight_decay)
        else:
            raise ValueError(f"optim_cfg.optimizer must be 'adam_atan2' or 'adamw', got {kind!r}")
        return [ScheduledOptimizer(optimizer, cfg.lr, cfg.warmup_steps, num_steps, getattr(cfg, "lr_min_ratio", 0.0))]

    def predict_halt_value(self, z_H: Tensor, z_H0_prev: Tensor, timesteps: Tensor | None = None) -> Tensor:
        """(batch,) logits that more thinking will pay, from the first token of y before and after a step."""
        return self._halt_logits(z_H0_prev, z_H[:, 0])

    def train_halt_head(
        self,
        z_H0_list: Sequence[Tensor],
        loss_list: Sequence[Tensor],
        z_H0_init: Tensor,
        timesteps: Tensor | None = None,
        label_margin: float = 0.0,
    ) -> float:
        """One update from a batch's episodes: the first token of y, and each sample's loss, after every step."""
        history = (z_H0_init.expand_as(z_H0_list[0]), torch.stack(list(z_H0_list)), torch.stack(list(loss_list)))
        return self.train_halt_head_ragged([history], label_margin)

    def train_halt_head_ragged(self, histories: Sequence[Sequence[Tensor]], label_margin: float = 0.0) -> float:
        """The same from episodes of any length, each as (token before the first step, tokens, losses)."""
        logits, labels = [self._halt_logits(*self.halt_head.weight.new_zeros(2, 0, self.inner.hidden_size))], []
        for start, tokens, losses, *_ in histories:
            best_later = losses.flip(0).cummin(0).values.flip(0)[1:]  # the last step has no later one, and no label
            labels.append((losses[:-1] - best_later > label_margin).flatten())
            before = torch.cat([start.reshape_as(tokens[:1]), tokens])[:-2]
            logits.append(self._halt_logits(before.detach(), tokens[:-1].detach()).flatten())
        pooled = torch.cat(logits)
        total = F.binary_cross_entropy_with_logits(pooled, torch.cat([pooled[:0].detach(), *labels]), reduction="sum")
        self.halt_optimizer.zero_grad()
        total.backward()
        count, grads = pooled.new_tensor(len(pooled)), [weight.grad for weight in self.halt_head.parameters()]
        if dist.is_available() and dist.is_initialized():  # every rank has to call this, even with no episode
            for summed in (count, *grads):
                dist.all_reduce(summed)
        if count > 0:
            torch._foreach_div_(grads, count)  # type: ignore[arg-type]
            self.halt_optimizer.step()
        return total.item() / max(1, len(pooled))

    def _halt_logits(self, before: Tensor, after: Tensor) -> Tensor:
        with torch.autocast(after.device.type, enabled=False):
            return self.halt_head(torch.cat([before.expand_as(after), after], dim=-1).float()).squeeze(-1)


def _zeroed(inputs: int, outputs: int, bias: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.constant_(layer.bias, bias)
    return layer
