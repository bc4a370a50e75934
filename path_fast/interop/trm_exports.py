"""A TRM as official TRM, HRM, nano-trm or EqR would have saved it."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from ..reference import TRM
from ..reference.thinker import depth_of
from ..reference.weights import CheckpointError
from .known_keys import check_keys
from .stored import CONFIG_NAME, Weights
from .trm_files import (
    NANO_KEYS,
    NANO_NAMES,
    OFFICIAL_KEYS,
    OFFICIAL_NAMES,
    ROPES,
    in_other_head_order,
    renamed,
    told_by_arch,
)

_ARCH_NAMES = {
    "trm": "recursive_reasoning.trm@TinyRecursiveReasoningModel_ACTV1",
    "hrm": "hrm.hrm_act_v1@HierarchicalReasoningModel_ACTV1",
    "eqr": "eqr@EqRModel",
}


def contents_of(model: TRM, family: str) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """What `family` would have saved for this model, and the config that goes beside the file, if any does."""
    _check_exportable(model, family)
    config = model.config | depth_of(model.thinker)
    weights = in_other_head_order({name: w.to("cpu", torch.float32) for name, w in model.state_dict().items()}, model)
    # Upstream loads with assign=True, after which its activations take the dtype of the starting states.
    starts = [name for name in weights if name.endswith("_init")]
    exact = all(torch.equal(weights[name].bfloat16().float(), weights[name]) for name in starts)
    dtype = model.compute_dtype or (torch.bfloat16 if exact else torch.float32)
    weights |= {name: weights[name].to(dtype) for name in starts}
    emb_dim = config["puzzle_emb_dim"] if config["num_puzzle_ids"] else 0

    if family == "nano-trm":
        hparams = {key: config[ours] for ours, key in NANO_KEYS.items()}
        hparams |= {name: config[name] for name in ("hidden_size", "num_layers", "vocab_size")}
        hparams |= {"seq_len": config["seq_len"], "num_puzzles": config["num_puzzle_ids"], "puzzle_emb_dim": emb_dim}
        hparams |= {
            "puzzle_emb_len": config["prefix_len"],
            "use_mlp_t": config["mlp_t"],
            "pos_emb_type": config["rope"],
        }
        weights |= {name: weights[name][:1].clone() for name in ("q_head.weight", "q_head.bias")}
        return {"state_dict": renamed(weights, NANO_NAMES), "hyper_parameters": hparams}, None

    if config["q_outputs"] == 1:  # they have a second row, which TRM and EqR never read
        weights |= {name: torch.cat([weights[name]] * 2) for name in ("q_head.weight", "q_head.bias")}
    ropes = {ours: theirs for theirs, ours in ROPES.items()}
    arch = {"name": _ARCH_NAMES[family], **{key: config[ours] for ours, key in OFFICIAL_KEYS.items()}}
    arch |= {
        "hidden_size": config["hidden_size"],
        "L_layers": config["num_layers"],
        "H_layers": config["h_layers"] or 0,
    }
    arch |= {"pos_encodings": "learned" if config["learned_positions"] else ropes.get(config["rope"], "none")}
    arch |= {"mlp_t": config["mlp_t"], "forward_dtype": str(dtype).removeprefix("torch.")}
    state = {f"_orig_mod.model.{name}": tensor for name, tensor in renamed(weights, OFFICIAL_NAMES).items()}
    if family != "eqr":
        return state, {"arch": arch | {"puzzle_emb_ndim": emb_dim, "puzzle_emb_len": config["prefix_len"]}}
    arch |= {"lambda_": config["step_size"], "noise_scale": config["noise_scale"]}
    arch |= dict(zip(("H_init_std", "L_init_std"), config["random_start"], strict=True))
    arch |= dict(zip(("board_height", "board_width"), config["board"] or (), strict=False))
    return {"model": state, "step": 0, "config": {"arch": arch}}, None


def check_agreement(wanted: Mapping[str, Any], found: Mapping[str, Any], model: TRM, family: str) -> None:
    """Refuse a config that is there already, if it would make another model of these weights."""
    check_keys(found["arch"], nano=False, ignored=())
    ours, theirs = (told_by_arch(config["arch"], family, Weights(model.state_dict())) for config in (wanted, found))
    for name in sorted(ours.keys() & theirs.keys()):
        if ours[name] != theirs[name]:
            difference = f"has {name}={theirs[name]!r}, and this model {ours[name]!r}"
            raise CheckpointError(f"the {CONFIG_NAME} beside it {difference}: export into another folder")


def _check_exportable(model: TRM, family: str) -> None:
    """Refuse a model that `family`'s code would run differently."""
    config, eqr, hrm = model.config, family == "eqr", family == "hrm"
    prefix, learned = config["prefix_len"], config["learned_positions"]
    least = math.ceil(config["puzzle_emb_dim"] / config["hidden_size"]) if config["num_puzzle_ids"] else 0
    ropes = {"trm": ("1d", None), "hrm": (None if learned else "1d",), "nano-trm": ("1d", "2d")}
    fits = {
        "h_layers": bool(config["h_layers"]) == hrm,
        "random_start": (config["random_start"] is not None) == eqr,
        "step_size": eqr or config["step_size"] == 1,
        "noise_scale": eqr or config["noise_scale"] == 0,
        "mlp_t": not (hrm and config["mlp_t"]),
        "prefix_len": prefix == 0 if eqr else prefix == least or (least > 0 and not hrm),
        "learned_positions": not learned or (family in ("trm", "hrm") and (config["mlp_t"] or not config["rope"])),
        "rope": config["mlp_t"] or config["rope"] in ropes.get(family, ("1d", "axial", None)),
        "q_outputs": not hrm or config["q_outputs"] == 2,
        "norm_eps": family != "nano-trm" or config["norm_eps"] == 1e-5,
        "seq_len": family != "nano-trm" or config["seq_len"] is not None,
    }
    if misfits := [f"{name}={config[name]!r}" for name, fine in fits.items() if not fine]:
        raise CheckpointError(f"{family} has no model with {', '.join(misfits)}")
