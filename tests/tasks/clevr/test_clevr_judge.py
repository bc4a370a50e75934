import pytest
import torch

from path_fast.tasks import Data, DataError
from path_fast.tasks.clevr import Clevr, _detector, _pretrained, _scoring, _synthetic, _untrained
from path_fast.tasks.clevr._scenes import RADII
from path_fast.tasks.clevr._scoring import Calibration, Detections

CAMERA = torch.tensor([[0.1, -0.02, 0.2], [0, 0.07, 0.15], [0, -0.03, 1.2]])  # from the ground, with perspective


def seen(ground):
    projected = torch.nn.functional.pad(ground, (0, 1), value=1) @ CAMERA.T
    return projected[..., :2] / projected[..., 2:]


SCENES = _synthetic.scenes(150, seed=0)
SCENES = SCENES._replace(centres=seen(SCENES.ground))
CALIBRATION = Calibration.fit(SCENES)


def truth(scene):
    kinds, ground = scene.kinds[scene.present], scene.ground[scene.present]
    reach = torch.tensor(RADII)[kinds[:, 0], None] * torch.tensor([1, 0])
    half = (seen(ground + reach) - seen(ground - reach))[:, :1] / 2
    return Detections(torch.cat([seen(ground) - half, seen(ground) + half], dim=1), kinds[:, 1:].clone())


def three(*kinds):
    """In a diagonal row, so each pair has a relation on both axes."""
    ground, before = torch.tensor([[1.0, 6], [3, 4], [5, 2]]), torch.ones(3, 3).tril(-1).bool()
    present = torch.ones(3, dtype=torch.bool)
    return type(SCENES)(present, torch.tensor(kinds), torch.zeros(3), seen(ground), ground, before.expand(2, 3, 3))


def scores(scene, found):
    return {name: each.item() for name, each in _scoring.scores([_scoring.count(scene, found, CALIBRATION)]).items()}


def test_calibration_undoes_the_camera():
    ground = SCENES.ground[SCENES.present]
    torch.testing.assert_close(CALIBRATION.on_ground(*seen(ground).T), ground, atol=1e-3, rtol=0)
    torch.testing.assert_close(CALIBRATION.directions, torch.tensor([[-1.0, 0], [0, 1]]), atol=0.03, rtol=0)
    with pytest.raises(DataError, match="too few to calibrate"):
        Calibration.fit(type(SCENES)(*(field[None] for field in three([0] * 4, [0] * 4, [0] * 4))))


def test_true_detections_get_full_marks_in_any_order():
    for scene in map(SCENES.select, range(40)):
        order = torch.randperm(int(scene.present.sum()))
        got = scores(scene, Detections(*(field[order] for field in truth(scene))))
        assert [got[name] for name in ("puzzle_accuracy", *_scoring.SHARES)] == [1] * 10
        assert got["relations_checked"] == scene.relations.sum()


def test_one_error_fails_a_scene_and_is_counted_where_it_belongs():
    scene = three([0, 0, 0, 0], [0, 1, 1, 1], [1, 2, 0, 2])
    boxes, looks = truth(scene)
    errors = {
        "spatial_accuracy": (4 / 6, Detections(boxes[[1, 0, 2]], looks)),
        "recall": (2 / 3, Detections(boxes[:2], looks[:2])),
        "precision": (3 / 4, Detections(boxes[[0, 1, 2, 2]], torch.cat([looks, torch.tensor([[7, 1, 0]])]))),
    }
    for name, (share, found) in errors.items():
        got = scores(scene, found)
        assert {key: got[key] for key in errors} == dict.fromkeys(errors, 1) | {name: pytest.approx(share)}
        assert not got["puzzle_accuracy"]


def test_two_wrong_attributes_still_match_and_three_do_not():
    scene = three([0, 0, 0, 0], [0, 1, 1, 1], [1, 2, 0, 2])
    found = truth(scene)
    found.looks[2] = torch.tensor([5, 1, 2])
    got = scores(scene, found)
    assert [got[name] for name in ("matched", "bound", "color_right", "material_right", "shape_right")] == [
        3,
        2,
        2,
        2,
        3,
    ]
    found.looks[2, 2] = 0
    got = scores(scene, found)
    assert (got["matched"], got["relations_checked"], got["spatial_accuracy"]) == (2, 2, 1)


def test_twins_may_trade_places_and_an_empty_picture_has_no_spatial_accuracy():
    scene = three([0, 3, 0, 0], [1, 1, 1, 1], [0, 3, 0, 0])
    boxes, looks = truth(scene)
    assert scores(scene, Detections(boxes[[2, 1, 0]], looks))["relations_kept"] == 6
    got = scores(scene, Detections(boxes[:0], looks[:0]))
    assert (got["recall"], got["puzzle_accuracy"]) == (0, False)
    assert torch.tensor(got["spatial_accuracy"]).isnan()


def test_a_box_is_dropped_for_overlap_or_for_its_centre():
    best, shifted, inside, beside = [0, 0, 0.4, 0.4], [0.05, 0, 0.45, 0.4], [0.15, 0.15, 0.26, 0.26], [0.1, 0, 0.5, 0.4]
    kept = _detector.distinct(torch.tensor([beside, shifted, best, inside]), torch.tensor([0.3, 0.8, 0.9, 0.7]))
    assert torch.equal(kept, torch.tensor([best, beside]))


def test_models_from_folders_judge_as_they_did_before_they_were_saved(tmp_path):
    parts = {"vae": [_untrained.vae(4, 1)], "finder": _untrained.finder(), "reader": _untrained.reader()}
    for name, saved in parts.items():
        for part in saved:
            part.save_pretrained(tmp_path / name)
    small, latents = {"pixels": 32, "halvings": 1, "calibration_size": 8}, torch.randn(1, 4, 16, 16)
    random, stored = (
        Clevr(**small, **{name: where(name) for name in parts}).exam(Data(synthetic=True), "test")
        for where in (lambda _: "random", lambda name: str(tmp_path / name))
    )
    assert ("random models" in random.name, "random" in stored.name) == (True, False)
    got = random.mark(torch.arange(1), latents)
    assert got["detected"] > 0
    torch.testing.assert_close(stored.mark(torch.arange(1), latents), got, equal_nan=True)

    with pytest.raises(DataError, match=r"task\.finder: .* a siglip model"):
        _pretrained.load_finder(str(tmp_path / "reader"))
    with pytest.raises(DataError, match=r"needs task\.latent_channels=4 and task\.halvings=1"):
        _pretrained.load_vae(str(tmp_path / "vae"), 4, 3)
    with pytest.raises(DataError, match="there is no folder"):
        _pretrained.load_reader(str(tmp_path / "nowhere"))
