"""The page in Chromium, at a phone's width."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch
from playwright.sync_api import expect, sync_playwright

from path_fast.tasks import sudoku

CHROMIUM, WIDTH = shutil.which("chromium") or shutil.which("chromium-browser"), 390
HARD = "800000000003600000070090200050007000000045700000100030001000068008500010090000400"
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def address():
    looked_up, look_up = set(), socket.getaddrinfo

    def only_this_machine(host, *rest, **named):
        looked_up.add(host)
        return look_up("127.0.0.1", *rest, **named)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", only_this_machine)
        from path_fast.demo import serve

        served, address = serve(torch.device("cpu"), None)
        yield address
        served.close()
    assert looked_up <= {"127.0.0.1", "localhost"}


@pytest.fixture(scope="module")
def page(address):
    asked = set()

    def only_this_machine(route):
        asked.add(host := urlsplit(route.request.url).hostname)
        route.continue_() if host == "127.0.0.1" else route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": WIDTH, "height": 800})
        page.route("**/*", only_this_machine)
        page.goto(address)
        yield page
        browser.close()
    assert asked == {"127.0.0.1"}


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def solve(page, text):
    page.get_by_role("tab", name="Sudoku").click()
    page.get_by_role("textbox", name=re.compile("^Puzzle")).fill(text)
    press(page, "Solve")
    return expect(page.get_by_label("Result"))


def fits_the_phone(page):
    return page.evaluate("document.documentElement.scrollWidth") <= WIDTH


def test_it_listens_on_loopback_and_to_no_other_name(address):
    assert urlsplit(address).hostname == "127.0.0.1"
    with pytest.raises(urllib.error.HTTPError, match="400"):
        urllib.request.urlopen(urllib.request.Request(address, headers={"Host": "elsewhere.invalid"}))


def test_a_generated_puzzle_is_solved_beside_pytorchs_time(page):
    solve(page, "").to_have_value(re.compile("^Type or paste"))
    press(page, "Generate")
    expect(page.get_by_role("textbox", name=re.compile("^Puzzle"))).to_have_value(re.compile(r"([\d.]{9}\n){8}"))
    solve(page, sudoku.to_text(sudoku.generate(1)[0])).to_have_value(re.compile(r"^Solved.*GFLOP.*Plain PyTorch", re.S))
    expect(page.locator("img:visible")).to_have_count(2)
    assert fits_the_phone(page)


def test_each_verdict_comes_with_its_reason(page):
    solve(page, "55" + "0" * 79).to_have_value(re.compile("^Not solved, clues clash: 5 repeats in row 1"))
    solve(page, "0" * 81).to_have_value(re.compile(r"^Solved, several solutions.*Plain PyTorch took", re.S))


def test_the_picture_that_is_judged_is_the_searchs_own():
    from path_fast.demo.sudoku import Given, Show

    solver = Show(torch.device("cpu"))
    solver._costs = lambda *_: []
    for puzzle in sudoku.generate(8, clues=25)[0]:
        *_, last = solver.solve(Given.typed(sudoku.to_text(puzzle)), solver.budget, threading.Event())
        shown = torch.tensor(np.asarray(last.picture.resize((144, 144))))[None, None]
        assert last.status.startswith("Solved after")
        assert sudoku.is_solved(puzzle[None], sudoku.load_judge().read(shown))


@pytest.mark.slow
def test_the_command_serves_where_a_proxy_is_set():
    with socket.socket() as deaf:  # bound and not listening, so it refuses
        deaf.bind(("127.0.0.1", 0))
        proxies = dict.fromkeys(("http_proxy", "HTTP_PROXY"), f"http://127.0.0.1:{deaf.getsockname()[1]}")
        environment = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"} | proxies
        command = [sys.executable, "-m", "path_fast", "demo", "--device=cpu"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as served:
            line = served.stdout.readline()
            served.kill()
    assert line.startswith("open http://127.0.0.1")


def test_bad_input_gets_a_sentence_and_stays_text(page):
    solve(page, "1 2 3 4 <b>5</b> 6 7 8 9").to_have_value(re.compile("'<b>5</b>' is not a cell"))
    page.locator("input[type=file]").set_input_files({"name": "a.jpg", "mimeType": "image/jpeg", "buffer": b"text"})
    expect(page.get_by_label("a.jpg", exact=True)).to_be_visible()
    solve(page, "").to_have_value(re.compile("^The picture is not a picture"))
    press(page, "Generate")
    expect(page.get_by_label("a.jpg", exact=True)).to_have_count(0)


def test_a_solve_can_be_stopped(page, monkeypatch):
    monkeypatch.setattr("path_fast.demo.sudoku.GLIMPSE_SECONDS", 0)
    monkeypatch.setattr("path_fast.demo.sudoku.Show._belief", lambda *_: time.sleep(1))
    result = solve(page, HARD)
    result.to_have_value(re.compile("^Thinking"))
    press(page, "Stop")
    result.to_have_value(re.compile("^Stopped"))


def test_one_can_play_marupeke_against_the_reasoner(page):
    page.get_by_role("tab", name="Marupeke").click()
    expect(own := page.get_by_label("You", exact=True)).to_have_value(re.compile("cells are open"))
    before, board = own.input_value(), page.locator("#own-board img")
    side = board.bounding_box()["width"]
    for column in range(8):
        board.click(position={"x": side * (column + 0.5) / 8, "y": side * 0.45})
    expect(own).not_to_have_value(before)
    press(page, "Let it play")
    expect(page.get_by_label("The reasoner", exact=True)).to_have_value(re.compile("^After 32 steps from 4 starts"))
    assert fits_the_phone(page)
