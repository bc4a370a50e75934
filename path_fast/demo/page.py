"""The page's two tabs, and its server."""

import random
import threading
from collections.abc import Iterator
from typing import Any

import gradio as gr
import torch
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from ..tasks import sudoku
from .marupeke import Game, Opponent
from .sudoku import Given, Show

HOST, MOST_UPLOADED = "127.0.0.1", "50mb"
# Gradio's own page asks other hosts for a script and for fonts. With this the browser asks none.
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"
_PANE: dict[str, Any] = {
    "type": "pil",
    "format": "png",
    "interactive": False,
    "buttons": [],
    "show_label": False,
    "min_width": 280,
}


def serve(device: torch.device, port: int | None) -> tuple[gr.Blocks, str]:
    """The running page and its address."""
    with gr.Blocks(title="path_fast", analytics_enabled=False, delete_cache=(600, 600)) as page:
        with gr.Tab("Sudoku"):
            _sudoku_tab(Show(device))
        with gr.Tab("Marupeke"):
            _marupeke_tab(Opponent(device), page)
    guards = [
        Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"]),
        Middleware(BaseHTTPMiddleware, dispatch=_with_policy),
    ]
    _, address, _ = page.launch(
        server_name=HOST,
        server_port=port,
        share=False,
        ssr_mode=False,
        mcp_server=False,
        quiet=True,
        prevent_thread_lock=True,
        max_file_size=MOST_UPLOADED,
        footer_links=[],
        theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]),
        app_kwargs={"middleware": guards},
    )
    return page, address


async def _with_policy(request: Any, call_next: Any) -> Any:
    response = await call_next(request)
    response.headers["Content-Security-Policy"] = _POLICY
    return response


def _sudoku_tab(show: Show) -> None:
    stops: dict[str | None, threading.Event] = {}
    gr.Markdown("A small Thinker searches for the answer, and a frozen diffusion model paints it.")
    with gr.Row():
        text = gr.Textbox(
            label="Puzzle", info="81 cells or 9 rows, with 0 or a dot for a blank", lines=4, min_width=280
        )
        upload = gr.File(label="Or a photo, which is then solved in its place", height=150, min_width=280)
    with gr.Row():
        clues = gr.Slider(23, 45, 25, step=1, label="Clues of a generated puzzle", min_width=280)
        budget = gr.Slider(1, show.budget, show.budget, step=1, label="Budget, in supervision steps", min_width=280)
    with gr.Row():
        generate, go, halt = (
            gr.Button(name, variant="primary" if name == "Solve" else "secondary", min_width=80)
            for name in ("Generate", "Solve", "Stop")
        )
    status = gr.Textbox(label="Result", interactive=False, lines=4)
    with gr.Row():
        picture, belief = (gr.Image(**_PANE) for _ in range(2))
    gr.Markdown("First the picture, then what the Thinker believes. Clues are blue, guesses green, and clashes orange.")

    def generated(count: float) -> tuple[str, None]:
        digits = sudoku.to_text(sudoku.generate(1, int(count), random.getrandbits(32))[0]).replace("0", ".")
        return "\n".join(digits[start : start + 9] for start in range(0, 81, 9)), None

    def solved(typed: str | None, file: str | None, steps: float, request: gr.Request) -> Iterator[tuple[Any, ...]]:
        try:
            puzzle = Given.uploaded(file) if file else Given.typed(typed or "")
        except sudoku.PuzzleError as error:
            yield None, None, f"{str(error).removesuffix('.')}."
            return
        stop = stops[request.session_hash] = threading.Event()
        try:
            yield from show.solve(puzzle, int(steps), stop)
        finally:
            del stops[request.session_hash]

    def stopped(request: gr.Request) -> None:
        if stop := stops.get(request.session_hash):
            stop.set()

    generate.click(generated, clues, [text, upload])
    go.click(solved, [text, upload, budget], [picture, belief, status], show_progress="hidden")
    halt.click(stopped, queue=False)


def _marupeke_tab(opponent: Opponent, page: gr.Blocks) -> None:
    game = gr.State()
    gr.Markdown(
        "Fill every open cell with O or X, so that no three equal marks are neighbours in a row, column or diagonal. "
        "Tap a cell to change it. The reasoner starts from noise each time, so another try may do better."
    )
    with gr.Row():
        grade = gr.Radio(["easy", "medium", "hard"], value="medium", label="Puzzle", min_width=280)
        depth = gr.Slider(1, 256, 32, step=1, label="Depth, in supervision steps", min_width=280)
        breadth = gr.Slider(1, 32, 4, step=1, label="Breadth, in starts", min_width=280)
    with gr.Row():
        new, play, halt = (
            gr.Button(name, variant="primary" if name == "Let it play" else "secondary", min_width=80)
            for name in ("New puzzle", "Let it play", "Halt")
        )
    with gr.Row():
        with gr.Column(min_width=280):
            own = gr.Image(elem_id="own-board", **_PANE)
            own_status = gr.Textbox(label="You", interactive=False)
        with gr.Column(min_width=280):
            theirs = gr.Image(**_PANE)
            their_status = gr.Textbox(label="The reasoner", interactive=False)

    def shown(current: Game) -> tuple[Any, ...]:
        return current, current.own_board(), f"{current.verdict(current.marks).capitalize()}."

    def begun(asked: Any) -> tuple[Any, ...]:
        fresh = Game.new(asked, random.getrandbits(32))
        return *shown(fresh), fresh.own_board(), "It has not played yet."

    def tapped(current: Game, tap: gr.SelectData) -> tuple[Any, ...]:
        return shown(current.tapped(*tap.index))

    def played(current: Game, steps: float, starts: float) -> Iterator[tuple[Any, ...]]:
        yield from opponent.play(current, int(steps), int(starts))

    playing = play.click(played, [game, depth, breadth], [theirs, their_status], show_progress="hidden")
    halt.click(None, cancels=playing)
    gr.on([new.click, page.load], begun, grade, [game, own, own_status, theirs, their_status], cancels=playing)
    own.select(tapped, game, [game, own, own_status], show_progress="hidden")
