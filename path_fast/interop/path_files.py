"""The PaTh authors' checkpoints: their names and shapes as a pipeline, and back."""

import math
from typing import Any

import torch
from diffusers import DDIMScheduler, DDPMScheduler, UNet2DModel
from torch import Tensor, nn

from ..reference.adapter import Refine
from ..reference.weights import CheckpointError, fill
from ..sampling import PaThPipeline, Steering
from .stored import Stored, Weights, require, with_ema
from .trm_files import core_settings

_PAPER = {"h_cycles": 3, "l_cycles": 6, "n_sup": 16, "num_heads": 8, "image_size": 144, "hint": False}
PRESETS: dict[str, dict[str, Any]] = {
    "sudoku-extreme": _PAPER | {"grid": 9, "bridge": "softmax", "encoder_timestep": False, "sampler": "ddim"},
    "sudoku-hard": _PAPER | {"grid": 9, "bridge": "normalized", "encoder_timestep": False, "sampler": "ddim"},
    "amaze": _PAPER | {"grid": 12, "bridge": "softmax", "encoder_timestep": True, "sampler": "ddpm"},
}
_DEFAULTS: dict[str, Any] = {"n_sup": 16, "num_train_timesteps": 100, "sampler": "ddim"}
_EXPORTED = {"coupling": "controlnet", "objects": None, "step_size": 1, "noise_scale": 0, "random_start": None}
_EXPORTED |= {"rope": "1d", "painter_patch": 1, "puzzle_pixels": False, "paints_changes": False}
_SAMPLERS = {"ddim": DDIMScheduler, "ddpm": DDPMScheduler}

_ENCODER, _HINTED = "condition_encoder.", "condition_encoder.inner."
_ADAPTER, _PAINTER = "thinker_painter_translator.", "painter.unet."
_PYRAMID = f"{_ADAPTER}control_pyramid."
_ROPE_TABLE = "thinker.inner.rotary_emb.cos_cached"
_UNUSED = ("embed_tokens.", "q_head.", "rotary_emb.")
_IGNORED = (*(f"thinker.inner.{name}" for name in _UNUSED), "thinker.halt_", f"{_ENCODER}_painter.", _PAINTER)


def read(stored: Stored, ema: bool | None, given: dict[str, Any]) -> tuple[PaThPipeline, list[str]]:
    """The pipeline, and remarks on how it was read."""
    state, which = with_ema(stored.weights, stored.shadow, ema)
    hinted = any(name.startswith(_HINTED) for name in state) and f"{_ENCODER}proj.weight" not in state
    weights = Weights({name.replace(_HINTED, _ENCODER): tensor for name, tensor in state.items()})
    if f"{_ENCODER}proj.weight" not in weights or f"{_PYRAMID}conv_in.weight" not in weights:
        raise CheckpointError("only a PaTh with the picture encoder and the ControlNet adapter is read")
    preset = given.pop("preset", None)
    if preset not in (None, *PRESETS):
        raise CheckpointError(f"preset must be one of {', '.join(PRESETS)}; got {preset!r}")
    settings = PRESETS.get(preset, {}) | _steering_settings(weights) | given

    needed = ["h_cycles", "l_cycles", "bridge", "num_heads", "image_size", "grid", "encoder_timestep"]
    require(settings, needed + ["hint"] * hinted, f"each by name, or a preset ({', '.join(PRESETS)})")
    if settings.pop("hint", False):
        raise CheckpointError("the x0 hint is not supported; both Sudoku runs of the paper have hint=False")
    remarks = [f"{name}={value!r} by default" for name, value in _DEFAULTS.items() if name not in settings]
    settings = _DEFAULTS | settings
    if (sampler := settings.pop("sampler")) not in _SAMPLERS:
        raise CheckpointError(f"sampler must be 'ddim' or 'ddpm', got {sampler!r}")
    steps = settings.pop("num_train_timesteps")
    # By keyword, or `DDPMScheduler.from_config(scheduler.config)` would go back to diffusers' default of 1000.
    scheduler = _SAMPLERS[sampler](
        num_train_timesteps=steps, beta_schedule="squaredcos_cap_v2", prediction_type="sample"
    )

    unet = Weights({name.removeprefix(_PAINTER): w for name, w in weights.items() if name.startswith(_PAINTER)})
    with torch.device("meta"):
        painter = UNet2DModel(sample_size=settings["image_size"], **_painter_config(unet) | settings.pop("painter", {}))
        steering = Steering.for_painter(painter, **{"pixel_range": (0.0, 1.0)} | settings)
    fill(painter, unet)
    fill(steering, _steering_weights(weights, steering))
    return PaThPipeline(steering, painter, scheduler), ["PaTh checkpoint", which, *remarks]


