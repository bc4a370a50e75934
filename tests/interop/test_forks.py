"""Checkpoints and cores of forks: exact, or refused by name."""

import pytest
import torch
import yaml
from hosts import Core

import path_fast
from path_fast import CheckpointError, load_checkpoint


@pytest.fixture
def model():
    return path_fast.TRM(11, None, hidden_size=32, num_heads=2, h_cycles=1, l_cycles=1, n_sup=2)


@pytest.fixture
def file(model, tmp_path):
    path_fast.export_checkpoint(model, tmp_path / "step_7", "trm")
    return tmp_path / "step_7"


def with_arch(file, **keys):
    config = yaml.safe_load((beside := file.with_name("all_config.yaml")).read_text())
    beside.write_text(yaml.safe_dump({"arch": config["arch"] | keys}))
    return file


@pytest.mark.parametrize(
    "keys", [{"causal": True}, {"post_norm": False}, {"pos_encodings": "alibi"}, {"act_inference": True}]
)
def test_an_unknown_key_is_refused_by_name_until_it_is_waived(file, keys):
    (key,) = keys
    with pytest.raises(CheckpointError, match=f"has {key}: .* --set ignore={key}"):
        load_checkpoint(with_arch(file, **keys))
    assert all(isinstance(load_checkpoint(file, ignore=waived), path_fast.TRM) for waived in ([key], f"other,{key}"))


def test_an_unknown_hyper_parameter_of_nano_trm_is_refused(tmp_path):
    model = path_fast.TRM(11, 4, hidden_size=32, num_heads=2)
    path_fast.export_checkpoint(model, tmp_path / "last.ckpt", "nano-trm")
    contents = torch.load(tmp_path / "last.ckpt")
    contents["hyper_parameters"]["sliding_window"] = 2
    torch.save(contents, tmp_path / "last.ckpt")
    with pytest.raises(CheckpointError, match="sliding_window: 2"):
        load_checkpoint(tmp_path / "last.ckpt")


def test_harmless_keys_pass_and_evaluation_has_its_own_steps(file):
    loaded = load_checkpoint(with_arch(file, causal=False, halt_exploration_prob=0.1, halt_max_steps_eval=5))
    assert loaded(torch.tensor([[1, 2]])).steps == 5


@pytest.mark.parametrize("key", ["model_state_dict", "net", "state_dict"])
def test_weights_under_any_wrapper_key_load_with_their_average(model, file, key):
    state = torch.load(file)
    average = {name: 2 * weight for name, weight in state.items()}
    torch.save({"epoch": 3, "rng": torch.get_rng_state(), key: state, "ema_state_dict": average}, file)
    assert torch.equal(load_checkpoint(file, ema=False).embed_tokens, model.embed_tokens)
    assert torch.equal(load_checkpoint(file).embed_tokens, 2 * model.embed_tokens)
    torch.save({key: state, "teacher": average}, file)
    with pytest.raises(CheckpointError, match=f"ambiguous: .* {key}, teacher"):
        load_checkpoint(file)


def test_a_core_that_returns_a_tuple_is_refused_for_that():
    class WithAttentionMaps(Core):
        def forward(self, hidden_states, input_injection, **kwargs):
            return super().forward(hidden_states, input_injection, **kwargs), []

    with pytest.raises(path_fast.PatchError, match="it returns a tuple"):
        path_fast.patch(WithAttentionMaps())
