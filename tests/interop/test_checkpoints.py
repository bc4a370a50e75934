import contextlib
import dataclasses
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import DDPMScheduler
from hosts import HOSTS
from safetensors.torch import load_file, save_file
from small_model import pictures, small_model
from support import DEVICE, FUSED, ON_GPU

import path_fast
from path_fast import CheckpointError, export_checkpoint, load_checkpoint
from path_fast.engine.self_check import relative_error
from path_fast.interop.stored import read_contents
from path_fast.kernels.tiles import AttentionTile, MixerTile, ProductTile

SMALL = {"seq_len": 9, "hidden_size": 24, "num_heads": 2, "num_layers": 3, "h_cycles": 1, "l_cycles": 2, "n_sup": 2}
EQR = {"step_size": 0.9, "noise_scale": 0.1, "random_start": (1.0, 0.5)}
MODELS = [
    ("trm", {"prefix_len": 3, "num_puzzle_ids": 2, "rope_base": 500.0, "norm_eps": 1e-3}),
    ("trm", {"mlp_t": True, "q_outputs": 1, "expansion": 20}),
    ("trm", {"learned_positions": True, "rope": None}),
    ("hrm", {"h_layers": 1, "one_step_gradient": True, "prefix_len": 1, "num_puzzle_ids": 2}),
    ("nano-trm", {"rope": "2d", "board": (3, 3), "prefix_len": 2, "num_puzzle_ids": 2}),
    ("nano-trm", {"mlp_t": True}),
    ("eqr", {"rope": "axial", "board": (3, 3), **EQR}),
]


@torch.no_grad()
def answers(model):
    torch.manual_seed(1)
    out = model(torch.arange(18).view(2, 9) % 11, puzzle_ids=torch.tensor([1, 0]))
    return torch.cat([out.logits.flatten(), out.q_halt])


def exported(folder, family="trm", **options):
    model = path_fast.TRM(**SMALL | options)
    for weight in (model.q_head.weight, *([] if model.puzzle_emb is None else [model.puzzle_emb])):
        torch.nn.init.normal_(weight)
    export_checkpoint(model, folder / "step_1", family)
    return model, folder / "step_1"


@pytest.fixture
def large_tiles(monkeypatch, backend):
    """The interpreter's time goes by the number of tiles. Other tests cover the ones that a GPU takes."""
    if backend == "triton" and not ON_GPU:
        from path_fast.engine.backends.gpu import plan, recursion

        tile = ProductTile(256, 256, 128, 4, 1)
        monkeypatch.setattr(plan, "make_plan", lambda *_: plan.Plan(tile, AttentionTile(128, 128, 4), *[tile] * 3))
        monkeypatch.setattr(recursion, "mixer_tile", lambda _: MixerTile(64, 256, 4, 1))


@pytest.mark.parametrize(
    "backend", ["reference", pytest.param("triton", marks=[pytest.mark.triton, pytest.mark.slow]), *FUSED[1:]]
)
@pytest.mark.parametrize("name", ["trm_attention", "trm_mlp_t", "hrm", "eqr_no_noise"])
@pytest.mark.usefixtures("large_tiles")
@torch.no_grad()
def test_golden_checkpoints_give_their_recorded_outputs(shared, name, backend):
    (file,) = (shared / "golden" / name).glob("step_*")
    expected = load_file(file.with_name("expected.safetensors"), str(DEVICE))

    def errors(model):
        state, got = (expected["z_H_start"], expected["z_L_start"]) if "z_H_start" in expected else None, {}
        for step in (1, 2, 3):
            out = model(expected["inputs"], state, n_sup=1, puzzle_ids=expected["puzzle_identifiers"])
            state, got[f"logits_{step}"], got[f"q_halt_{step}"] = out.state, out.logits, out.q_halt
        got["z_H_3"], got["z_L_3"] = state
        return {key: relative_error(tensor, expected[key]) for key, tensor in got.items()}

    model = load_checkpoint(file, backend=backend).to(DEVICE)
    found, exact = errors(model), errors(load_checkpoint(file, backend="reference").to(DEVICE, torch.float64))
    print(f"{name} on {backend}: {max(found.values()):.1e}; in fp64: {max(exact.values()):.1e}")
    # MLP-T's third step amplifies rounding so much that the recording itself is 1.6e-4 from the exact answer.
    chaotic = ("logits_3", "z_H_3", "z_L_3") if name == "trm_mlp_t" else ()
    for key, error in found.items():
        assert error < (min(2 * exact[key], 4e-4) if key in chaotic else 1e-4), key
    assert (model.thinker.last_backend.name, model.thinker.n_sup) == (backend, 3)


