import json
import threading
from pathlib import Path

import pytest
import torch
from commands import app
from hub import Hub
from huggingface_hub import constants
from typer.testing import CliRunner

import path_fast
from path_fast._shipped import ASSETS
from path_fast.sampling import Steering

MAZE = Path(__file__).parents[2] / "examples" / "maze.png"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        settings |= {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_DISABLE_XET": True}
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_TOKEN", "made-up")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield server
        server.shutdown()


def run(*words):
    return CliRunner().invoke(app, [*map(str, words)])


def files_in(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_pushed_model_comes_back_whole_by_every_way_in(hub):
    pipe = path_fast.PaThPipeline.from_pretrained("maze-mini")
    first = pipe.push_to_hub("team/maze").oid
    pipe.register_to_config(guidance_scale=1.5)
    pipe.push_to_hub("team/maze")

    back = path_fast.PaThPipeline.from_pretrained("team/maze")
    torch.testing.assert_close(back.steering.state_dict(), pipe.steering.state_dict(), rtol=0, atol=0)
    assert back.config.guidance_scale == path_fast.load_checkpoint("team/maze").config.guidance_scale == 1.5
    assert path_fast.load_checkpoint("team/maze", revision=first).config.guidance_scale != 1.5
    assert Steering.from_pretrained("team/maze", subfolder="steering").config.grid == pipe.steering.config.grid
    ours, theirs = path_fast.load("maze-mini")(MAZE), path_fast.load("team/maze", revision=first)(MAZE)
    assert ours.picture.tobytes() == theirs.picture.tobytes()
    assert run("paint", f"team/maze@{first}", MAZE, "--out", "answers").exit_code == 0
    assert json.loads(run("eval", "team/maze", "--limit", 2, "--json").stdout)["effort"]["guidance"] == 1.5
    assert hub.files("team/maze")["README.md"].startswith(b"# maze-mini")


def test_a_card_that_was_edited_on_the_hub_stays_and_old_shards_are_not_read(hub, tmp_path):
    pipe = path_fast.load_checkpoint("sudoku-mini")
    pipe.save_pretrained(tmp_path / "old", max_shard_size=100_000)
    assert any("index.json" in name for name in files_in(tmp_path / "old/painter"))
    hub.commit("team/mini", files_in(tmp_path / "old") | {"README.md": b"my own words"})
    pipe.painter.conv_in.bias.data += 1
    pipe.push_to_hub("team/mini")
    assert hub.files("team/mini")["README.md"] == b"my own words"
    assert torch.equal(path_fast.load_checkpoint("team/mini").painter.conv_in.bias, pipe.painter.conv_in.bias)


def test_no_code_or_pickle_is_fetched_and_a_named_class_is_not_imported(hub):
    files = files_in(ASSETS / "sudoku-mini") | {"pipeline.py": b"raise SystemExit", "painter/model.bin": b"pickle"}
    hub.commit("team/mini", files, tag="v1")
    index = json.loads(files["model_index.json"]) | {"painter": ["pipeline", "Mine"]}
    hub.commit("team/mini", files | {"model_index.json": json.dumps(index).encode()})
    path_fast.load("team/mini@v1")
    with pytest.raises(ValueError, match="its painter is Mine"):
        path_fast.load("team/mini")
    assert not [path for path in hub.asked if path.endswith((".py", ".bin"))]


def test_a_checkpoint_inside_a_repository_comes_with_its_settings(hub, tmp_path):
    trm = path_fast.TRM(11, 81, hidden_size=32, num_heads=2, h_cycles=2, l_cycles=5, prefix_len=1, num_puzzle_ids=1)
    path_fast.export_checkpoint(trm, tmp_path / "up/sudoku/step_7", "trm")
    hub.commit("team/trm", files_in(tmp_path / "up") | {"sudoku/step_6": b"another"})
    assert path_fast.load_checkpoint("team/trm/sudoku/step_7").thinker.l_cycles == 5
    assert not [path for path in hub.asked if path.endswith("step_6")]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("team/none", "no such folder or file"),
        ("team/empty@v9", "Revision Not Found"),
        ("team/empty", "no saved model"),
    ],
)
def test_what_the_hub_lacks_is_named(hub, name, cause):
    hub.commit("team/empty", {"notes.txt": b"nothing"})
    result = run("eval", name)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert name.partition("@")[0] in result.stderr


@pytest.mark.parametrize("name", ["runs/mistyped", "elsewhere/model.safetensors", "../runs/a", "/runs/a"])
def test_a_path_is_not_sent_to_the_hub(hub, name):
    Path("runs").mkdir()
    with pytest.raises(FileNotFoundError):
        path_fast.load_checkpoint(name)
    with pytest.raises(ValueError, match="a revision is for a name on the hub"):
        path_fast.load_checkpoint(name, revision="v1")
    assert not hub.asked
