"""RoPE for use inside kernels."""

import triton
import triton.language as tl


@triton.jit
def _repeated(table: tl.tensor, TIMES: tl.constexpr) -> tl.tensor:
    ROWS: tl.constexpr = table.shape[0]
    COLS: tl.constexpr = table.shape[1]
    return table[:, None, :].broadcast_to(ROWS, TIMES, COLS).reshape(ROWS, TIMES * COLS)


@triton.jit
def rotate(x: tl.tensor, cos: tl.tensor, sin: tl.tensor) -> tl.tensor:
    """`x` is (rows, heads × head_dim), and the tables are (rows, head_dim / 2). With −sin it turns back."""
    ROWS: tl.constexpr = x.shape[0]
    HALF: tl.constexpr = cos.shape[1]
    HEADS: tl.constexpr = x.shape[1] // (2 * HALF)
    # Channels j and j + HALF lie in the same thread of an accumulator, so the swap moves no data. The products come
    # first because Triton would otherwise move the accumulator into the layout of the tables.
    first, second = (x * _repeated(sin, 2 * HEADS)).reshape(ROWS, HEADS, 2, HALF).permute(0, 1, 3, 2).split()
    return x * _repeated(cos, 2 * HEADS) + tl.join(-second, first).permute(0, 1, 3, 2).reshape(ROWS, 2 * HEADS * HALF)