@pytest.mark.parametrize("name", ["trm_mlp_t", "hrm"])
def test_an_export_has_the_keys_and_values_of_the_original(shared, name, tmp_path):
    export_checkpoint(load_checkpoint(shared / "golden" / name / "step_100"), tmp_path / "back", name[:3])
    original, back = torch.load(shared / "golden" / name / "step_100"), torch.load(tmp_path / "back")
    torch.testing.assert_close(back, dict(original), rtol=0, atol=0)


@pytest.mark.parametrize(("family", "options"), MODELS, ids=str)
def test_any_shape_goes_there_and_back(family, options, tmp_path, capsys):
    model, file = exported(tmp_path, family, **options)
    loaded = load_checkpoint(file)
    assert capsys.readouterr().err == f"{file}: {family} checkpoint; EMA weights not taken: the file has none\n"
    torch.testing.assert_close(answers(loaded), answers(model))
    loaded.save(tmp_path / "ours")
    assert torch.equal(answers(load_checkpoint(tmp_path / "ours")), answers(loaded))


@torch.no_grad()
def test_eqrs_two_dimensional_heads_are_reordered(tmp_path):
    model = path_fast.TRM(11, 6, hidden_size=32, num_heads=2, num_layers=1, rope="axial", board=(2, 3), **EQR)
    export_checkpoint(model, tmp_path / "eqr", "eqr")
    host, network, x = HOSTS["eqr"]().inner, model.thinker.L_level, torch.randn(1, 6, 32)
    for name, weight in host.L_level.named_parameters():
        weight.data = torch.load(tmp_path / "eqr")["model"][f"_orig_mod.model.inner.L_level.{name}"]
    host.L_level.layers[0].mlp.down_proj.weight.data = torch.zeros(32, 64)  # the stand-in's MLP has another size
    host.L_level.layers[0].mlp.gate_up_proj.weight.data = torch.zeros(128, 32)
    network.layers[0].mlp.down_proj.weight.zero_()
    network.noise_scale = 0
    ours = network(x, x, model.thinker.rope_tables(x))
    torch.testing.assert_close(host.L_level(x, x, cos_sin=host.rotary_emb()), ours)


@dataclasses.dataclass
class Carry:
    z: torch.Tensor


@pytest.mark.parametrize(("family", "options"), [("eqr", EQR), ("nano-trm", {})])
def test_ema_weights_among_pickled_objects(family, options, tmp_path, capsys):
    model, file = exported(tmp_path, family, **options)
    contents = torch.load(file)
    state = contents.get("model") or contents["state_dict"]
    shadow = {"shadow": {name: 2 * weight for name, weight in state.items() if "lm_head" in name}}
    contents |= {"ema": shadow} if family == "eqr" else {"callbacks": {"ModelCheckpoint": {}, "EMACallback": shadow}}
    torch.save(contents | {"carry": Carry(torch.ones(1)), "numpy": np.random.get_state(), "dir": tmp_path}, file)
    for ema, factor, line in ((None, 2, "EMA weights taken"), (False, 1, "EMA weights not taken, as asked")):
        assert torch.equal(load_checkpoint(file, ema=ema).thinker.lm_head.weight, factor * model.thinker.lm_head.weight)
        assert line in capsys.readouterr().err


def test_an_official_file_is_the_ema_if_its_config_says_so(tmp_path, capsys):
    _, file = exported(tmp_path)
    with pytest.raises(CheckpointError, match="it has none"):
        load_checkpoint(file, ema=True)
    config = tmp_path / "all_config.yaml"
    config.write_text(config.read_text() + "ema: true\npaths: !!python/object:omegaconf.ListConfig {}\n")
    load_checkpoint(file, ema=True)
    assert "EMA weights taken" in capsys.readouterr().err
    with pytest.raises(CheckpointError, match="only EMA weights"):
        load_checkpoint(file, ema=False)


