from dataclasses import asdict

import pytest
import torch
from commands import app
from diffusers import DDPMScheduler
from PIL import Image
from small_model import pictures, small_model
from typer.testing import CliRunner

from path_fast import Schedule
from path_fast.diagnostics.animation import Frame, frames_of, write_gif
from path_fast.models import Effort
from path_fast.models._painting import Painting
from path_fast.tasks import sudoku

(PUZZLE,), (SOLUTION,) = sudoku.generate(1, clues=40)


def solve(*arguments):
    return CliRunner().invoke(app, ["solve", sudoku.to_text(PUZZLE), "--device", "cpu", *map(str, arguments)])


def test_animating_changes_no_picture():
    pipe, puzzles, schedule = small_model(), pictures(2), Schedule((2, 0, 2))
    pipe.scheduler = DDPMScheduler.from_config(pipe.scheduler.config)
    pipe.register_to_config(schedule=asdict(schedule))
    frames = frames_of(Painting(pipe, Effort()), puzzles, torch.Generator().manual_seed(1))
    images = pipe(puzzles, generator=torch.Generator().manual_seed(1)).images
    assert [frame[2:4] for frame in frames] == [(0, 1), (0, 2), (1, 2), (2, 2), (3, 4)]
    assert torch.equal(frames[-1].picture.clamp(0, 1), images[0, 0])
    assert not torch.equal(frames[0].belief, frames[1].belief)


def test_only_a_digit_that_clashes_is_orange(tmp_path):
    wrong, cell = SOLUTION.clone(), int((PUZZLE == 0).int().argmax())
    wrong[cell] = wrong[cell] % 9 + 1
    beliefs = sudoku.render(torch.stack([wrong, SOLUTION]))[:, 0]
    write_gif([Frame(belief, belief, n, n) for n, belief in enumerate(beliefs)], PUZZLE, tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        for number, clashes in enumerate((True, False)):
            gif.seek(number)
            assert any(red > blue + 100 for _, (red, _, blue) in gif.convert("RGB").getcolors()) == clashes


def test_the_command_writes_a_frame_for_each_step(tmp_path):
    result = solve("--n-sup", 1, "--steps", 1, "--guidance", 1, "--animate", tmp_path / "new" / "out.gif")
    assert "puzzle 1" in result.stdout
    with Image.open(tmp_path / "new" / "out.gif") as gif:
        assert gif.n_frames == 2


def test_a_search_is_animated_with_its_guesses_in_green(tmp_path):
    hard = "800000000003600000070090200050007000000045700000100030001000068008500010090000400"  # Arto Inkala's
    assert CliRunner().invoke(app, ["solve", hard, "--n-sup=14", "--animate", str(tmp_path / "a.gif")]).exit_code == 0
    with Image.open(tmp_path / "a.gif") as gif:
        for number, has_guessed in ((0, False), (gif.n_frames - 1, True)):
            gif.seek(number)
            assert (
                any(green > max(red, blue) + 80 for _, (red, green, blue) in gif.convert("RGB").getcolors())
                == has_guessed
            )


@pytest.mark.parametrize(("arguments", "message"), [(["a.png"], ".gif"), (["a.gif", "--breadth", 2], "one start")])
def test_what_cannot_be_animated_is_refused(arguments, message):
    result = solve("--animate", *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True)