def _steering_settings(weights: Weights) -> dict[str, Any]:
    found = core_settings(Weights({name.replace(".inner.", ".", 1): w for name, w in weights.items()}))
    found["out_features"] = weights.sizes("thinker.inner.lm_head.weight")[0]
    pooled = (f"{_ENCODER}enc.net.{3 * n}.weight" for n in range(len(weights)))
    convolutions = [weights.sizes(name, 4)[0] for name in pooled if name in weights]
    found |= {"encoder_widths": convolutions[:-1], "encoder_positions": f"{_ENCODER}positions" in weights}
    tokens = found.pop("tokens") or (weights.sizes(f"{_ENCODER}positions")[0] if found["encoder_positions"] else None)
    if _ROPE_TABLE in weights:
        tokens, head_dim = weights.sizes(_ROPE_TABLE)
        found["num_heads"] = found["hidden_size"] // head_dim
    if tokens:
        found["grid"] = math.isqrt(tokens)
    if f"{_ADAPTER}_norm.weight" in weights:
        found["bridge"] = "normalized"
    if f"{_ENCODER}timestep_mlp.mlp.0.weight" not in weights:  # some files that have these weights never used them
        found["encoder_timestep"] = False
    return found


def _painter_config(unet: Weights) -> dict[str, Any]:
    """What no shape tells, such as the number of groups in a norm, stays at diffusers' default."""
    levels = range(unet.count("down_blocks.{}."))

    def kinds(side: str) -> list[str]:
        attends = (unet.count(f"{side.lower()}_blocks.{level}.attentions.{{}}.") for level in levels)
        return [f"{'Attn' if attention else ''}{side}Block2D" for attention in attends]

    return {
        "in_channels": unet.sizes("conv_in.weight", 4)[1],
        "out_channels": unet.sizes("conv_out.weight", 4)[0],
        "block_out_channels": [unet.sizes(f"down_blocks.{level}.resnets.0.conv1.weight", 4)[0] for level in levels],
        "layers_per_block": unet.count("down_blocks.0.resnets.{}."),
        "down_block_types": kinds("Down"),
        "up_block_types": kinds("Up"),
        "add_attention": unet.count("mid_block.attentions.{}.") > 0,
    }


def _steering_weights(theirs: Weights, steering: Steering) -> dict[str, Tensor]:
    names, rest = _their_names(steering), Weights({n: w for n, w in theirs.items() if not n.startswith(_IGNORED)})
    if steering.encoder.timestep_mlp is None:
        rest = Weights({name: w for name, w in rest.items() if not name.startswith(f"{_ENCODER}timestep_mlp.")})
    if not any(name.startswith(f"{_ADAPTER}timestep_mlp.") for name in rest):  # zeros add nothing
        for name, like in steering.adapter.timestep_mlp.state_dict(prefix="adapter.timestep_mlp.").items():
            rest[names[name]] = torch.zeros(like.shape)
    ours = {name: rest[their_name] for name, their_name in names.items()}
    ours["encoder.proj.weight"] = ours["encoder.proj.weight"].flatten(1)  # a 1 × 1 convolution there
    return ours | {name: rest[name] for name in rest.keys() - names.values()}  # for `fill` to refuse


