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
- The longer a search has run, the more nodes it thinks at once. That depends on nothing but its own past.
- A search finds the blind spots of a small Thinker. So one that has learned to check a full board checks its answer.
"""

import heapq
import itertools
import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from ..engine.session import Slot
from .guessing import merit_of_guess
from .searcher import Request, Searcher, Thought, Turns, Until

FEWEST_TURNS, MOST_TURNS = 2, 12  # at a node
CHECKING_TURNS, CLEARED, PASSED = 4, -4.5, -1.0  # log-odds of a dead end that pass a check at once, and at its end
WIDENING, MOST_ABREAST = 100, 8  # turns for each further node that is thought at once, and their most
DEPTH_BONUS = 0.3  # a guess. A deeper node is less likely, but also nearer to its end
USUAL_SUSPICION = 0.4  # what the head takes off a score beyond this stays with all the descendants
ALARM, SAFE = 4.0, -0.3  # log-odds of a dead end at which a node gets no further turn, and below which it dives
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
    given: np.ndarray  # (tokens,) codes, and −1 for a blank
    state: Slot


@dataclass
class Reading:
    cost: float
    clues: np.ndarray
    rank: int = 0  # how many of the other readings have had their chance in it
    waiting: list[Node] = field(default_factory=list)
    diving: list[Node] = field(default_factory=list)  # these come before any that wait
    turns: int = 0
    restart_at: float = FIRST_RESTART
    restarts: int = 0
    exhausted: int = 0

    @property
    def cost_by_now(self) -> float:
        return self.cost + IMPATIENCE * math.log1p(self.turns / USUAL_TURNS) + EXHAUSTED_COST * self.exhausted

    def __lt__(self, other: "Reading") -> bool:
        return self.cost_by_now < other.cost_by_now


Result = TypeVar("Result")
Thinking = Generator[list[Request], list[Thought], Result]


class Tree(Searcher):
    """`reading` holds the encoder's logits, (tokens, codes + 1), and `clues` the codes that the answer is for.

    A request's c is its codes and the `grounds`. A blank is −1 there, so it counts as the last. `path_fast.Search`
    describes the limits.
    """

    def __init__(
        self, reading: np.ndarray, grounds: np.ndarray, budget: int, confidence: float = 0.9, solvable: bool = False
    ) -> None:
        super().__init__(budget)
        self.reading, self.grounds, self.blank = reading, grounds, reading.shape[1] - 1
        self.confidence, self.solvable = confidence, solvable
        self.clues = self.first_clues = self._blanks_last(reading.argmax(1))
        self._numbers = itertools.count()

    def _turns(self) -> Turns:
        self.dice = np.random.default_rng(0)
        self.checks = bool(self.session.thinker.groups)  # others have not been taught to
        self.until = Until(
            MOST_TURNS, ALARM, confidence=self.confidence, repeats=not self.checks, stalls_from=FEWEST_TURNS
        )
        readings, others, has_answer = [Reading(0, self.clues)], self._other_readings(), False
        has_rival = any(cost < RIVAL_COST for cost, _, _ in others)
        while readings:
            reading = heapq.heappop(readings)
            if reading.cost_by_now > (HOPELESS_RIVAL_COST if has_answer else HOPELESS_COST) and not self.solvable:
                return
            if has_answer and reading.cost >= RIVAL_COST:
                continue
            for each in _rereadings(reading, others) if reading.turns == 0 else ():
                heapq.heappush(readings, each)
            if (solution := (yield from self._expand(reading, self._next_nodes(reading)))) is None:
                reading.exhausted += not (reading.waiting or reading.diving)
                heapq.heappush(readings, reading)
                continue
            if not has_answer:
                self.logits, self.clues, has_answer = solution.logits, reading.clues, True
            if not has_rival or not (yield from self._finds_another(reading, solution)):
                self.logits, self.clues = solution.logits, reading.clues
                return

    def _next_nodes(self, reading: Reading) -> list[Node]:
        if reading.turns == 0:
            return [self._node(0, 0, reading.clues, self.session.start())]
        room = max(1, (self.most_turns - self.turns) // MOST_TURNS)
        abreast = min(1 + self.turns // WIDENING, MOST_ABREAST, room)
        nodes, reading.diving = reading.diving[:abreast], reading.diving[abreast:]
        if len(nodes) < abreast and (reading.turns >= reading.restart_at or not (nodes or reading.waiting)):
            reading.restarts += 1
            reading.restart_at = RESTART_GROWTH * reading.turns + FIRST_RESTART
            reading.waiting = heapq.nsmallest(MOST_NODES, reading.waiting)
            nodes.append(self._node(0, 0, reading.clues, self.session.fresh(self.dice)))
        while len(nodes) < abreast and reading.waiting:
            nodes.append(heapq.heappop(reading.waiting))
        return nodes

    def _expand(self, reading: Reading, nodes: list[Node]) -> Thinking[Thought | None]:
        """It ends with a solution, or with the nodes' children in the tree."""
        began, requests = self.turns, [self._request(node, node.given != reading.clues) for node in nodes]
        self.guesses += sum(node.given is not reading.clues for node in nodes)
        for node, thought in zip(nodes, (yield requests), strict=True):
            if node.number == 0:
                self.logits = thought.logits  # what it believes without a guess, should the search fail
            if (yield from self._stands(thought, node.given != reading.clues)):
                return thought
            children = sorted(self._guesses(node, thought, JITTER * reading.restarts))
            if children and thought.dead_end < SAFE:
                reading.diving.append(children.pop(0))
            for child in (each for each in children if -each.cost > LEAST_SCORE):
                heapq.heappush(reading.waiting, child)
        reading.turns += self.turns - began
        return None

    def _finds_another(self, reading: Reading, solution: Thought) -> Thinking[bool]:
        """A second solution shares much with the first. So some of that is given, and a doubt decided against it."""
        for share in SHARES_KEPT:
            is_kept = self.dice.random(len(reading.clues)) < share
            node = self._node(0, 0, np.where(is_kept, solution.answer, reading.clues), self.session.start())
            (thought,) = yield [self._request(node)]
            is_same = np.array_equal(thought.answer, solution.answer)
            if thought.is_confirmed and is_same:
                continue
            if (yield from self._stands(thought)):
                return True
            children = self._guesses(node, thought, JITTER)
            others = [each for each in children if ((each.given >= 0) & (each.given != solution.answer)).any()]
            aside = replace(reading, waiting=[], diving=sorted(others)[:1])
            while aside.diving:
                if (yield from self._expand(aside, [aside.diving.pop()])):
                    return True
        return False

    def _stands(self, thought: Thought, guessed: np.ndarray | None = None) -> Thinking[bool]:
        """A Thinker can be sure of a wrong answer. Given that as clues, a fresh one sees the contradiction."""
        if not (thought.is_confirmed and self.checks):
            return thought.is_confirmed
        until = Until(CHECKING_TURNS, alarm=0, cleared=CLEARED)
        (check,) = yield [Request((thought.answer, self.grounds), self.session.start(), until, guessed=guessed)]
        return check.dead_end < PASSED

    def _guesses(self, node: Node, thought: Thought, jitter: float) -> Iterator[Node]:
        alive = -float(np.logaddexp(0, thought.dead_end))
        inherited = min(0, alive + USUAL_SUSPICION)
        chance = jitter * self.dice.random(len(node.given)) if jitter else 0
        merits = merit_of_guess(thought.likeliest, thought.runner_up, node.given < 0, chance, doubtful=1)
        if not merits[token := merits.argmax()] > 0:
            return
        logits = thought.logits[token].tolist()
        shift = math.log(thought.likeliest[token]) - max(logits)
        for code, logit in enumerate(logits[: self.blank]):
            if logit + shift > math.log(LEAST_ODDS):
                score = node.path_score + min(0, logit + shift + DEPTH_BONUS)
                yield self._node(score + alive, score + inherited, _with(node.given, token, code), thought.state)

    def _other_readings(self) -> list[tuple[float, int, int]]:
        """Of single clues, the likeliest first: the cost, the token and its code."""
        if self.solvable:
            return []
        costs = self.reading.max(1, keepdims=True) - self.reading
        tokens, codes = ((costs > 0) & (costs + REREADING_COST < MOST_REREADING_COST)).nonzero()
        fields = (costs[tokens, codes] + REREADING_COST, tokens, self._blanks_last(codes))
        return sorted(zip(*(each.tolist() for each in fields), strict=True))[:REREADINGS]

    def _request(self, node: Node, guessed: np.ndarray | None = None) -> Request:
        return Request((node.given, self.grounds), node.state, self.until, node.given, guessed)

    def _node(self, score: float, path_score: float, given: np.ndarray, state: Slot) -> Node:
        """Of equal nodes the newest comes first, so that coin tosses are searched depth first."""
        return Node(-score, -next(self._numbers), path_score, given, state)

    def _blanks_last(self, codes: np.ndarray) -> np.ndarray:
        return np.where(codes == self.blank, -1, codes)


def _rereadings(reading: Reading, others: list[tuple[float, int, int]]) -> Iterator[Reading]:
    for rank, (cost, token, code) in enumerate(others[reading.rank :], reading.rank + 1):
        if reading.cost + cost < MOST_REREADING_COST:
            yield Reading(reading.cost + cost, _with(reading.clues, token, code), rank)


def _with(codes: np.ndarray, token: int, code: int) -> np.ndarray:
    (changed := codes.copy())[token] = code
    return changed
