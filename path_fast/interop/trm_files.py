"""The checkpoints of official TRM, HRM, nano-trm and EqR: their names and settings as ours."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import reference
from ..engine.core import from_axial
from ..reference.blocks import inner_size
from ..reference.weights import CheckpointError, fill
from .known_keys import check_keys
from .stored import CONFIG_NAME, Stored, Weights, config_beside, require, section, with_ema
from .trm import TRM

# Our names, or their beginnings, and theirs. The first that fits wins.
OFFICIAL_NAMES = {
    "embed_tokens": "inner.embed_tokens.embedding_weight",
    "embed_pos": "inner.embed_pos.embedding_weight",
    "puzzle_emb": "inner.puzzle_emb.weights",
    "q_head.": "inner.q_head.",
    "thinker.": "inner.",
}
NANO_NAMES = {
    "embed_tokens": "input_embedding.embedding_weight",
    "puzzle_emb": "puzzle_emb.weights",
    "q_head.": "q_head.",
    "thinker.L_level.": "lenet.",
    "thinker.lm_head.": "lm_head.",
    "thinker.H_init": "z_H_init",
    "thinker.L_init": "z_L_init",
}
_DERIVED = ("local_weights", "local_ids", "cos_cached", "sin_cached")
_LOOK_ALIKES = {
    "trm_singlez": "has one state and no injection",
    "trm_hier6": "has six scratchpads",
    "transformers_baseline": "does not recurse",
}

# Our settings, and their keys.
_ARCH_KEYS = {"h_cycles": "H_cycles", "l_cycles": "L_cycles", "num_heads": "num_heads", "rope_base": "rope_theta"}
OFFICIAL_KEYS = _ARCH_KEYS | {"n_sup": "halt_max_steps", "norm_eps": "rms_norm_eps", "expansion": "expansion"}
NANO_KEYS = _ARCH_KEYS | {"n_sup": "N_supervision_val", "expansion": "ffn_expansion"}
ROPES = {"rope": "1d", "rope2d": "axial"}
FAMILIES = ("trm", "hrm", "nano-trm", "eqr")


def read(
    path: Path, contents: Mapping[str, Any], stored: Stored, ema: bool | None, given: dict[str, Any]
) -> tuple[TRM, list[str]]:
    """The model, and remarks on how it was read."""
    weights, shadow, is_wrapped = stored
    nano = any(name.startswith("lenet.") for name in weights)
    if not nano and not any(name.startswith("inner.") for name in weights):
        seen = f"its first weight is {next(iter(weights))}" if weights else "it holds no weights"
        raise CheckpointError(f"it is not a checkpoint of TRM, HRM, nano-trm, EqR or PaTh: {seen}")
    own = section(contents, "hyper_parameters" if nano else "config")
    config = own if nano or section(own, "arch") else config_beside(path)
    ignored = given.pop("ignore", ())
    check_keys(
        config if nano else section(config, "arch"), nano, ignored.split(",") if isinstance(ignored, str) else ignored
    )

    if not is_wrapped and config.get("ema"):  # official training saves the averaged copy, and no other
        if ema is False:
            raise CheckpointError(f"it holds only EMA weights, as {CONFIG_NAME} says")
        which = f"EMA weights taken: the file holds no others, as {CONFIG_NAME} says"
    elif not is_wrapped and not config and not ema:
        which = "its one set of weights taken, which may or may not be the EMA"
    else:
        weights, which = with_ema(weights, shadow, ema)

    if table := [name for name in weights if name.endswith("absolute_pos_embedding")]:  # added as a learned one is
        weights[OFFICIAL_NAMES["embed_pos"]] = weights.pop(table[0])
    theirs = {name: tensor for name, tensor in weights.items() if not name.endswith(_DERIVED)}
    ours = Weights(renamed(theirs, {b: a for a, b in (NANO_NAMES if nano else OFFICIAL_NAMES).items()}))
    if nano:
        family, told = "nano-trm", _told_by_nano(config)
    else:
        family = "hrm" if ours.count("thinker.H_level.layers.{}.") else "trm" if "thinker.L_init" in ours else "eqr"
        told = told_by_arch(section(config, "arch"), family, ours)
    settings = _complete(ours, family, told | given)
    with torch.device("meta"):
        model = TRM(**settings)
    fill(model, in_other_head_order(ours, model))
    assumed = [name for name in ("n_sup", *([] if settings["mlp_t"] else ["rope"])) if name not in settings]
    remarks = [f"{name}={model.config[name]!r} by default" for name in assumed]
    return model, [f"{family} checkpoint", which, *remarks]


def told_by_arch(arch: Mapping[str, Any], family: str, weights: Weights) -> dict[str, Any]:
    for name, difference in _LOOK_ALIKES.items():
        if name in str(arch.get("name")):
            raise CheckpointError(f"it is of {arch['name']}, which {difference}, so it is not a TRM")
    if not arch:
        return {}
    found = {"hidden_size": weights.sizes("embed_tokens")[1], "L_layers": weights.count("thinker.L_level.layers.{}.")}
    for key, value in found.items():
        if arch.get(key, value) != value:
            raise CheckpointError(f"its config has {key} {arch[key]}, but its weights have {value}")
    told = {ours: arch[key] for ours, key in OFFICIAL_KEYS.items() if key in arch}
    if arch.get("halt_max_steps_eval") is not None:
        told["n_sup"] = arch["halt_max_steps_eval"]
    if "pos_encodings" in arch:
        told["rope"] = ROPES.get(arch["pos_encodings"])
    if told.get("rope") == "axial" and arch.get("board_height") and arch.get("board_width"):
        told["board"] = (arch["board_height"], arch["board_width"])
    if family == "trm" and "puzzle_emb" in weights:
        told["prefix_len"] = arch.get("puzzle_emb_len", 16) or _least_prefix(weights)
    if family == "eqr":
        told |= {"step_size": arch.get("lambda_", 0.95), "noise_scale": arch.get("noise_scale", 0.01)}
        told["random_start"] = (arch.get("H_init_std", 1.0), arch.get("L_init_std", 1.0))
    return told


def _told_by_nano(hparams: Mapping[str, Any]) -> dict[str, Any]:
    told = {ours: hparams[key] for ours, key in (NANO_KEYS | {"seq_len": "seq_len"}).items() if key in hparams}
    if "puzzle_emb_len" in hparams:
        told["prefix_len"] = hparams["puzzle_emb_len"] if hparams.get("puzzle_emb_dim", 1) > 0 else 0
    if "pos_emb_type" in hparams:
        told["rope"] = hparams["pos_emb_type"] if hparams["pos_emb_type"] in ("1d", "2d") else None
    if told.get("rope_base", 1) <= 0:  # its way of turning RoPE off
        told["rope"], _ = None, told.pop("rope_base")
    return told


def _complete(weights: Weights, family: str, told: dict[str, Any]) -> dict[str, Any]:
    """All of `TRM`'s arguments. The weights' shapes come first, and `fill` notices a setting that contradicts them."""
    vocab_size, width = weights.sizes("embed_tokens")
    found = core_settings(weights) | {"vocab_size": vocab_size, "q_outputs": weights.sizes("q_head.weight")[0]}
    found["learned_positions"] = "embed_pos" in weights
    tokens = found.pop("tokens") or (weights.sizes("embed_pos")[0] if "embed_pos" in weights else None)
    if "puzzle_emb" in weights:
        found["num_puzzle_ids"], found["puzzle_emb_dim"] = weights.sizes("puzzle_emb")
    if "puzzle_emb" not in weights or family == "hrm":
        found["prefix_len"] = _least_prefix(weights) if "puzzle_emb" in weights else 0
    if family == "hrm":
        found |= {"h_layers": weights.count("thinker.H_level.layers.{}."), "one_step_gradient": True}
    if family == "eqr":
        found["random_start"] = (1.0, 1.0)
    if found["learned_positions"]:
        found["rope"] = None
    settings: dict[str, Any] = found | {"hidden_size": width} | told

    on_a_board = settings.get("rope") in ("2d", "axial") and not settings["mlp_t"]
    if on_a_board and not settings.get("board") and (side := math.isqrt(settings.get("seq_len") or 0)):
        settings["board"] = (side, side)
    needed = ["h_cycles", "l_cycles", "prefix_len", *([] if settings["mlp_t"] else ["num_heads"])]
    needed += [*(["step_size", "noise_scale"] if family == "eqr" else []), *(["board"] if on_a_board else [])]
    require(settings, needed, f"each by name, or put its {CONFIG_NAME} beside it")
    cells = math.prod(settings["board"]) if on_a_board else None
    return {"seq_len": tokens - settings["prefix_len"] if tokens else cells} | settings


def core_settings(weights: Weights) -> dict[str, Any]:
    """What the shapes of the Thinker's blocks tell. `tokens` is None for attention."""
    first = "thinker.L_level.layers.0."
    mlp_t = f"{first}mlp_t.down_proj.weight" in weights
    mlps = [weights.sizes(f"{first}{name}.down_proj.weight") for name in ("mlp", "mlp_t")[: 1 + mlp_t]]
    # Inner sizes are rounded up, so many expansions give the same model.
    usual = all(inner_size(outer, 4.0) == inner for outer, inner in mlps)
    expansion = 4.0 if usual else min(1.5 * inner / outer for outer, inner in mlps)
    layers, tokens = weights.count("thinker.L_level.layers.{}."), mlps[1][0] if mlp_t else None
    return {"hidden_size": mlps[0][0], "num_layers": layers, "expansion": expansion, "mlp_t": mlp_t, "tokens": tokens}


def _least_prefix(weights: Weights) -> int:
    return math.ceil(weights.sizes("puzzle_emb")[1] / weights.sizes("embed_tokens")[1])


def renamed(weights: Mapping[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    def new(name: str) -> str:
        return next((names[old] + name.removeprefix(old) for old in names if name.startswith(old)), name)

    return {new(name): tensor for name, tensor in weights.items()}


def in_other_head_order(weights: Mapping[str, Tensor], model: reference.TRM) -> dict[str, Tensor]:
    """From EqR's order of a head's channels to ours, or back."""
    axial, heads = model.thinker.rope == "axial", model.thinker.num_heads
    return {name: from_axial(w, heads) if axial and "qkv_proj" in name else w for name, w in weights.items()}
