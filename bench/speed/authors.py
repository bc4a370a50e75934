"""The paper's whole training step, run the way its authors describe.

The encoder, adapter and Painter are in fp32 with TF32 products, and the Thinker computes in bf16. Each is compiled by
itself. There is no CUDA graph, and the host decides who halts. Two things favour this baseline: examples are drawn on
the device, where the authors use a data loader, and fused AdamW stands in for their fused AdamATan2.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from path_fast import reference
from path_fast._world import World
from path_fast.reference import State, painter
from path_fast.store.record import Record
from path_fast.tasks import Data, Dice
from path_fast.training.fitting import Material
from path_fast.training.loop import Run
from path_fast.training.objectives._noise import Noise, Noiser
from path_fast.training.objectives.pixels import worth_going_on
from path_fast.training.recipe import load_recipe


def run_of(batch: int, device: torch.device, smoke: bool = False) -> Run:
    sizes = [f"stages.thinker.batch={batch}", "stages.thinker.accumulate=1", "task.train_size=16", "task.test_size=1"]
    recipe, data = load_recipe("sudoku-extreme", sizes, smoke), Data(synthetic=True)
    return Run(recipe, Record(recipe=recipe.table()), data, Material.of(recipe, data, device), World(device))


class AuthorsStep:
    def __init__(self, run: Run, batch: int, compiled: Callable[[Any], Any]) -> None:
        network, model, self.dtype = run.network, run.recipe.model.model_dump(), run.dtype
        sizes = ("hidden_size", "num_heads", "num_layers", "h_cycles", "l_cycles", "n_sup")
        self.thinker = reference.Thinker(**{name: model[name] for name in sizes}).to(run.world.device)
        self.thinker.L_level = compiled(self.thinker.L_level)
        self.network, self.encode, self.paint = network, compiled(network.encoder), compiled(painter.paint)
        network.painter.requires_grad_(False)
        self.dice, self.examples = Dice(batch, run.world.device), run.material.examples
        self.noised = Noiser(Noise(), network.scheduler, self.dice)
        parts = (self.thinker, network.encoder, network.adapter, network.halting_head)
        self.optimizers = [torch.optim.AdamW(part.parameters(), lr=1e-5, fused=True) for part in parts]
        self.weights = [weight for part in parts for weight in part.parameters()]
        self.average = [weight.detach().clone() for weight in self.weights]
        self.rows = self._fresh()
        self.ages, self.asked = [0] * batch, [False] * batch
        self.seen = torch.zeros(batch, self.thinker.n_sup, 2 * model["hidden_size"], device=run.world.device)
        self.errors = torch.full_like(self.seen[:, :, 0], torch.inf)

    def _fresh(self) -> list[Tensor]:
        puzzles, solutions = self.examples(self.dice)
        shape = (len(puzzles), self.network.layout.grid**2, -1)
        state = (start.to(self.dtype).expand(shape).clone() for start in (self.thinker.H_init, self.thinker.L_init))
        return [puzzles, solutions, *self.noised(solutions), *state]

    @torch.enable_grad()
    def __call__(self) -> None:
        puzzles, solutions, x_t, t, y, z = self.rows
        thought = self.thinker(self.encode(puzzles, x_t, t).to(self.dtype), State(y, z), n_sup=1)
        painted = self.paint(self.network.painter, self.network.adapter, thought.logits, x_t, t)
        errors = (painted - solutions).square().mean((1, 2, 3))
        over, halting_loss = self._halt(torch.cat([y[:, 0], thought.state.y[:, 0]], dim=1).float(), errors.detach())
        (errors.mean() + halting_loss).backward()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            torch._foreach_lerp_(self.average, self.weights, 1e-3)
        self.rows[4:] = thought.state
        for kept, fresh in zip(self.rows, self._fresh(), strict=True):
            kept[over] = fresh[over]
        self.errors[over] = torch.inf

    def _halt(self, first_token: Tensor, errors: Tensor) -> tuple[list[int], Tensor]:
        everyone, over = range(len(errors)), []
        self.seen[everyone, self.ages], self.errors[everyone, self.ages] = first_token, errors
        for row, go_on in enumerate(self.network.halting_head(first_token)[:, 0].tolist()):
            if self.asked[row] or self.ages[row] + 1 == self.thinker.n_sup:
                over.append(row)
                self.ages[row], self.asked[row] = 0, False
            else:
                self.ages[row], self.asked[row] = self.ages[row] + 1, go_on <= 0
        logits, taken = self.network.halting_head(self.seen[over])[:, :, 0], self.errors[over]
        labels, weights = worth_going_on(taken, 1e-4).float(), taken.isfinite().float()
        return over, F.binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum") / len(errors)
