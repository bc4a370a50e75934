"""The Thinker learns the solution's codes by cross-entropy, with neither adapter nor Painter in the way."""

import torch.nn.functional as F
from pydantic import NonNegativeInt
from torch import Tensor

from ...reference import State
from ...settings import Share
from ...tasks import cells
from ..episodes import Episodes, Rows, pick
from . import Metrics, Setup, Trainer
from ._cells import draw_cells, where, with_mistakes
from ._noise import Noise, Noiser
from ._recursion import Recursive, advanced, initial_rows

_MOST_EXTRA_CLUES = 0.7  # of the blanks


class Codes(Recursive):
    kind: str = "codes"
    needs = ("encoder", "thinker", "coder")
    noise: Noise = Noise()
    smoothing: Share = 0.1
    extra_clues: tuple[Share, Share] = (0, 0)  # the share of puzzles that get some, at the start and at the end
    slack: NonNegativeInt = 0  # an answer with this many wrong cells counts as solved, as the coder errs too
    leave: Share = 0.85  # the chance that a solved sample leaves
    unconditional: Share = 0.01  # all blank, as the null branch of guidance is
    # An x_t that is always made from the true answer teaches the Thinker to copy it. These two teach it to check.
    mistakes: Share = 0  # of the x_t have random wrong cells
    drafts: Share = 0  # of the failed samples start again, with an x_t made from their own answer

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Codes]):
    def __init__(self, settings: Codes, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.noised = Noiser(settings.noise, self.network.scheduler, self.dice)
        self.redrafted = Noiser(Noise(skew=settings.noise.skew), self.network.scheduler, self.dice)
        self.encode = setup.compiled(self.network.encoder.forward)
        self.episodes = Episodes(self._fresh(0), settings.count_banks(setup))

    def forward(self, progress: Tensor, phase: int) -> Metrics:
        settings, thinker, dice = self.settings, self.network.thinker, self.dice
        rows = self.episodes.resume(self._fresh(progress))
        c = self.encode(rows["puzzle"], rows["x_t"], rows["t"]).to(self.setup.dtype)
        thought = thinker(c, State(rows["y"], rows["z"]), **settings.one_step(phase))
        loss = F.cross_entropy(thought.logits.float().mT, rows["codes"], label_smoothing=settings.smoothing)

        answers, rows = thought.logits[:, :, : self.network.coder.codes].argmax(2), advanced(rows, thought.state)
        right = answers == rows["codes"]
        solved, tired = (~right).sum(1) <= settings.slack, rows["age"] >= thinker.n_sup
        over = tired | (solved & dice.chance(settings.leave))
        metrics = {"loss": loss, "cells_right": right, "solved": over & solved, "failed": over & ~solved}
        if settings.drafts:
            again = tired & ~solved & ~rows["blank"] & dice.chance(settings.drafts)
            x_t, t = self.redrafted(cells.join(self.network.coder.draw(answers, dice)))
            rows, over = pick(again, self._start(x_t, t), rows), over & ~again
        self.episodes.suspend(rows, over)
        return metrics

    def _fresh(self, progress: Tensor | float) -> Rows:
        settings, coder, dice = self.settings, self.network.coder, self.dice
        puzzles, solutions, clues = draw_cells(self.setup, dice)
        codes, (first, last) = coder(solutions), settings.extra_clues
        helped = dice.chance(first + (last - first) * progress, 1)
        added = helped & ~clues & dice.chance(_MOST_EXTRA_CLUES * dice.uniform(1), clues.shape[1])
        draft, _ = with_mistakes(solutions, codes, dice.chance(settings.mistakes), coder, dice)
        (x_t, t), blank = self.noised(cells.join(draft)), dice.chance(settings.unconditional)
        shown = ~blank.view(-1, 1, 1, 1)
        puzzle = (cells.join(where(added, solutions, puzzles)) * shown).to(self.setup.dtype)
        return {"puzzle": puzzle, "codes": codes, "blank": blank} | self._start(x_t * shown, t)

    def _start(self, x_t: Tensor, t: Tensor) -> Rows:
        state = initial_rows(self.network.thinker, self.network.layout.grid**2, self.dice, self.setup.dtype)
        return {"x_t": x_t.to(self.setup.dtype), "t": t} | state
