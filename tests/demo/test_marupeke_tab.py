"""By what Chromium shows."""

import re

import pytest
import torch
from playwright.sync_api import expect

from path_fast.tasks.symbols.marupeke._rules import triples

MARKS = ["black", "empty", "O", "X"]


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def opened(visit, *size):
    (page := visit(*size)).get_by_role("tab", name="Marupeke").click()
    expect(page.get_by_label("You", exact=True)).to_contain_text("to fill")
    return page, page.locator("#own-board > *")


def marks(cells):
    return cells.evaluate_all("cells => cells.map(cell => cell.dataset.mark)")


def test_taps_keys_undo_and_a_reload(visit):
    page, cells = opened(visit)
    puzzle = marks(cells)
    first = next(cell for cell in range(63) if puzzle[cell : cell + 2] == ["empty"] * 2)
    cells.nth(first).dblclick()
    cells.nth(first + 1).tap()
    cells.nth(next(cell for cell in range(64) if puzzle[cell] != "empty")).click()
    assert marks(cells) == [*puzzle[:first], "X", "O", *puzzle[first + 2 :]]
    cells.nth(first).focus()
    for key, pair in {"o": "O O", "ArrowRight": "O O", "x": "O X", "Delete": "O empty", "u": "O X"}.items():
        page.keyboard.press(key)
        assert marks(cells)[first : first + 2] == pair.split()
    page.reload()
    expect(cells.nth(first + 1)).to_have_text("X")
    for _ in range(5):
        press(page, "Undo")
    assert marks(cells) == puzzle


def test_clashing_cells_are_marked_as_the_tasks_rule_has_them(visit):
    page, cells = opened(visit)
    cells.evaluate_all("cells => cells.forEach(cell => cell.click())")
    board = torch.tensor([*map(MARKS.index, marks(cells))])
    lines = int(triples(board.view(1, 8, 8)))
    expect(page.get_by_label("You", exact=True)).to_contain_text(f"in {lines} lines")
    in_a_line = triples(torch.where(torch.eye(64).bool(), 0, board).view(64, 8, 8)) < lines
    assert cells.evaluate_all("cells => cells.map(cell => cell.matches('.clash'))") == in_a_line.tolist()


@pytest.mark.parametrize("size", [(1366, 650), (390, 664)])
def test_the_starts_and_their_vote_are_shown(visit, size):
    page, _ = opened(visit, size)
    page.locator("#depth").fill("2")  # too few steps for all to agree
    page.locator("#breadth").fill("9")
    press(page, "Let it play")
    expect(status := page.get_by_label("The reasoner", exact=True)).to_contain_text("After 2 steps")
    for shown in (status, page.locator("#their-board")):
        expect(shown).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]
    starts = [marks(board.locator("> *")) for board in page.locator("#starts .board").all()]
    votes = [*map(starts.count, starts)]
    expect(page.locator("#starts figcaption")).to_have_text([re.compile(f": {each} vote") for each in votes])
    assert starts.count(marks(page.locator("#their-board > *"))) == max(votes)
    expect(status).to_contain_text(f"{max(votes)} of 9 votes")


def test_a_new_puzzle_clears_the_reasoners_game_and_ends_it(visit):
    page, cells = opened(visit)
    page.locator("#depth").fill("256")
    press(page, "Let it play")
    expect(status := page.get_by_label("The reasoner", exact=True)).to_contain_text("of 256")
    press(page, "New puzzle")
    expect(page.get_by_label("You", exact=True)).to_contain_text("to fill")
    (other := visit()).get_by_label("Puzzle as text").fill("55" + "0" * 79)
    press(other, "Solve")
    expect(other.get_by_label("Result")).to_contain_text("Not solved")  # so the first run is over
    assert (status.inner_text(), marks(page.locator("#their-board > *"))) == ("It has not played yet.", marks(cells))
    expect(page.locator("#starts > *")).to_have_count(0)