def test_what_the_weights_cannot_tell_is_asked_for_by_name(tmp_path, capsys):
    model, file = exported(tmp_path, prefix_len=3, num_puzzle_ids=2)
    (tmp_path / "all_config.yaml").unlink()
    save_file({f"module.{name}": weight for name, weight in torch.load(file).items()}, tmp_path / "flat")
    for each in (file, tmp_path / "flat"):
        with pytest.raises(CheckpointError, match="cannot tell h_cycles, l_cycles, prefix_len, num_heads: give"):
            load_checkpoint(each)
        loaded = load_checkpoint(each, h_cycles=1, l_cycles=2, prefix_len=3, num_heads=2, n_sup=2)
        assert torch.equal(answers(loaded), answers(model))
        assert "may or may not be the EMA; rope='1d' by default" in capsys.readouterr().err
    assert loaded(torch.zeros(1, 20, dtype=torch.int64), puzzle_ids=torch.tensor([0])).logits.shape == (1, 20, 11)


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


class Evaluator(Toucher):
    def __reduce__(self):
        return eval, (f"open({str(self.path)!r}, 'w')",)


@pytest.mark.parametrize("payload", [Toucher, Evaluator])
def test_pickled_code_never_runs(payload, tmp_path):
    _, file = exported(tmp_path)
    torch.save(torch.load(file) | {"extra": payload(tmp_path / "ran")}, file)
    with contextlib.suppress(CheckpointError):
        load_checkpoint(file)
    torch.save(payload(tmp_path / "ran"), file)
    with pytest.raises(CheckpointError, match=r"holds no state dict|without running pickled code"):
        load_checkpoint(file)
    assert not (tmp_path / "ran").exists()


def edited(change):
    def damage(file):
        state = torch.load(file)
        change(state)
        torch.save(state, file)

    return damage


def config_with(old, new):
    def damage(file):
        config = file.with_name("all_config.yaml")
        config.write_text(config.read_text().replace(old, new))

    return damage


HEAD = "_orig_mod.model.inner.lm_head.weight"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-5000]), "it is truncated"),
        (lambda file: file.write_bytes(b""), "it is empty"),
        (lambda file: torch.save({}, file, _use_new_zipfile_serialization=False), "of PyTorch 1.6 or later"),
        (edited(lambda state: state[HEAD].fill_(torch.inf)), "lm_head.weight holds NaN or infinity"),
        (edited(lambda state: state.update({HEAD: state[HEAD].char()})), "holds torch.int8"),
        (edited(lambda state: state.update(model=dict(state), ema={"shadow": {"w": []}})), "EMA is not a state dict"),
        (config_with("expansion: 4.0", "expansion: 1.0e+300"), "makes no model"),
        (lambda file: file.write_bytes(b"\xff\0\0\0\0\0\0\0{"), "truncated or damaged safetensors"),
        (
            lambda file: shutil.move(shutil.make_archive(f"{file}x", "zip", Path(__file__).parent), file),
            "damaged, or not",
        ),
        (lambda file: torch.save(torch.nn.Linear(2, 2).state_dict(), file), "not a checkpoint of TRM.* is weight"),
        (edited(lambda state: state.pop(HEAD)), "lacks 1 of the model's weights, such as thinker.lm_head"),
        (edited(lambda state: state.update({HEAD: torch.ones(3, 3)})), r"has shape \(3, 3\)"),
        (edited(lambda state: state.update({HEAD: torch.ones(1).expand(10**6, 10**6)})), "a value for each"),
        (edited(lambda state: state.update({"inner.L1_init": torch.ones(24)})), "no place for .* thinker.L1_init"),
        (config_with("reasoning.trm@", "reasoning.trm_singlez@"), "trm_singlez.* one state"),
        (config_with("hidden_size: 24", "hidden_size: 512"), "config has hidden_size 512, but its weights have 24"),
        (config_with("H_cycles: 1", "H_cycles: many"), "h_cycles must be a positive integer"),
        (config_with("arch:", "arch: ["), "not YAML"),
    ],
)
def test_a_damaged_or_foreign_file_gets_one_line(damage, cause, tmp_path):
    _, file = exported(tmp_path)
    damage(file)
    with pytest.raises(CheckpointError, match=f"^{file}: .*{cause}") as refusal:
        load_checkpoint(file)
    assert "\n" not in str(refusal.value)


def test_an_export_that_upstream_would_run_differently_is_refused(tmp_path):
    with pytest.raises(CheckpointError, match=r"trm has no model with random_start=.*, step_size=0.9, noise_scale=0.1"):
        exported(tmp_path, "trm", **EQR)
    with pytest.raises(CheckpointError, match="a TRM cannot be exported as 'path'"):
        exported(tmp_path, "path")
    with pytest.raises(CheckpointError, match=r"no PaTh with step_size=0\.5"):
        export_checkpoint(small_model(step_size=0.5), tmp_path / "final.pt", "path")
    with pytest.raises(CheckpointError, match="a Linear cannot be exported"):
        export_checkpoint(torch.nn.Linear(1, 1), tmp_path / "final.pt", "path")
    assert not list(tmp_path.iterdir())


