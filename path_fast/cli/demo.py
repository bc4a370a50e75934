"""`path-fast demo`."""

import importlib.util
from contextlib import suppress
from typing import Annotated

import typer

from . import options


def demo(
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="[default: the first free one from 7860]")] = None,
    device: options.Device = None,
) -> None:
    """Serve a page to try the models, on this machine alone. Ctrl-C ends it."""
    place = options.device_and_dtype(device, None)[0]
    with options.refusing(*options.RUN_ERRORS):
        if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
            raise ValueError("the page takes `pip install fastapi uvicorn`, which the extra `demo` has")
        from ..demo import Server

        server = Server(place, port)
    typer.echo(f"open {server.address}")
    with suppress(KeyboardInterrupt):
        server.serve_page()
