"""Everything of a PaTh but its Painter, as one diffusers model. Saved pipelines name this module: it must not move."""

from collections.abc import Sequence

from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config

from ..engine import Thinker
from ..reference import Adapter, Encoder

FORMAT_VERSION = 1


class Steering(ModelMixin, ConfigMixin):
    """The encoder, the Thinker and the adapter. The defaults are the paper's for Sudoku."""

    @register_to_config
    def __init__(
        self,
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
        painter_layers_per_block: int = 2,
        bridge: str = "softmax",
        format_version: int = FORMAT_VERSION,
    ) -> None:
        super().__init__()
        if format_version != FORMAT_VERSION:
            raise ValueError(f"the model has format version {format_version}, and this release reads {FORMAT_VERSION}")
        self.encoder = Encoder(
            image_channels, hidden_size, grid, tuple(encoder_widths), encoder_positions, encoder_timestep
        )
        self.thinker = Thinker(hidden_size, num_heads, num_layers, h_cycles, l_cycles, n_sup, out_features)
        self.adapter = Adapter(out_features, image_size, tuple(painter_widths), painter_layers_per_block, bridge)
