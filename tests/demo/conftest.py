import shutil
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import torch
from playwright.sync_api import expect, sync_playwright

from path_fast.demo import Server, sudoku

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def serving():
    @contextmanager
    def serve(port=0):
        server = Server(torch.device("cpu"), port)
        (thread := threading.Thread(target=server.serve_page)).start()
        try:
            yield server.address
        finally:
            server.should_exit = True
            thread.join()

    return serve


@pytest.fixture(scope="module")
def address(serving):
    with serving() as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser, address):
    """Opens a tab. No page may throw, or ask another host."""
    asked, errors = set(), []
    context = browser.new_context(has_touch=True, permissions=["clipboard-read", "clipboard-write"])
    context.on("request", lambda request: asked.add(urlsplit(request.url).hostname))
    context.on("weberror", lambda error: errors.append(error.error))

    def opened(size=(1366, 650), at=address):
        (page := context.new_page()).set_viewport_size({"width": size[0], "height": size[1]})
        page.goto(at)
        expect(page.get_by_role("button", name="Solve")).to_be_visible()
        return page

    yield opened
    context.close()
    assert (asked - {None}, errors) == ({"127.0.0.1"}, [])


@pytest.fixture
def painting(monkeypatch):
    """A solve stays in its last painting until this event is set."""
    released, shown = threading.Event(), sudoku.Show._shown
    monkeypatch.setattr(sudoku.Show, "_shown", lambda *given: released.wait(60) and shown(*given))
    yield released
    released.set()
