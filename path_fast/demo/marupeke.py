"""The equilibrium reasoner's side of a game of Marupeke."""

import itertools
import math
import time

import torch
from torch import Tensor

from .._shipped import ASSETS
from ..engine.breadth import Convergence
from ..interop import TRM
from ..tasks.symbols.marupeke._rules import EMPTY, MARK_O
from .jobs import Tell

SIDE = 8
FRAME_SECONDS, MOST_FRAMES = 0.08, 40


class Opponent:
    def __init__(self, device: torch.device) -> None:
        self.model, self.device = TRM.load(ASSETS / "marupeke-mini").to(device), device

    def play(self, puzzle: Tensor, depth: int, breadth: int, tell: Tell) -> None:
        """The starts vote on whole boards. No rule has a say in that."""
        convergence, every, puzzle = Convergence(), math.ceil(depth / MOST_FRAMES), puzzle.to(self.device)
        for step, out in enumerate(itertools.islice(self.model.deepen(puzzle[None], breadth), depth), 1):
            convergence.see(out.logits)
            if step % every and step < depth:
                tell(None)
                continue
            sureness, marks = out.logits[..., MARK_O:].float().softmax(2).max(2)
            boards = torch.where(puzzle == EMPTY, marks + MARK_O, puzzle)
            chosen = int(convergence.starts(out.logits, breadth)._replace(guesses=boards[None]).choose("vote"))
            tell({"step": step, "starts": boards.tolist(), "chosen": chosen, "sureness": sureness[chosen].tolist()})
            time.sleep(FRAME_SECONDS)
