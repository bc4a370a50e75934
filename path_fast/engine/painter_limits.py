"""Which encoders, adapters and UNets the fused kernels can run."""

from .canvas import Canvas

_STOCK = {
    "time_embedding_type": "positional",
    "act_fn": "silu",
    "resnet_time_scale_shift": "default",
    "downsample_type": "conv",
    "upsample_type": "conv",
    "downsample_padding": 1,
    "mid_block_scale_factor": 1,
    "mid_block_type": "UNetMidBlock2D",
}


def unsupported(canvas: Canvas) -> str | None:
    config = canvas.unet.config
    for name, value in _STOCK.items():
        if config[name] != value:
            return f"the fused Painter needs {name}={value!r}, not {config[name]!r}"
    if other := {*config.down_block_types, *config.up_block_types} - {"DownBlock2D", "UpBlock2D"}:
        return f"the fused Painter has no kernels for {', '.join(sorted(other))}"
    if not set(config.block_out_channels) <= {32, 64} or config.in_channels > 3:
        return "the fused Painter takes widths of 32 or 64 and pictures of up to 3 channels"
    if config.add_attention and config.attention_head_dim not in (8, 16, 32, 64):
        return f"the fused Painter has no attention for heads of {config.attention_head_dim} channels"
    if canvas.adapter.in_channels > 32 or canvas.adapter.training:
        return "the fused adapter takes up to 32 logits a token, in eval mode"
    if not {layer.out_channels for layer in canvas.encoder.pooled} <= {32, 64, 128, 256}:
        return "the fused encoder takes widths of 32, 64, 128 or 256"
    return None