def test_an_export_beside_the_config_of_another_model_is_refused(tmp_path):
    model, file = exported(tmp_path)
    export_checkpoint(model, tmp_path / "step_2", "trm")
    model.thinker.l_cycles, before = 5, file.read_bytes()
    with pytest.raises(CheckpointError, match="has l_cycles=2, and this model 5: export into another folder"):
        export_checkpoint(model, file, "trm", overwrite=True)
    assert file.read_bytes() == before


def test_a_full_disk_is_an_os_error_and_leaves_the_old_file(tmp_path):
    (model, file), limits = exported(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            export_checkpoint(model, file, "trm", overwrite=True)
        with pytest.raises(OSError, match="File too large"):
            model.save(file, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_our_format_takes_tied_weights_but_neither_integers_nor_a_choice_of_ema(tmp_path):
    model = path_fast.TRM(**SMALL)
    model.thinker.lm_head.weight = model.embed_tokens
    model.save(file := tmp_path / "ours")
    assert torch.equal(answers(load_checkpoint(file)), answers(model))
    with pytest.raises(ValueError, match="floating-point dtype"):
        model.save(file, dtype=torch.int8, overwrite=True)
    with pytest.raises(CheckpointError, match="one set of weights"):
        load_checkpoint(file, ema=True)


def test_threads_read_pickled_objects_side_by_side(tmp_path):
    torch.save({"carry": [Carry(torch.ones(1)) for _ in range(100)]}, tmp_path / "file")
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(read_contents, [tmp_path / "file"] * 12))


@torch.no_grad()
def test_a_path_checkpoint_with_the_authors_names(shared, tmp_path, capsys):
    folder, state = shared / "weights" / "sudoku", {}
    for part in ("thinker", "encoder", "adapter", "painter"):
        state |= load_file(folder / f"{part}.safetensors")
    wrapped = {"L_level.": "L_level._orig_mod.", "condition_encoder.": "condition_encoder._orig_mod.inner."}
    for old, new in wrapped.items():
        state = {name.replace(old, new): tensor for name, tensor in state.items()}
    ema = {name: state[name] for name in state if name.startswith("thinker.")}
    state |= {name: 0 * tensor for name, tensor in ema.items()} | {"thinker.inner.q_head.bias": torch.ones(2)}
    torch.save({"step": 1, "model_state": state, "ema_state": ema}, tmp_path / "final.pt")
    with pytest.raises(CheckpointError, match="cannot tell h_cycles, l_cycles, bridge, num_heads, image_size, hint:"):
        load_checkpoint(tmp_path / "final.pt")

    pipe, expected = (
        load_checkpoint(tmp_path / "final.pt", preset="sudoku-extreme"),
        load_file(folder / "expected.safetensors"),
    )
    assert "PaTh checkpoint; EMA weights taken" in capsys.readouterr().err
    x_t, t = expected["x_t"], expected["t"]
    c = pipe.steering.encoder(expected["puzzle"], x_t, t)
    painted = path_fast.reference.painter.paint(pipe.painter, pipe.steering.adapter, expected["logits_16"], x_t, t)
    for name, got in {"c": c, "logits_1": pipe.thinker(c, n_sup=1).logits, "x0_steered": painted}.items():
        assert relative_error(got, expected[name]) < 1e-4


def test_a_pipeline_goes_there_and_back(tmp_path):
    pipe = small_model(encoder_positions=False, encoder_timestep=True, bridge="normalized", mlp_t=True)
    export_checkpoint(pipe, tmp_path / "final.pt", "path")
    told = {"h_cycles": 1, "l_cycles": 1, "n_sup": 2, "num_heads": 2, "image_size": 16}
    with pytest.raises(CheckpointError, match="cannot tell encoder_timestep:"):
        load_checkpoint(tmp_path / "final.pt", **told)
    both, puzzles = (pipe, load_checkpoint(tmp_path / "final.pt", **told, encoder_timestep=True)), pictures(1)
    assert torch.equal(*(each(puzzles, generator=torch.Generator().manual_seed(0)).images for each in both))
    assert DDPMScheduler.from_config(both[1].scheduler.config).config.num_train_timesteps == 100
