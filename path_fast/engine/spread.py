"""One stream of batches over several devices."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, Queue
from typing import TypeVar

Batch = TypeVar("Batch")
Result = TypeVar("Result")
Stream = Callable[[Iterator[Batch]], Iterable[Result]]


def spread(streams: Sequence[Stream[Batch, Result]], batches: Iterable[Batch]) -> Iterator[Result]:
    """Run each stream in a thread that takes the next batch whenever it wants one, and yield results in order."""
    if len(streams) == 1:
        yield from streams[0](iter(batches))
        return
    source, taking, stopped = enumerate(batches), threading.Lock(), threading.Event()
    finished: Queue[tuple[int, Result]] = Queue(len(streams))  # bounded, so a slow reader slows the devices down

    def work(stream: Stream[Batch, Result]) -> None:
        numbers: deque[int] = deque()

        def share() -> Iterator[Batch]:
            while not stopped.is_set():
                with taking:
                    taken = next(source, None)
                if taken is None:
                    return
                numbers.append(taken[0])
                yield taken[1]

        for result in stream(share()):
            finished.put((numbers.popleft(), result))

    def results(workers: list[Future[None]]) -> Iterator[tuple[int, Result]]:
        while not all(worker.done() for worker in workers) or not finished.empty():
            with suppress(Empty):
                yield finished.get(timeout=0.05)
            if any(worker.done() and worker.exception() for worker in workers):
                stopped.set()

    with ThreadPoolExecutor(len(streams)) as pool:
        workers = [pool.submit(work, stream) for stream in streams]
        early: dict[int, Result] = {}
        wanted = 0
        try:
            for number, result in results(workers):
                early[number] = result
                while wanted in early:
                    yield early.pop(wanted)
                    wanted += 1
        finally:
            stopped.set()
            deque(results(workers), maxlen=0)  # a worker may be waiting for room in the queue
        for worker in workers:
            worker.result()
