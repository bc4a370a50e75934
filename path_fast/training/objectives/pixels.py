"""The paper's objective: the pixel error of the steered Painter after each supervision step, and nothing else."""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from ...reference import State, painter
from ...settings import Share
from ..episodes import Episodes, Rows
from . import Metrics, Setup, Trainer
from ._cells import draw_pairs, spoilt_cells
from ._noise import Noise, Noiser
from ._recursion import Recursive, advanced, exploring, initial_rows


class Pixels(Recursive):
    kind: str = "pixels"
    needs = ("encoder", "thinker", "adapter", "halting_head")
    noise: Noise = Noise()
    dropout: Share = 0  # the encoder's x_t is blanked with probability dropout × (1 − t / T)
    mistakes: Share = 0  # of the x_t have cells of another solution, or the Thinker would learn to copy
    surveyed: bool = False  # take the survey's pairs, whose solutions are in one clear hand
    halting: bool = False  # without it, every sample gets all its supervision steps
    staggered: bool = False  # as `Episodes` describes; halting does that by itself
    exploration: Share = 0.1
    margin: NonNegativeFloat = 1e-4  # the fall in pixel error that is worth another step

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Pixels]):
    def __init__(self, settings: Pixels, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.noised = Noiser(settings.noise, self.network.scheduler, self.dice)
        self.encode, self.paint = setup.compiled(self.network.encoder.forward), setup.compiled(painter.paint)
        self.hint = self.network.hint and setup.compiled(self.network.hint.__call__)
        length = self.network.thinker.n_sup if settings.staggered and not settings.halting else None
        self.episodes = Episodes(self._fresh(), settings.count_banks(setup), length)

    def forward(self, progress: Tensor, phase: int) -> Metrics:
        network, rows = self.network, self.episodes.resume(self._fresh())
        x_t, t = rows["x_t"], rows["t"]
        shown = ~self.dice.chance(self.settings.dropout * (1 - t / network.timesteps))
        seen = x_t if self.hint is None else self.hint(x_t, t, self.dice.normal(*x_t.shape[1:]))
        c = self.encode(rows["puzzle"], seen * shown.view(-1, 1, 1, 1), t).to(self.setup.dtype)
        thought = network.thinker(c, State(rows["y"], rows["z"]), **self.settings.one_step(phase))
        painted = self.paint(
            network.painter, network.adapter, network.adapter.cue(thought.logits, rows["puzzle"]), x_t, t
        )
        errors = self.noised.errors(painted.float(), rows["solution"], x_t, t)

        first_token = torch.cat([rows["y"][:, 0], thought.state.y[:, 0]], dim=1)
        rows = advanced(rows, thought.state)
        over, halting_loss = rows["age"] >= network.thinker.n_sup, errors.new_zeros(())
        if self.settings.halting:
            over, halting_loss = self._halt(rows, over, first_token, errors.detach())
        self.episodes.suspend(rows, over)
        return {"loss": errors.mean() + halting_loss, "pixel_error": errors, "halted": over, "age": rows["age"]}

    def _fresh(self) -> Rows:
        thinker, dtype = self.network.thinker, self.setup.dtype
        puzzles, solutions = self._pairs()
        x_t, t = self.noised(self._spoilt(solutions) if self.settings.mistakes else solutions)
        rows = {"puzzle": puzzles.to(dtype), "solution": solutions, "x_t": x_t.to(dtype), "t": t}
        rows |= initial_rows(thinker, self.network.encoder.length, self.dice, dtype)
        if self.settings.halting:
            rows["seen"] = solutions.new_zeros(len(t), thinker.n_sup, 2 * thinker.hidden_size)
            rows["errors"] = solutions.new_full((len(t), thinker.n_sup), torch.inf)
            rows["asked"] = torch.zeros_like(t, dtype=torch.bool)
        return rows

    def _pairs(self) -> tuple[Tensor, Tensor]:
        """The solutions are in the Painter's range."""
        puzzles, solutions = draw_pairs(self.setup, self.settings.surveyed)
        black, white = self.network.steering_config["pixel_range"]
        return puzzles, solutions if (black, white) == (0, 1) else black + (white - black) * solutions

    def _spoilt(self, solutions: Tensor) -> Tensor:
        grid = self.network.layout.grid
        is_wrong = spoilt_cells(self.dice.chance(self.settings.mistakes), grid**2, self.dice).view(-1, 1, grid, grid)
        return torch.where(F.interpolate(is_wrong.float(), solutions.shape[2:]) > 0, self._pairs()[1], solutions)

    def _halt(self, rows: Rows, over: Tensor, first_token: Tensor, errors: Tensor) -> tuple[Tensor, Tensor]:
        """Who stops, and the head's loss on their episodes. It updates the record in `rows`.

        A sample stops one step after the head asks, so that the head finds out whether it was right to.
        """
        n_sup, latest = self.network.thinker.n_sup, rows["age"][:, None] - 1
        steps = torch.arange(n_sup, device=over.device)
        rows["seen"] = torch.where((steps == latest)[:, :, None], first_token[:, None].float(), rows["seen"])
        rows["errors"] = torch.where(steps == latest, errors[:, None], rows["errors"])
        with torch.autocast(over.device.type, enabled=False):
            go_on = self.network.halting_head(rows["seen"])[:, :, 0]
        over = over | (rows["asked"] & ~exploring(rows["age"], n_sup, self.settings.exploration, self.dice))
        rows["asked"] = rows["asked"] | (go_on.gather(1, latest)[:, 0] <= 0)
        worth_it = worth_going_on(rows["errors"], self.settings.margin)
        losses = F.binary_cross_entropy_with_logits(go_on, worth_it.float(), reduction="none")
        return over, (losses * (over[:, None] & (steps < latest))).sum(1).mean()


def worth_going_on(errors: Tensor, margin: float) -> Tensor:
    """For each of (rows, steps), whether a later step did better by `margin`. Steps not taken are infinite."""
    best_from_here = errors.flip(1).cummin(1).values.flip(1)
    return errors - best_from_here > margin
