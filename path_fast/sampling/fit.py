"""Whether a pipeline's parts belong together."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..reference.couplings import ChannelAdapter
from ..reference.painter import is_conditional


def check_ready(steering: Any, painter: Any, conditions: Mapping[str, Any]) -> None:
    """Before each solve, since any part may have been assigned or moved since the last."""
    if hasattr(steering, "_orig_mod") or hasattr(painter, "_orig_mod"):
        raise TypeError("the pipeline calls the layers of its parts itself, so it takes no torch.compile wrapper")
    check_fit(steering, painter)
    weight, theirs = (next(part.parameters()) for part in (steering.encoder, painter or steering.encoder))
    if (weight.device, weight.dtype) != (theirs.device, theirs.dtype):
        raise ValueError(
            f"the steering is {weight.dtype} on {weight.device}, and the Painter {theirs.dtype} on "
            f"{theirs.device}: call pipe.to(device, dtype)"
        )
    needs_text = is_conditional(painter) and not steering.config.objects  # scenes are trained without
    if needs_text and "encoder_hidden_states" not in conditions:
        raise ValueError(
            "this Painter is conditional: set pipe.painter_conditions['encoder_hidden_states'] to its text, "
            "(1, tokens, width). Zeros of (1, 1, width) stand for none"
        )


def check_fit(steering: Any, painter: Any) -> None:
    """Raise a ValueError unless this adapter can steer that Painter."""
    own, config = steering.config, {} if painter is None else painter.config
    if (painter is None) != (own.coupling == "none"):
        raise ValueError(f"the coupling {own.coupling!r} takes {'a' if painter is None else 'no'} Painter")
    needs = {
        "dit": {"patch_size": own.image_size // own.grid, "num_layers": own.painter_layers_per_block},
        "concat": {"in_channels": own.image_channels + ChannelAdapter.WIDTH, "out_channels": own.image_channels},
    }
    for name, value in needs.get(own.coupling, {}).items():
        if config.get(name) != value:
            raise ValueError(f"the adapter is for a Painter with {name}={value}, not {config.get(name)}")
    if own.coupling == "dit" and (width := painter.inner_dim) != own.painter_widths[0]:
        raise ValueError(f"the adapter is for a DiT of width {own.painter_widths[0]}, not {width}")
    if own.coupling == "controlnet":
        _check_skips(own, config, *steering.painted_shape[:2])


def _check_skips(own: Any, config: Any, channels: int, size: int) -> None:
    if "block_out_channels" not in config:
        raise ValueError("a ControlNet adapter needs a UNet")
    ours = (tuple(own.painter_widths), _per_level(own.painter_layers_per_block))
    theirs = (tuple(config.block_out_channels), _per_level(config.layers_per_block))
    if ours != theirs:
        raise ValueError(f"the adapter is for a Painter of widths and layers {ours}, but this one has {theirs}")
    if config.in_channels != channels or config.out_channels / channels not in (1, 2):
        does = f"takes {config.in_channels} and gives {config.out_channels}"
        raise ValueError(f"pictures have {channels} channels, but the Painter {does}")
    if size % (halvings := 2 ** (len(own.painter_widths) - 1)) or own.image_size < 8:
        raise ValueError(f"image_size must be at least 8 and a multiple of {halvings}, got {own.image_size}")
    if others := [kind for kind in config.down_block_types if kind.startswith("K")]:
        raise ValueError(f"{others[0]} has no skip for each layer, so controls have nowhere to enter")


def _per_level(layers: int | Sequence[int]) -> int | tuple[int, ...]:
    return layers if isinstance(layers, int) else layers[0] if len(set(layers)) == 1 else tuple(layers)
