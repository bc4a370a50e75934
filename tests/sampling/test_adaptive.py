import itertools
import threading
import time

import pytest
import torch
from small_model import pictures, small_model

from path_fast import Adaptive, Schedule
from path_fast.engine.session import Heads
from path_fast.engine.spread import spread
from path_fast.reference import State, Thinker, ThinkerOutput
from path_fast.search import Settling, run


class Countdown(Thinker):
    """A row's y climbs by 1 a step until it reaches c, so it is seen to have settled after c + 1 steps."""

    def __init__(self):
        super().__init__(hidden_size=2, num_heads=1, out_features=2)
        self.H_init.zero_()
        self.batches = []

    def forward(self, c, state, n_sup, h_cycles):
        self.batches.append(len(c))
        y = torch.minimum(state.y + 1, c)
        return ThinkerOutput(y, State(y, state.z), n_sup)


def needing(*steps):
    return torch.tensor(steps, dtype=torch.float32)[:, None, None].expand(-1, 1, 2)


def settle(thinker, arrivals, schedule):
    searchers = ((tag, [Settling(c, schedule.max_n_sup, schedule.tolerance) for c in each]) for tag, each in arrivals)
    return run(thinker, needing(), Heads(), searchers)


def test_each_puzzle_stops_by_itself_and_results_keep_their_order():
    thinker, batches = Countdown(), [needing(50, 0, 3), needing(), needing(1, 2, 1), needing(0, 4)]
    results = list(settle(thinker, enumerate(batches), Adaptive(max_n_sup=9)))
    assert [result.tag for result in results] == [0, 1, 2, 3]
    assert [result.steps.tolist() for result in results] == [[9, 1, 4], [], [2, 3, 2], [1, 5]]
    assert [result.logits.flatten()[::2].tolist() for result in results] == [[9, 0, 3], [], [1, 2, 1], [0, 4]]
    assert thinker.batches == [3] * 7 + [2, 2, 1, 1]  # full while anybody waits


def test_an_endless_stream_is_read_only_a_bounded_way_ahead():
    taken = itertools.count()
    arrivals = ((next(taken), needing(1000 if n % 7 == 0 else 0, 0, 1, 0)) for n in itertools.count())
    results = settle(Countdown(), arrivals, Adaptive(max_n_sup=8))
    assert [result.tag for result in itertools.islice(results, 500)] == list(range(500))
    assert next(taken) <= 500 + 8


def test_the_batches_before_a_bad_one_still_get_their_results():
    def arrivals():
        yield from enumerate([needing(5, 0), needing(0, 3)])
        raise ValueError("a bad batch")

    results = settle(Countdown(), arrivals(), Adaptive())
    assert [next(results).steps.tolist() for _ in range(2)] == [[6, 1], [1, 4]]
    with pytest.raises(ValueError, match="a bad batch"):
        next(results)


def seeded():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("guidance", [1, 2])
def test_without_a_tolerance_it_is_one_full_think(guidance):
    pipe, puzzles = small_model(), pictures(3)
    adaptive = pipe(puzzles, Adaptive(2, 3, tolerance=0), guidance_scale=guidance, generator=seeded())
    fixed = pipe(puzzles, Schedule.quick(2, 3), guidance_scale=guidance, generator=seeded())
    torch.testing.assert_close(adaptive.images, fixed.images, atol=1e-4, rtol=0)
    assert adaptive.steps.tolist() == fixed.steps.tolist() == [2, 2, 2]


@pytest.mark.parametrize("schedule", ["adaptive", "efficient"])
def test_a_stream_gives_what_separate_calls_give(schedule):
    pipe, batches = small_model(), [pictures(2), pictures(0), pictures(3), pictures(1)]
    schedule = pipe.make_schedule(schedule, num_inference_steps=2, n_sup=3)
    for batch, out in zip(batches, pipe.stream(((batch, seeded()) for batch in batches), schedule), strict=True):
        torch.testing.assert_close(out.images, pipe(batch, schedule, generator=seeded()).images, atol=1e-4, rtol=0)


def test_spread_uses_every_stream_and_keeps_the_order():
    together = threading.Barrier(2, timeout=30)

    def stream(batches):
        held = [next(batches), next(batches)]  # it reads ahead, as an adaptive stream does
        together.wait()
        for batch in itertools.chain(held, batches):
            time.sleep(0.002 * (batch % 3))
            yield batch, threading.get_ident()

    results = list(spread([stream, stream], range(40)))
    assert [batch for batch, _ in results] == list(range(40))
    assert len({thread for _, thread in results}) == 2


def test_spread_stops_on_an_error_and_when_its_reader_does():
    def stream(batches):
        return (1 // (batch - 20) for batch in batches)

    with pytest.raises(ZeroDivisionError):
        list(spread([stream, stream], itertools.count()))
    threads, results = threading.active_count(), spread([iter, iter], itertools.count())
    assert next(results) == 0
    results.close()
    assert threading.active_count() == threads
