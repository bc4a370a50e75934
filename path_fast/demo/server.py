"""The page's files, and the few calls that it makes."""

import errno
import functools
import random
import secrets
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import torch
import uvicorn
from fastapi import Body, Depends, FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import Field

from ..diagnostics.animation import TINTS
from ..tasks import DataError, sudoku
from ..tasks.symbols.marupeke._generator import Grade, generate
from ..tasks.symbols.marupeke._rules import MARK_X
from .jobs import Event, Jobs
from .marupeke import SIDE, Opponent
from .sudoku import Given, Show

HOST, USUAL_PORTS, MOST_UPLOADED = "127.0.0.1", range(7860, 7960), 50 * 2**20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}
_Marupeke = Annotated[list[Annotated[int, Field(ge=0, le=MARK_X)]], Body(min_length=SIDE**2, max_length=SIDE**2)]


class Server(uvicorn.Server):
    """It has its `address` at once, and answers there while `serve_page` runs."""

    def __init__(self, device: torch.device, port: int | None = None) -> None:
        self._socket = _listening(port)
        self.address = f"http://{HOST}:{self._socket.getsockname()[1]}/"
        app = _app(Show(device), Opponent(device))
        super().__init__(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))

    def serve_page(self) -> None:
        self.run([self._socket])


def _listening(port: int | None) -> socket.socket:
    for each in USUAL_PORTS if port is None else [port]:
        try:
            return socket.create_server((HOST, each))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    raise ValueError(f"port {each} is in use: name another with --port")


async def _given(request: Request, picture: bool = False) -> Given:
    """The body is the puzzle's text, or a picture's file."""
    contents = await request.body()
    return await run_in_threadpool(Given.uploaded if picture else Given.typed, contents)


async def _guarded(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    """Any other site that is open in the browser can send a request here."""
    if request.headers.get("origin", own := f"http://{request.headers['host']}") != own:
        return PlainTextResponse("Only the page itself may ask.", 403)
    if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > MOST_UPLOADED:
        return PlainTextResponse(f"The page takes files of up to {MOST_UPLOADED >> 20} MiB.", 413)
    (response := await answer(request)).headers.update(_HEADERS)
    return response


def _app(show: Show, opponent: Opponent) -> FastAPI:
    app, jobs, start = FastAPI(openapi_url=None), Jobs(), secrets.token_hex(8)
    app.middleware("http")(_guarded)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])
    for kind in (sudoku.PuzzleError, DataError):
        app.add_exception_handler(kind, lambda _, error: PlainTextResponse(f"{str(error).removesuffix('.')}.", 400))

    def streamed(work: Callable[..., None], *arguments: Any) -> StreamingResponse:
        return StreamingResponse(jobs.stream(functools.partial(work, *arguments)), media_type="application/jsonl")

    @app.get("/about")
    async def about() -> Event:
        return {"start": start, "budget": show.budget, "tints": TINTS, "mostUploaded": MOST_UPLOADED}

    @app.post("/sudoku/new")
    def new_sudoku(clues: Annotated[int, Query(ge=23, le=45)]) -> Event:
        return {"clues": sudoku.generate(1, clues, random.getrandbits(32))[0].flatten().tolist()}

    @app.post("/sudoku/read")
    def read(given: Annotated[Given, Depends(_given)]) -> Event:
        return given.described()

    @app.post("/sudoku/solve")
    async def solve(
        given: Annotated[Given, Depends(_given)], budget: Annotated[int, Query(ge=1, le=show.budget)]
    ) -> Response:
        return streamed(show.solve, given, budget)

    @app.post("/marupeke/new")
    def new_marupeke(grade: Grade) -> Event:
        return {"puzzle": generate(1, SIDE, [grade], random.getrandbits(32))[0, 0].flatten().tolist()}

    @app.post("/marupeke/play")
    async def play(
        puzzle: _Marupeke, depth: Annotated[int, Query(ge=1, le=256)], breadth: Annotated[int, Query(ge=1, le=32)]
    ) -> Response:
        return streamed(opponent.play, torch.tensor(puzzle), depth, breadth)

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app