def _their_names(steering: Steering) -> dict[str, str]:
    """For each of our names."""
    pools = len(steering.encoder.pooled)
    modules = {f"encoder.pooled.{n}.": f"{_ENCODER}enc.net.{3 * n}." for n in range(pools)}
    modules |= {f"encoder.{ours}.": f"{_ENCODER}enc.net.{3 * pools + n}." for n, ours in enumerate(("narrow", "norm"))}
    for ours, theirs in (("encoder.", _ENCODER), ("adapter.", _ADAPTER)):
        modules |= {
            f"{ours}timestep_mlp.{a}.": f"{theirs}timestep_mlp.mlp.{b}." for a, b in (("expand", 0), ("mix", 2))
        }

    # Each of their levels is [widening or identity, Refine, ..., Refine, stride 2].
    level, place, last = 0, 1, len(steering.adapter.stages) - 1
    for index, stage in enumerate(steering.adapter.stages):
        assert isinstance(stage, nn.Sequential)
        theirs = {0: "conv_in", last: "mid_block"}.get(index, f"blocks.{level}.{place}")
        ours = f"adapter.stages.{index}.{len(stage) - 1}."
        if len(stage) == 2:
            modules[f"adapter.stages.{index}.0."] = f"{_PYRAMID}blocks.{level}.0."
        if isinstance(stage[-1], Refine):
            modules |= {f"{ours}conv.": f"{_PYRAMID}{theirs}.0.", f"{ours}norm.": f"{_PYRAMID}{theirs}.1."}
            place += 1
        else:
            modules[ours] = f"{_PYRAMID}{theirs}."
            level, place = level + (index > 0), 1
    modules |= {f"adapter.zero_convs.{last}.": f"{_PYRAMID}mid_zero_conv.", "adapter.bridge_norm.": f"{_ADAPTER}_norm."}
    modules |= {"adapter.": _PYRAMID, "encoder.": _ENCODER, "thinker.": "thinker.inner."}
    return {
        name: next(theirs + name.removeprefix(ours) for ours, theirs in modules.items() if name.startswith(ours))
        for name in steering.state_dict()
    }


def contents_of(pipe: PaThPipeline) -> dict[str, Any]:
    """What the authors' training would have saved, less its optimisers."""
    config = pipe.steering.config
    if misfits := [f"{name}={config[name]!r}" for name, value in _EXPORTED.items() if config[name] != value]:
        raise CheckpointError(f"no PaTh with {', '.join(misfits)} is exported in the authors' format")
    if not isinstance(pipe.painter, UNet2DModel):
        raise CheckpointError(f"no PaTh with a {type(pipe.painter).__name__} is exported in the authors' format")
    if tuple(config.pixel_range) != (0, 1):
        raise CheckpointError(f"the authors' pixels lie in [0, 1], and this model's in {list(config.pixel_range)}")
    if config.encoder_codes:
        raise CheckpointError("the authors' code has no encoder that reads codes")
    if pipe.steering.encoder.positions is not None and pipe.steering.encoder.positions.any():
        raise CheckpointError("the authors' encoder has no position table, so their code would run another model")
    names = _their_names(pipe.steering)
    state = {names[name]: tensor for name, tensor in pipe.steering.state_dict().items()}
    state |= pipe.painter.state_dict(prefix=_PAINTER)
    state = {name: w.to("cpu", torch.float32 if w.is_floating_point() else None) for name, w in state.items()}
    state[f"{_ENCODER}proj.weight"] = state[f"{_ENCODER}proj.weight"][:, :, None, None]
    # Their loader skips unknown names in silence, so the encoder goes in both with and without the hint's wrapper.
    state |= {name.replace(_ENCODER, _HINTED): w for name, w in state.items() if name.startswith(_ENCODER)}
    return {"step": 0, "model_state": state, "optimizer_states": [], "ema_state": None}
