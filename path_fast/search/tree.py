"""Best-first search, for a Thinker that can tell a dead end and an encoder that reads codes.

A node is a reading of the clues with some guesses added. Its score is the log of how likely the model finds it: the
encoder's odds of that reading, the Thinker's of each guess, and its head's that no contradiction has come up. Nothing
is ruled out for good, so a false alarm or a misread clue costs time, and not the answer.

A misread clue may also leave a puzzle that can be solved, but then mostly in several ways. So where a clue is unclear,
a reading with one solution is preferred.
"""

import heapq
import itertools
import math
from collections.abc import Generator, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..reference import State, Thinker
from .guessing import merit_of_guess
from .searcher import Limits, Request, Searcher, Thought, Turns

FEWEST_TURNS, MOST_TURNS = 4, 12  # at a node
PROGRESS = 0.95  # it thinks on while a turn leaves less than this share of the doubt
DEPTH_BONUS = 0.7  # a guess. A deeper node is less likely, but also nearer to its end
USUAL_SUSPICION = 0.7  # what the head takes off a score beyond this stays with all the descendants
ALARM = 3.0  # log-odds of a dead end at which a node gets no further turn
LEAST_ODDS = 0.003  # of a guess that is worth a node
REREADING_COST = 1.0  # on top of the encoder's odds, since a wrong reading may have a solution too
RIVAL_COST = 5.0  # up to this, another reading is tried if the first has several solutions
SECOND_OPINIONS = 3  # noisy starts that look for a second solution
REREADINGS = 24  # the likeliest other readings of single clues
LEAST_SCORE = -7.0  # when no node is better, the puzzle is taken to have no solution
MOST_NODES = 2048  # that wait. Siblings share a state


class Node(NamedTuple):
    cost: float  # minus its score
    number: int  # breaks ties
    path_score: float  # what its children start from
    given: Tensor  # (tokens,) codes
    clues: Tensor  # the same without the guesses
    state: State | None = None  # None for a reading that has not been thought about
    reread: int = 0  # how many of the other readings have had their chance in it


class Tree(Searcher):
    """`reading` holds the encoder's logits, (tokens, codes + 1), and `clues` the codes that the answer is for."""

    def __init__(self, thinker: Thinker, reading: Tensor, embedding: Tensor, limits: Limits) -> None:
        self.reading, self.embedding, self.blank = reading.float().cpu(), embedding, len(embedding) - 1
        self.clues, self._numbers = self.reading.argmax(1), itertools.count()
        super().__init__(thinker, self._tokens(self.clues), limits, seed=0)

    def _search(self) -> Turns:
        waiting, has_answer = [root := self._node(0, 0, self.clues, self.clues)], False
        has_rival = any(each.cost < RIVAL_COST for each in self._rereadings(root))
        while waiting:
            node = heapq.heappop(waiting)
            if has_answer and node.state is None and node.cost >= RIVAL_COST:
                continue
            self.guessed = node.given != node.clues
            self.guesses += node.state is not None
            thought, is_solved = yield from self._think(node)
            children = [] if node.state else [*self._rereadings(node)]
            if is_solved:
                if not has_answer:
                    self.logits, self.clues, has_answer = thought.logits, node.clues, True
                if not has_rival or not (yield from self._finds_another(node, thought)):
                    self.logits, self.clues = thought.logits, node.clues
                    return
                waiting = sorted(each for each in waiting if each.clues is not node.clues)
            else:
                children += self._guesses(node, thought)
            for child in (each for each in children if -each.cost > LEAST_SCORE):
                heapq.heappush(waiting, child)
            if len(waiting) > 2 * MOST_NODES:
                waiting = heapq.nsmallest(MOST_NODES, waiting)

    def _finds_another(self, node: Node, solved: Thought) -> Generator[Request, Thought, bool]:
        self.guessed = torch.zeros_like(self.guessed)
        for _ in range(SECOND_OPINIONS):
            start = State(*(part + torch.randn(part.shape, generator=self.dice).to(part) for part in self.start))
            thought, is_solved = yield from self._think(self._node(0, 0, node.clues, node.clues, start))
            if is_solved and not torch.equal(thought.answer, solved.answer):
                return True
        return False

    def _think(self, node: Node) -> Generator[Request, Thought, tuple[Thought, bool]]:
        c, is_blank, earlier, doubt = self._tokens(node.given), node.given == self.blank, None, math.inf
        for turn in range(1, MOST_TURNS + 1):
            thought = yield c, earlier.state if earlier else node.state or self.start
            if node.number == 0:
                self.logits = thought.logits  # what it believes without a guess, should the search fail
            if thought.dead_end > ALARM:
                break
            if thought.confidence > self.limits.confidence:
                keeps_the_given = bool((is_blank | (thought.answer == node.given)).all())
                if earlier and self.confirms(thought, earlier) and keeps_the_given and thought.dead_end < 0:
                    return thought, True
            else:
                before, doubt = doubt, float((1 - thought.belief.amax(1)).sum())
                if turn >= FEWEST_TURNS and doubt > PROGRESS * before:
                    break
            earlier = thought
        return thought, False

    def _guesses(self, node: Node, thought: Thought) -> Iterator[Node]:
        alive = -float(F.softplus(torch.tensor(thought.dead_end)))
        inherited = min(0, alive + USUAL_SUSPICION)
        belief = thought.belief[:, : self.blank]
        merit, token = merit_of_guess(belief, node.given == self.blank, 0, doubtful=1).max(0)
        for code, odds in enumerate(belief[token].tolist() if merit > 0 else ()):
            if odds > LEAST_ODDS:
                score = node.path_score + min(0, math.log(odds) + DEPTH_BONUS)
                yield self._node(
                    score + alive, score + inherited, node.given.index_fill(0, token, code), node.clues, thought.state
                )

    def _rereadings(self, node: Node) -> Iterator[Node]:
        scores = self.reading - self.reading.amax(1, keepdim=True)
        scores, places = scores.masked_fill(scores == 0, -math.inf).flatten().topk(min(REREADINGS, scores.numel()))
        for rank in range(node.reread, len(scores)):
            if node.path_score + scores[rank] - REREADING_COST <= LEAST_SCORE:
                return
            token, code = divmod(int(places[rank]), self.blank + 1)
            clues, score = (
                node.clues.index_fill(0, torch.tensor(token), code),
                node.path_score + float(scores[rank]) - REREADING_COST,
            )
            yield self._node(score, score, clues, clues, reread=rank + 1)

    def _node(
        self, score: float, path_score: float, given: Tensor, clues: Tensor, state: State | None = None, reread: int = 0
    ) -> Node:
        """Of equal nodes the newest comes first, so that coin tosses are searched depth first."""
        return Node(-score, -next(self._numbers), path_score, given, clues, state, reread)

    def _tokens(self, codes: Tensor) -> Tensor:
        return self.embedding[codes.to(self.embedding.device)]
