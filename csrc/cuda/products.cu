// C entry points for the Thinker's products, each with the kernels that it has. They return a cudaError_t.
// kernels/tiles.py lists the same tiles.
#include "dispatch.cuh"

namespace path_fast {

// Tiles are Pipelined<rows, columns, stages, consumers, cluster> or Split<rows, columns, depth>.
template <int kScaleBlock, int kDepth>
using Fp8 = Pipelined<128, 128, 6, 2, 2, kScaleBlock, kDepth>;

// Chooses among the tiles that every product has, and its own.
template <template <int> class Epilogue, class... Own, class... Fields>
cudaError_t multiply(const Product& p, const Fields&... fields) {
  return dispatch<Epilogue, Pipelined<128, 128, 7, 2, 2>, Pipelined<128, 128, 6, 2, 2>, Pipelined<128, 128, 6, 2, 1>,
                  Pipelined<64, 128, 8, 2, 2>, Pipelined<64, 128, 8, 2, 1>, Pipelined<128, 128, 3>,
                  Pipelined<64, 128, 4>, Pipelined<64, 64, 6>, Own...>(p, fields...);
}

extern "C" {

int path_fast_qkv_rope(const Product* p, const float* cos, const float* sin, int tokens) {
  return multiply<QkvRope, Pipelined<64, 256, 5, 2, 2>, Split<16, 64, 512>, Split<32, 64, 512>, Fp8<128, 512>>(
      *p, p->output(p->depth), cos, sin, tokens);
}

int path_fast_swiglu(const Product* p) {
  using WideFp8 = Pipelined<64, 256, 5, 2, 2, 128, 512>;  // its 128 results a row share one scale
  return multiply<SwiGlu, Pipelined<64, 256, 5, 2, 2>, Split<16, 64, 512>, Split<32, 64, 512>, WideFp8>(
      *p, p->output(p->depth));
}

int path_fast_residual_product(const Product* p, const bf16* residual, float* out_squares) {
  return multiply<Residual, Pipelined<64, 32, 8>, Split<16, 32, 512>, Split<32, 32, 512>, Split<16, 32, 1536>,
                  Fp8<64, 512>, Fp8<128, 1536>>(*p, p->output(p->cols), residual, out_squares);
}

int path_fast_swiglu_backward(const Product* p, const bf16* grad) {
  return dispatch<SwiGluBackward, Pipelined<128, 128, 6, 2, 2>>(*p, p->output(p->depth), grad);
}

}  // extern "C"

}  // namespace path_fast
