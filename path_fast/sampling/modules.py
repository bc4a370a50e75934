"""Everything of a PaTh but its Painter, in plain PyTorch."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from ..engine import Thinker
from ..engine.backends import Options
from ..reference import Adapter, Encoder
from ..reference.code_encoder import CodeEncoder
from ..reference.couplings import ChannelAdapter, PatchHead, TokenAdapter
from ..reference.dead_end import DeadEndHead
from ..reference.hint import Hint
from ..reference.scene_encoder import PLACE_COLUMNS, SceneEncoder

FORMAT_VERSION = 1


class SteeringModules(nn.Module):
    """The encoder, the Thinker and the adapter. The defaults are the paper's for Sudoku.

    - `coupling`: "controlnet"; "dit", for a DiT of `painter_widths[0]` and `painter_layers_per_block` blocks, with a
      patch a token; "concat"; or "none", for a Thinker that paints by itself.
    - `objects`: the slots and features of a scene. Puzzles are then scenes, and pictures are a VAE's latents.
    - `hint`: the threshold of the x0 hint, which the encoder then sees in place of x_t.
    - `pixel_range`: black and white, as the Painter has them. The pipeline takes and gives [0, 1] whatever this is.
    - `cpu_precision`: "int8" makes that the Thinker's default on a CPU, for a model that loses nothing by it.
    - `encoder_codes`: the encoder reads each cell as one of so many codes, which a search can guess and read again.
      The Thinker then also has a `dead_end_head`. It sees x_t only through a reader of `draft_width` units.
    - `rope`: the Thinker's, over the grid of tokens.
    - `groups`, `regions`, `neighbours`: the Thinker's. `grounds`, `margin`: those of an encoder with codes.
    - `painter_patch`: the Painter takes squares of so many pixels as one, with all their channels.
    - `puzzle_features`: the adapter also sees so many features of each token's part of the puzzle.
    - `puzzle_pixels`: it sees the puzzle's own pixels, as an ordinary ControlNet does.
    - `paints_changes`: the Painter's pictures are the solution less the puzzle, and a solve adds the puzzle to them.
    """

    config: Any  # the arguments, which a subclass keeps before it calls the constructor

    def __init__(
        self,
        *,
        image_size: int = 144,
        image_channels: int = 1,
        grid: int = 9,
        encoder_widths: Sequence[int] = (128, 256, 256),
        encoder_positions: bool = False,
        encoder_timestep: bool = False,
        hidden_size: int = 512,
        num_heads: int = 8,
        num_layers: int = 2,
        h_cycles: int = 3,
        l_cycles: int = 6,
        n_sup: int = 16,
        out_features: int = 11,
        painter_widths: Sequence[int] = (32, 64, 64),
        painter_layers_per_block: int | Sequence[int] = 2,
        bridge: str = "softmax",
        format_version: int = FORMAT_VERSION,
        mlp_t: bool = False,
        expansion: float = 4.0,
        step_size: float = 1.0,
        noise_scale: float = 0.0,
        random_start: Sequence[float] | None = None,
        coupling: str = "controlnet",
        encoder_sees_x_t: bool = True,
        objects: Sequence[int] | None = None,
        hint: int | None = None,
        cpu_precision: str | None = None,
        pixel_range: Sequence[float] = (0.0, 1.0),
        encoder_codes: int = 0,
        rope: str = "1d",
        groups: int | None = None,
        regions: int = 0,
        neighbours: bool = True,
        grounds: int = 1,
        margin: Sequence[int] = (),
        painter_patch: int = 1,
        puzzle_features: int = 0,
        puzzle_pixels: bool = False,
        draft_width: int = 0,
        paints_changes: bool = False,
    ) -> None:
        super().__init__()
        _check_version(format_version)
        if len(pixel_range) != 2 or not pixel_range[0] < pixel_range[1]:
            raise ValueError(f"pixel_range must be the values of black and of white, in that order; got {pixel_range}")
        if hint is not None and (coupling in ("concat", "none") or not encoder_sees_x_t):
            raise ValueError("a hint needs a Painter that can run unsteered, and an encoder that sees x_t")
        is_plain = coupling == "controlnet" and hint is None and not objects
        if (painter_patch != 1 or puzzle_features or puzzle_pixels) and not (
            is_plain and image_size % math.lcm(painter_patch, grid) == 0
        ):
            raise ValueError(
                "painter_patch and seeing the puzzle need a ControlNet, no hint, and whole patches and cells"
            )
        if paints_changes and not (is_plain and tuple(pixel_range) == (0, 1) and not encoder_codes):
            raise ValueError("paints_changes needs a ControlNet, pixels in [0, 1], and no hint, scene or codes")
        if draft_width and (regions or not encoder_codes):
            raise ValueError("draft_width is for an encoder with codes, and puzzles without regions of their own")
        slots, features = objects or (0, 0)
        self.encoder: Any
        if encoder_codes:
            if objects or hint is not None or encoder_positions or encoder_timestep:
                raise ValueError("an encoder with codes takes no scene, hint, position table or timestep")
            if not 2 <= encoder_codes <= out_features:
                raise ValueError(f"encoder_codes must lie between 2 and the {out_features} out_features")
            shape = (image_channels, image_size, hidden_size, grid, tuple(encoder_widths))
            self.encoder = CodeEncoder(*shape, encoder_codes, grounds, regions, num_heads, margin, draft_width)
        elif not objects:
            inputs = (encoder_positions, encoder_timestep, encoder_sees_x_t)
            self.encoder = Encoder(image_channels, hidden_size, grid, tuple(encoder_widths), *inputs)
        elif coupling != "controlnet" or encoder_positions or not encoder_sees_x_t:
            raise ValueError("scenes take the ControlNet coupling, and an encoder that sees x_t and has no positions")
        else:
            shapes = (slots, features, image_channels, hidden_size, grid, encoder_widths[0])
            self.encoder = SceneEncoder(*shapes, encoder_timestep)
        sizes = (hidden_size, num_heads, num_layers, h_cycles, l_cycles, n_sup, out_features)
        options: dict[str, Any] = {"step_size": step_size, "noise_scale": noise_scale, "random_start": random_start}
        mixed = self.encoder.length if mlp_t else None
        options |= {"rope": rope, "board": None if rope == "1d" and not groups else (grid, grid)}
        options |= {"groups": groups, "regions": regions, "neighbours": neighbours}
        self.thinker = Thinker(*sizes, mlp_t_tokens=mixed, expansion=expansion, **options)
        self.thinker.cpu_precision = Options(cpu_precision=cpu_precision).check().cpu_precision
        self.adapter = self._make_adapter(slots)
        self.dead_end_head = DeadEndHead(hidden_size) if encoder_codes else None

    def _make_adapter(self, skipped: int) -> Any:
        own = self.config
        widths, layers = tuple(own.painter_widths), own.painter_layers_per_block
        if own.coupling in ("dit", "none") and own.image_size % own.grid:
            raise ValueError(f"{own.image_size} pixels do not divide into patches for {own.grid} × {own.grid} tokens")
        match own.coupling:
            case "controlnet":
                seen, cell = own.puzzle_features, own.image_size // own.grid
                puzzle_in = nn.Conv2d(own.image_channels, seen, cell, stride=cell) if seen else None
                pixels = (cell, own.image_channels * own.puzzle_pixels)
                shape = (own.out_features + seen, self.painted_shape[1], widths, layers)
                return Adapter(*shape, own.bridge, skipped, own.painter_patch, puzzle_in, pixels)
            case "dit":
                return TokenAdapter(own.out_features, widths[0], layers)
            case "concat":
                return ChannelAdapter(own.out_features, own.image_size)
            case "none":
                return PatchHead(own.out_features, own.image_channels, own.image_size // own.grid)
        raise ValueError(f"coupling must be 'controlnet', 'dit', 'concat' or 'none', got {own.coupling!r}")

    @property
    def picture_shape(self) -> tuple[int, ...]:
        return (self.config.image_channels, self.config.image_size, self.config.image_size)

    @property
    def painted_shape(self) -> tuple[int, ...]:
        """Of a picture as the Painter takes it."""
        (channels, size, _), patch = self.picture_shape, self.config.painter_patch
        return (channels * patch**2, size // patch, size // patch)

    @property
    def puzzle_shape(self) -> tuple[int, ...]:
        objects = self.config.objects
        return (objects[0], objects[1] + PLACE_COLUMNS) if objects else self.picture_shape

    def make_hint(self, painter: Any, scheduler: Any, text: Tensor | None = None) -> Hint | None:
        if (threshold := self.config.hint) is None:
            return None
        if (kind := scheduler.config.prediction_type) != "sample":
            raise ValueError(f"a hint needs a Painter that predicts the clean picture, not prediction_type={kind!r}")
        if not 0 <= threshold < len(scheduler.alphas_cumprod):
            raise ValueError(f"the hint's threshold must be one of the {len(scheduler)} timesteps, got {threshold}")
        bounds = None if self.config.objects else tuple(self.config.pixel_range)
        return Hint(painter, threshold, float(scheduler.alphas_cumprod[threshold]), bounds, text)

    def canvas(self, puzzles: Tensor) -> Tensor | None:
        """What the Painter's pictures are added to."""
        return puzzles if self.config.paints_changes else None

    def finished(self, x: Tensor) -> Tensor:
        """As a solve returns it: pixels are brought to [0, 1], and a scene's latents stay as they are."""
        black, white = self.config.pixel_range
        return x if self.config.objects else ((x - black) / (white - black)).clamp(0, 1)

    @staticmethod
    def check_stored_settings(config: Mapping[str, Any]) -> None:
        """diffusers would drop a setting that it does not know, and build another model."""
        _check_version(config.get("format_version"))
        known = inspect.signature(SteeringModules.__init__).parameters
        if unknown := [name for name in config if name not in known and not name.startswith("_")]:
            raise ValueError(f"this release does not know the setting {unknown[0]}")


def _check_version(version: object) -> None:
    if version != FORMAT_VERSION:
        raise ValueError(f"the model has format version {version}, and this release reads {FORMAT_VERSION}")
