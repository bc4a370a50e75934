#include "../entry.h"

#include "backward.h"
#include "forward.h"

Status path_fast_pack_trainable(const Host* host, PackNetwork* in) {
  return in_floating_format(in->format, [&](auto precision) {
    return pack<TrainableNetwork<decltype(precision)>>(*host, in->weights, in->packed, in->shape);
  });
}

Status path_fast_forward(const Host* host, const Pass* pass) {
  return in_floating_format(pass->network->format, [&](auto precision) {
    return within_memory([&] { return Forward<decltype(precision)>(*host, *pass).run(); });
  });
}

Status path_fast_backward(const Host* host, const Pass* pass) {
  return in_floating_format(pass->network->format, [&](auto precision) {
    return within_memory([&] { return Backward<decltype(precision)>(*host, *pass).run(); });
  });
}

int64_t path_fast_tape_floats(const Shape* shape, Format format, int tokens) {
  return in_floating_format(format,
                            [&](auto precision) { return Tape<decltype(precision)>::floats_a_puzzle(*shape, tokens); });
}
