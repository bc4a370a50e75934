"""SiLU for use inside kernels."""

import triton
import triton.language as tl


@triton.jit
def silu(x: tl.tensor, OUT_DTYPE: tl.constexpr) -> tl.tensor:
    """`x` is fp32. The hardware tanh needs one special-function slot where a sigmoid needs two."""
    if tl.bfloat16 == OUT_DTYPE:  # its error of 2^-11 is hidden by bf16's rounding, but not by fp16's
        half = 0.5 * x
        tanh = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [half], tl.float32, True, 1)
        return half * tanh + half
    else:
        return x * tl.sigmoid(x)
