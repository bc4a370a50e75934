"""`path-fast demo`."""

import importlib.util
import os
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
        if importlib.util.find_spec("gradio") is None:
            raise ValueError("the page takes `pip install gradio`, which the extra `demo` has")
        os.environ["no_proxy"] = "*"  # Gradio calls its own server as it starts, and nothing else is called
        from ..demo import serve

        page, address = serve(place, port)
    typer.echo(f"open {address}")
    page.block_thread()
