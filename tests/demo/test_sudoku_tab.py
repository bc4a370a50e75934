"""By what Chromium shows."""

import base64
import io
import re
import subprocess
import sys
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont
from playwright.sync_api import expect

from path_fast.tasks import sudoku

PUZZLES, SOLUTIONS = ([sudoku.to_text(grid[None]) for grid in grids] for grids in sudoku.generate(2, clues=34))
SOLVED = re.compile("^Solved after")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def solve(page, text=None):
    if text is not None:
        page.get_by_label("Puzzle as text").fill(text)
    press(page, "Solve")
    return expect(page.get_by_label("Result"))


def clues(page):
    return "".join(page.locator("#clues input").evaluate_all("cells => cells.map(cell => cell.value || '0')"))


def solution(page):
    return "".join(page.get_by_label("Solution", exact=True).inner_text().split())


def upload(page, puzzle):
    pen = ImageDraw.Draw(picture := Image.new("RGB", (500, 500), "white"))
    for line in range(10):
        at, width = 25 + 50 * line, 1 if line % 3 else 3
        pen.line((at, 25, at, 475), "black", width)
        pen.line((25, at, 475, at), "black", width)
    for cell, digit in enumerate(puzzle):
        pen.text((50 + cell % 9 * 50, 50 + cell // 9 * 50), digit.strip("0"), "black", ImageFont.load_default(34), "mm")
    picture.save(file := io.BytesIO(), "PNG")
    page.locator("#file").set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": file.getvalue()})
    expect(page.locator("#note")).to_contain_text("read from the picture")


def pixels(page, name):
    return np.array(
        Image.open(io.BytesIO(base64.b64decode(page.get_by_alt_text(name).get_attribute("src").split(",")[1])))
    )


def test_it_listens_on_loopback_and_to_no_other_name_or_site(address):
    assert urlsplit(address).hostname == "127.0.0.1"
    for header, status in (({"Host": "elsewhere.invalid"}, "400"), ({"Origin": "http://elsewhere.invalid"}, "403")):
        with pytest.raises(urllib.error.HTTPError, match=status):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                urllib.request.Request(address, None, header)
            )


@pytest.mark.slow
def test_the_command_serves_and_names_a_port_that_is_taken():
    command = [sys.executable, "-m", "path_fast", "demo", "--device=cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as served:
        address = served.stdout.readline().removeprefix("open ").strip()
        page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).read()
        second = subprocess.run([*command, f"--port={urlsplit(address).port}"], capture_output=True, text=True)
        served.terminate()
    assert b"Marupeke" in page
    assert (second.returncode, "is in use" in second.stderr) == (2, True)


@pytest.mark.parametrize("size", [(1366, 650), (390, 664)])
def test_the_solution_is_in_view_and_can_be_copied(visit, size):
    solve(page := visit(size), PUZZLES[0]).to_have_text(SOLVED)
    for name in ("Result", "Solution"):
        expect(page.get_by_label(name, exact=True)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]
    assert solution(page) == SOLUTIONS[0]
    press(page, "Copy")
    assert page.evaluate("navigator.clipboard.readText()").split() == re.findall(".{9}", SOLUTIONS[0])
    for grid in ("#solution", "#digits", "#text", "#clues input >> nth=0"):
        expect(page.locator(grid)).to_have_css("font-family", re.compile("monospace"))
    expect(page.locator("#costs")).to_contain_text("plain PyTorch")
    press(page, "Generate")
    expect(page.locator("#clues")).to_be_in_viewport(ratio=0.99)


def test_the_pictures_agree_with_the_solution_and_the_legend(visit):
    solve(page := visit(), PUZZLES[0]).to_have_text(SOLVED)
    painted = torch.tensor(np.array(Image.fromarray(pixels(page, "The painted answer")).resize((144, 144))))
    assert sudoku.to_text(sudoku.load_judge().read(painted[None, None])) == SOLUTIONS[0]
    cells = pixels(page, "What the Thinker believes").reshape(9, 48, 9, 48, 3).sum((1, 3)).reshape(81, 3)
    chips = page.locator("[data-tint]").evaluate_all("chips => chips.map(chip => [chip.innerText, chip.style.color])")
    legend = np.array([[*map(int, re.findall(r"\d+", colour))] for _, colour in chips])
    nearest = (cells @ (legend / np.linalg.norm(legend, axis=1, keepdims=True)).T).argmax(1)
    assert [chips[each][0] == "a clue" for each in nearest] == [digit != "0" for digit in PUZZLES[0]]


CHANGES = {
    "generate": lambda page: press(page, "Generate"),
    "clear": lambda page: press(page, "Clear"),
    "text": lambda page: page.get_by_label("Puzzle as text").fill(PUZZLES[1]),
    "cell": lambda page: page.locator("#clues input").nth(PUZZLES[0].index("0")).press("7"),
    "upload": lambda page: upload(page, PUZZLES[1]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_clears_the_answer_and_cancels_its_run(visit, painting, change):
    page, other = visit(), visit()
    for is_running in (True, False):
        solve(page, PUZZLES[0]).to_have_text(re.compile("^Thinking: ") if is_running else SOLVED)
        CHANGES[change](page)
        painting.set()
        solve(other, PUZZLES[1]).to_have_text(SOLVED)  # so the first run is over
        for gone in ("#result", "#solution", "#digits", "#painted", "#belief", "#costs"):
            expect(page.locator(gone)).to_be_hidden(timeout=1)


def test_stop_works_while_it_paints_and_no_press_is_dropped(visit, painting):
    solve(page := visit(), PUZZLES[0]).to_have_text(re.compile("^Thinking: "))
    press(page, "Stop")
    expect(page.get_by_label("Result")).to_have_text("Stopped.")
    result = solve(page, PUZZLES[1])
    painting.set()
    result.to_have_text(SOLVED)
    assert solution(page) == SOLUTIONS[1]
    page.evaluate("generate.click(), solve.click()")  # before the new puzzle has come
    result.to_have_text(SOLVED)
    assert re.fullmatch(clues(page).replace("0", "."), solution(page))
    assert clues(page).count("0") < 60


def test_a_second_tab_says_that_it_waits(visit, painting):
    solve(visit(), PUZZLES[0]).to_have_text(re.compile("^Thinking: "))
    (result := solve(visit(), PUZZLES[1])).to_have_text(re.compile("^Waiting"))
    painting.set()
    result.to_have_text(SOLVED)


def test_a_photos_clues_can_be_corrected_and_typed_digits_take_its_place(visit):
    cell = next(cell for cell in range(9) if PUZZLES[0][cell] == "0")
    upload(page := visit(), misprint := PUZZLES[0][:cell] + max(PUZZLES[0][:9]) + PUZZLES[0][cell + 1 :])
    assert clues(page) == misprint
    expect(page.locator("#clues input").nth(cell)).to_have_class(re.compile("clash"))
    solve(page).to_have_text(re.compile("^Not solved"))
    page.locator("#clues input").nth(cell).press("0")
    solve(page).to_have_text(SOLVED)
    assert solution(page) == SOLUTIONS[0]

    upload(page, PUZZLES[0])
    before = pixels(page, "Your photo")
    solve(page).to_have_text(SOLVED)
    assert (pixels(page, "Your photo") != before).any()
    solve(page, PUZZLES[1]).to_have_text(SOLVED)
    assert solution(page) == SOLUTIONS[1]
    expect(page.get_by_alt_text("Your photo")).to_be_hidden()


def test_bad_input_gets_a_sentence_and_stays_text(visit):
    solve(page := visit()).to_have_text(re.compile("^Type or paste"))
    solve(page, "1 2 3 4 <b>5</b> 6 7 8 9").to_contain_text("'<b>5</b>' is not a cell")
    solve(page, "\n".join(PUZZLES)).to_contain_text("one at a time")
    solve(page, "55" + "0" * 79).to_have_text(re.compile(r"^Not solved\. 5 repeats in row 1"))
    solve(page, "0" * 81).to_have_text(re.compile("^Solved.*so does at least one other"))
    page.locator("#file").set_input_files({"name": "a.jpg", "mimeType": "image/jpeg", "buffer": b"text"})
    expect(page.locator("#note")).to_have_text(re.compile("^That file is not a picture"))


def test_the_page_outlives_half_an_hour_a_reload_and_its_server(visit, serving):
    with serving() as address:
        upload(page := visit(at=address), PUZZLES[0])
        solve(page).to_have_text(SOLVED)
        page.clock.install()
        page.reload()
        page.clock.fast_forward("31:00")
        expect(page.get_by_label("Result")).to_have_text(SOLVED)
        assert (clues(page), solution(page)) == (PUZZLES[0], SOLUTIONS[0])
        upload(page, PUZZLES[1])
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    solve(page).to_contain_text("does not answer")
    with serving(urlsplit(address).port):
        expect(page.get_by_role("alert")).to_contain_text("was restarted")
        solve(page).to_have_text(SOLVED)
        assert solution(page) == SOLUTIONS[1]
        assert page.get_by_alt_text("Your photo").evaluate("photo => photo.decode().then(() => photo.naturalWidth)") > 0
