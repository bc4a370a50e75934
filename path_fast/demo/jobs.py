"""The models' work, one job at a time, as a stream of JSON lines that ends when the browser stops listening."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

Event = dict[str, Any]
Tell = Callable[[Event | None], None]  # it raises once nobody listens. None only asks for that
_PATIENCE = 0.5  # seconds. A write to a closed connection is how a server may learn of it


class _UnheardError(Exception):
    pass


class Jobs:
    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1)  # a solve seeds PyTorch's global generator, and takes every core

    async def stream(self, work: Callable[[Tell], None]) -> AsyncIterator[str]:
        """A search calls back and cannot yield, so the events cross from its thread."""
        loop, events, unheard = asyncio.get_running_loop(), asyncio.Queue[Event | None](), threading.Event()

        def tell(event: Event | None) -> None:
            if unheard.is_set():
                raise _UnheardError
            if event is not None:
                loop.call_soon_threadsafe(events.put_nowait, event)

        def job() -> None:
            with suppress(_UnheardError):
                work(tell)

        submitted = self._worker.submit(job)
        (ended := asyncio.wrap_future(submitted)).add_done_callback(lambda _: events.put_nowait(None))
        try:
            while True:
                try:
                    event = await asyncio.wait_for(events.get(), _PATIENCE)
                except TimeoutError:
                    event = {} if submitted.running() or submitted.done() else {"waiting": True}
                if event is None:
                    break
                yield json.dumps(event) + "\n"
            ended.result()
            yield json.dumps({"done": True}) + "\n"
        finally:
            unheard.set()
            submitted.cancel()
