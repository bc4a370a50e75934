import json
import re

import pytest
import torch
from PIL import Image

from path_fast.reference.scene_encoder import SceneEncoder, centroid_mask
from path_fast.tasks import Data, DataError, Dice
from path_fast.tasks.clevr import Clevr, _latents, _puzzles, _synthetic, read_scenes

CPU = torch.device("cpu")


def thing(x, y, **changes):
    looks = {"size": "large", "color": "blue", "material": "metal", "shape": "cylinder", "rotation": 90}
    return looks | {"pixel_coords": [48 * x, 32 * y, 9], "3d_coords": [x, y, 0.7]} | changes


def scene(**changes):
    relationships = {"left": [[], [0], [0, 1]], "front": [[1, 2], [], [1]]}
    objects = [thing(1, 1), thing(2, 9, size="small", color="red", material="rubber", shape="cube"), thing(5, 4)]
    return {"image_filename": "0.png", "objects": objects, "relationships": relationships} | changes


def read(tmp_path, stored):
    (tmp_path / "scenes.json").write_text(json.dumps(stored))
    return read_scenes(tmp_path / "scenes.json")[0]


def test_an_objects_vector_is_laid_out_as_the_authors_have_it(tmp_path):
    (puzzle,) = Clevr().puzzles(read(tmp_path, {"scenes": [scene()]}))
    assert puzzle.shape == (10, 55 + 3)
    assert puzzle[0, :15].tolist() == pytest.approx([1, 0, 1, 1, 0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 0], abs=1e-6)
    assert puzzle[1, 2:15].tolist() == [0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0]
    assert puzzle[1, 55:].tolist() == pytest.approx([1, 0.2, 0.9])
    assert not puzzle[3:].any()
    left, right, front, behind = puzzle[:, 15:55].view(10, 4, 10).unbind(1)
    assert (left + right.T).nonzero().tolist() == [[1, 0], [2, 1]]
    assert (front + behind.T).nonzero().tolist() == [[0, 2], [2, 1]]


def test_the_stated_relations_imply_all_and_none_is_spare():
    def closure(edges):
        for _ in range(4):
            edges = edges | (edges.float() @ edges.float() > 0)
        return edges

    scenes = _synthetic.scenes(200, seed=0)
    rows = Clevr().puzzles(scenes)[:, :, 15:55].view(-1, 10, 2, 2, 10).permute(3, 0, 2, 1, 4).bool()
    edges = rows[0] | rows[1].mT
    assert torch.equal(closure(edges), scenes.relations)
    assert not (edges & (edges.float() @ scenes.relations.float() > 0)).any()
    assert rows.sum() == edges.sum()
    assert 0.45 < rows[0].sum() / edges.sum() < 0.55


def test_the_encoder_gives_266_tokens_and_cannot_tell_whose_centre_is_which(tmp_path):
    puzzles, encoder = Clevr().puzzles(read(tmp_path, scene())), SceneEncoder(10, _puzzles.FEATURES, 4, 16, 16, 8, True)
    for weight in encoder.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    swapped, moved, given = puzzles.clone(), puzzles.clone(), (torch.randn(1, 4, 32, 32), torch.tensor([3]))
    swapped[0, :2, 56:], moved[0, 0, 56] = puzzles[0, [1, 0], 56:], 0.8
    c = encoder(puzzles, *given)
    assert c.shape == (1, 266, 16)
    assert torch.equal(c, encoder(swapped, *given))
    assert torch.equal(c[:, :10], encoder(moved, *given)[:, :10])
    assert not torch.equal(c, encoder(moved, *given))
    mask = centroid_mask(torch.tensor([[[1, 8.5 / 32, 20.5 / 32], [0, 0, 0]]]), 32)[0, 0]
    assert [mask[20, 8], mask[20, 12], mask[0, 0]] == pytest.approx([1, 0.5813, 0], abs=1e-4)  # exp(−4² / (2 × 3.84²))


def test_a_rendered_scene_is_read(shared):
    scenes, names = read_scenes(shared / "data" / "clevr" / "CLEVR_new_000000.json", (320, 240))
    assert (names, scenes.present.sum()) == (["CLEVR_new_000000.png"], 7)
    further_right = scenes.centres[0, :7, None, 0] > scenes.centres[0, :7, 0]
    assert torch.equal(scenes.relations[0, 0, :7, :7], further_right)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"scenes": []}, "expected a scene"),
        ([scene(), scene(objects=[thing(1, 1, color="pink")])], "scene 2: objects.0.color"),
        (scene(objects=[thing(1, 1)] * 11), "at most 10"),
        (scene(relationships={"left": [[], [7], []], "front": [[], [], []]}), "relationships.left is not an order"),
        (scene(relationships={"left": [[], [], []], "front": [[1], [0], []]}), "relationships.front is not an order"),
    ],
)
def test_a_bad_scene_is_refused_by_field(tmp_path, stored, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read(tmp_path, stored)


def test_a_folders_pictures_are_encoded_once_and_again_when_they_change(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH_FAST_CACHE", str(tmp_path / "cache"))
    task, root = Clevr(vae="random", pixels=16, halvings=1), tmp_path / "CLEVR_v1.0"
    for folder in ("scenes", "images/train"):
        (root / folder).mkdir(parents=True)
    (root / "scenes" / "CLEVR_train_scenes.json").write_text(json.dumps({"scenes": [scene()]}))

    def draw(colour=None):
        if colour:
            Image.new("RGBA", (96, 64), colour).save(root / "images" / "train" / "0.png")
        return task.examples(Data(tmp_path), CPU)(Dice(1, CPU))

    with pytest.raises(DataError, match=r"0\.png: No such file"):
        draw()
    red, blue = draw("red"), draw("blue")
    assert red.puzzles[0, 0, 56:].tolist() == [0.5, 0.5]
    assert red.solutions.shape == (1, 4, 8, 8)
    assert not torch.equal(red.solutions, blue.solutions)
    monkeypatch.delattr(_latents, "encode")
    assert torch.equal(draw().solutions, blue.solutions)
    with pytest.raises(DataError, match="--data"):
        task.examples(Data(), CPU)
