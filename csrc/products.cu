// C entry points for the Thinker's products, each with the kernels that it has. They return a cudaError_t.
// HOPPER_TILES in kernels/tiles.py lists the same tiles.
#include "dispatch.cuh"

namespace path_fast {

extern "C" {

// Pipelined<rows, columns, stages, consumers, cluster, and in FP8 scale block and depth> and Split<rows, columns, depth>.
int path_fast_qkv_rope(const Product* p, const float* cos, const float* sin, int tokens) {
  return dispatch<QkvRope,
                  Pipelined<128, 128, 7, 2, 2>, Pipelined<128, 128, 6, 2, 2>, Pipelined<128, 128, 6, 2, 1>,
                  Pipelined<64, 256, 5, 2, 2>, Pipelined<64, 128, 8, 2, 2>, Pipelined<64, 128, 8, 2, 1>,
                  Pipelined<128, 128, 3>, Pipelined<64, 128, 4>, Pipelined<64, 64, 6>, Pipelined<64, 64, 4>,
                  Pipelined<128, 192, 5, 2, 2>, Pipelined<128, 192, 5, 2, 1>, Split<16, 64, 512>,
                  Split<32, 64, 512>, Pipelined<128, 128, 6, 2, 2, 128, 512>>(
      *p, p->output(p->depth), cos, sin, tokens);
}

int path_fast_swiglu(const Product* p) {
  return dispatch<SwiGlu,
                  Pipelined<128, 128, 7, 2, 2>, Pipelined<128, 128, 6, 2, 2>, Pipelined<128, 128, 6, 2, 1>,
                  Pipelined<64, 256, 5, 2, 2>, Pipelined<64, 128, 8, 2, 2>, Pipelined<64, 128, 8, 2, 1>,
                  Pipelined<128, 128, 3>, Pipelined<64, 128, 4>, Pipelined<64, 64, 6>, Pipelined<64, 64, 4>,
                  Pipelined<128, 192, 5, 2, 2>, Pipelined<128, 192, 5, 2, 1>, Split<16, 64, 512>,
                  Split<32, 64, 512>, Pipelined<64, 256, 5, 2, 2, 128, 512>, Pipelined<128, 128, 6, 2, 2, 128, 512>>(
      *p, p->output(p->depth));
}

int path_fast_residual_product(const Product* p, const bf16* residual, float* out_squares) {
  return dispatch<Residual,
                  Pipelined<128, 128, 7, 2, 2>, Pipelined<128, 128, 6, 2, 2>, Pipelined<128, 128, 6, 2, 1>,
                  Pipelined<64, 256, 5, 2, 2>, Pipelined<64, 128, 8, 2, 2>, Pipelined<64, 128, 8, 2, 1>,
                  Pipelined<128, 128, 3>, Pipelined<64, 128, 4>, Pipelined<64, 64, 6>, Pipelined<64, 64, 4>,
                  Pipelined<64, 32, 8>, Split<16, 32, 512>, Split<32, 32, 512>, Split<16, 32, 1536>,
                  Pipelined<128, 128, 6, 2, 2, 64, 512>, Pipelined<128, 128, 6, 2, 2, 128, 1536>,
                  Pipelined<128, 128, 6, 2, 2, 64, 1536>>(
      *p, p->output(p->cols), residual, out_squares);
}

int path_fast_swiglu_backward(const Product* p, const bf16* grad) {
  return dispatch<SwiGluBackward, Pipelined<128, 128, 6, 2, 2>>(*p, p->output(p->depth), grad);
}

}  // extern "C"

}  // namespace path_fast
