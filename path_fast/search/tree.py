"""Best-first search, for a Thinker that can tell a dead end and an encoder that reads codes.

A node is a reading of the clues with some guesses added. Its score is the log of how likely the model finds it: the
Thinker's odds of each guess, and its head's that no contradiction has come up. Nothing is ruled out for good, so a
false alarm costs time, and not the answer.

- Where there are many solutions, every guess is unlikely and few are wrong. Scores alone would keep the search near
  the root for ever, so it dives: while the head sees no danger, a node's best child comes next.
- Now and then the Thinker sets on a wrong digit early, and all below is in vain. So at growing intervals a new root,
  thought from a noisy state, joins the nodes that wait.
- Each reading of the clues has a tree of its own. The likeliest gets the next dive, and grows less likely with every
  turn that it has had in vain.
- A misread clue may leave a puzzle that can be solved, but then mostly in several ways. So where a clue is unclear, a
  reading with one solution is preferred.
- A search finds the blind spots of a small Thinker. So one that has learned to check a full board checks its answer.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..reference import State, Thinker
from .guessing import merit_of_guess
from .searcher import Limits, Request, Searcher, Thought, Turns

FEWEST_TURNS, MOST_TURNS = 4, 12  # at a node
CHECKING_TURNS, CLEARED, PASSED = 4, -4.5, -1.0  # log-odds of a dead end that pass a check at once, and at its end
PROGRESS = 0.95  # it thinks on while a turn leaves less than this share of the doubt
DEPTH_BONUS = 0.4  # a guess. A deeper node is less likely, but also nearer to its end
USUAL_SUSPICION = 0.4  # what the head takes off a score beyond this stays with all the descendants
ALARM, SAFE = 4.0, 0.7  # log-odds of a dead end at which a node gets no further turn, and below which it dives
LEAST_ODDS, LEAST_SCORE = 0.003, -16.0  # of a guess, and of a node, that is worth keeping
MOST_NODES = 1024  # that wait in one tree. Siblings share a state
FIRST_RESTART, RESTART_GROWTH = 150, 1.3  # turns, and by how much the time between restarts grows
JITTER = 0.05  # on the choice of token, for each restart so far, so that late ones take quite other ways

# A reading's cost is minus the log of its odds.
REREADINGS, MOST_REREADING_COST = 24, 7.0  # the likeliest other readings of single clues, and what makes a clue clear
REREADING_COST = 1.0  # on top of the encoder's odds, since a wrong reading may have a solution too
USUAL_TURNS, IMPATIENCE = 100, 2.0  # the time to a solution has a tail of about this power
EXHAUSTED_COST = 5.0  # each time that a tree runs out of nodes
HOPELESS_COST = 14.0  # when no reading is better, the puzzle is taken to have no solution
RIVAL_COST, HOPELESS_RIVAL_COST = 6.0, 10.0  # the like, once a reading has shown several solutions
SHARES_KEPT = (0.3, 0.2, 0.15, 0.1, 0.2, 0.15, 0.1, 0.05)  # of a solution, in each look for a second


class Node(NamedTuple):
    cost: float  # minus its score
    number: int  # breaks ties
    path_score: float  # what its children start from
    given: Tensor  # (tokens,) codes
    state: State


@dataclass
class Reading:
    cost: float
    clues: Tensor
    rank: int = 0  # how many of the other readings have had their chance in it
    waiting: list[Node] = field(default_factory=list)
    turns: int = 0
    restart_at: float = FIRST_RESTART
    restarts: int = 0
    exhausted: int = 0

    @property
    def cost_by_now(self) -> float:
        return self.cost + IMPATIENCE * math.log1p(self.turns / USUAL_TURNS) + EXHAUSTED_COST * self.exhausted

    def __lt__(self, other: "Reading") -> bool:
        return self.cost_by_now < other.cost_by_now


Dive = Generator[Request, Thought, Thought | None]  # it ends with a solution, or without


class Tree(Searcher):
    """`reading` holds the encoder's logits, (tokens, codes + 1), and `clues` the codes that the answer is for.

    `embed` takes such codes to c.
    """

    def __init__(self, thinker: Thinker, reading: Tensor, embed: Callable[[Tensor], Tensor], limits: Limits) -> None:
        self.reading, self.embed, self.blank = reading.float().cpu(), embed, reading.shape[1] - 1
        self.clues, self._numbers = self.reading.argmax(1), itertools.count()
        self.checking_turns = CHECKING_TURNS if thinker.groups else 0  # others have not been taught to check
        super().__init__(thinker, self.embed(self.clues), limits, seed=0)

    def _search(self) -> Turns:
        readings, has_answer = [first := Reading(0, self.clues)], False
        has_rival = any(each.cost < RIVAL_COST for each in self._rereadings(first))
        while readings:
            reading = heapq.heappop(readings)
            if (
                reading.cost_by_now > (HOPELESS_RIVAL_COST if has_answer else HOPELESS_COST)
                and not self.limits.solvable
            ):
                return
            if has_answer and reading.cost >= RIVAL_COST:
                continue
            for each in self._rereadings(reading) if reading.turns == 0 else ():
                heapq.heappush(readings, each)
            if (solution := (yield from self._dive(reading, self._next_node(reading)))) is None:
                reading.exhausted += not reading.waiting
                heapq.heappush(readings, reading)
                continue
            if not has_answer:
                self.logits, self.clues, has_answer = solution.logits, reading.clues, True
            if not has_rival or not (yield from self._finds_another(reading, solution)):
                self.logits, self.clues = solution.logits, reading.clues
                return

    def _next_node(self, reading: Reading) -> Node:
        if reading.turns == 0:
            return self._node(0, 0, reading.clues, self.start)
        if reading.waiting and reading.turns < reading.restart_at:
            return heapq.heappop(reading.waiting)
        reading.restarts += 1
        reading.restart_at = RESTART_GROWTH * reading.turns + FIRST_RESTART
        reading.waiting = heapq.nsmallest(MOST_NODES, reading.waiting)
        return self._noisy_root(reading)

    def _noisy_root(self, reading: Reading) -> Node:
        start = State(*(part + torch.randn(part.shape, generator=self.dice).to(part) for part in self.start))
        return self._node(0, 0, reading.clues, start)

    def _dive(self, reading: Reading, node: Node) -> Dive:
        while True:
            self.guessed, began = node.given != reading.clues, self.turns
            self.guesses += bool(self.guessed.any())
            thought, is_solved = yield from self._think(node)
            reading.turns += self.turns - began
            if is_solved:
                return thought
            children = sorted(self._guesses(node, thought, JITTER * reading.restarts))
            best = children.pop(0) if children and thought.dead_end < SAFE else None
            for child in (each for each in children if -each.cost > LEAST_SCORE):
                heapq.heappush(reading.waiting, child)
            if best is None:
                return None
            node = best

    def _finds_another(self, reading: Reading, solution: Thought) -> Generator[Request, Thought, bool]:
        """A second solution shares much with the first. So some of that is given, and a doubt decided against it."""
        for share in SHARES_KEPT:
            is_kept = torch.rand(len(reading.clues), generator=self.dice) < share
            node = self._node(0, 0, torch.where(is_kept, solution.answer, reading.clues), self.start)
            thought, is_solved = yield from self._think(node)
            if is_solved and not torch.equal(thought.answer, solution.answer):
                return True
            children = () if is_solved else self._guesses(node, thought, JITTER)
            others = [each for each in children if ((each.given != self.blank) & (each.given != solution.answer)).any()]
            if others and (yield from self._dive(replace(reading, waiting=[]), min(others))):
                return True
        return False

    def _think(self, node: Node) -> Generator[Request, Thought, tuple[Thought, bool]]:
        c, is_blank, earlier, doubt = self.embed(node.given), node.given == self.blank, None, math.inf
        for turn in range(1, MOST_TURNS + 1):
            thought = yield c, earlier.state if earlier else node.state
            if node.number == 0:
                self.logits = thought.logits  # what it believes without a guess, should the search fail
            if thought.dead_end > ALARM:
                break
            if thought.confidence > self.limits.confidence:
                keeps_the_given = bool((is_blank | (thought.answer == node.given)).all())
                if earlier and self.confirms(thought, earlier) and keeps_the_given and thought.dead_end < 0:
                    return thought, (yield from self._stands(thought.answer))
            else:
                before, doubt = doubt, float((1 - thought.belief.amax(1)).sum())
                if turn >= FEWEST_TURNS and doubt > PROGRESS * before:
                    break
            earlier = thought
        return thought, False

    def _stands(self, answer: Tensor) -> Generator[Request, Thought, bool]:
        """A Thinker can be sure of a wrong answer. Given that as clues, a fresh one sees the contradiction."""
        c, state = self.embed(answer), self.start
        for _ in range(self.checking_turns):
            if (thought := (yield c, state)).dead_end > 0:
                return False
            if thought.dead_end < CLEARED:
                return True
            state = thought.state
        return not self.checking_turns or thought.dead_end < PASSED

    def _guesses(self, node: Node, thought: Thought, jitter: float) -> Iterator[Node]:
        alive = -float(F.softplus(torch.tensor(thought.dead_end)))
        inherited = min(0, alive + USUAL_SUSPICION)
        belief = thought.belief[:, : self.blank]
        chance = jitter * torch.rand(len(belief), generator=self.dice) if jitter else 0
        merit, token = merit_of_guess(belief, node.given == self.blank, chance, doubtful=1).max(0)
        for code, odds in enumerate(belief[token].tolist() if merit > 0 else ()):
            if odds > LEAST_ODDS:
                score = node.path_score + min(0, math.log(odds) + DEPTH_BONUS)
                yield self._node(score + alive, score + inherited, node.given.index_fill(0, token, code), thought.state)

    def _rereadings(self, reading: Reading) -> Iterator[Reading]:
        if self.limits.solvable:
            return
        scores = self.reading - self.reading.amax(1, keepdim=True)
        scores, places = scores.masked_fill(scores == 0, -math.inf).flatten().topk(min(REREADINGS, scores.numel()))
        for rank in range(reading.rank, len(scores)):
            if (cost := reading.cost - float(scores[rank]) + REREADING_COST) >= MOST_REREADING_COST:
                return
            token, code = divmod(int(places[rank]), self.blank + 1)
            yield Reading(cost, reading.clues.index_fill(0, torch.tensor(token), code), rank + 1)

    def _node(self, score: float, path_score: float, given: Tensor, state: State) -> Node:
        """Of equal nodes the newest comes first, so that coin tosses are searched depth first."""
        return Node(-score, -next(self._numbers), path_score, given, state)
