#include "../entry.h"

#include "backward.h"
#include "forward.h"

Status path_fast_pack_trainable(const Host* host, PackNetwork* in) {
  return pack<TrainableNetwork>(*host, in->weights, in->packed, in->shape);
}

Status path_fast_forward(const Host* host, const Pass* pass) {
  return within_memory([&] { return Forward(*host, *pass).run(); });
}

Status path_fast_backward(const Host* host, const Pass* pass) {
  return within_memory([&] { return Backward(*host, *pass).run(); });
}

int64_t path_fast_tape_floats(const Shape* shape, int tokens) { return Tape::floats_a_puzzle(*shape, tokens); }
