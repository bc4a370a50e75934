// Inference. Of the four parts of a library, only this one uses int8 and bf16 instructions.
#include "../entry.h"

#include "../peak.h"
#include "recursion.h"

namespace {

// Calls `work` with a value of the type that stands for `format`. The caller knows whether this set has bf16.
template <class Work>
auto in_format(Format format, Work work) {
#ifdef HAS_BF16
  if (format == kBf16) return work(Bf16{});
#endif
  return format == kInt8 ? work(Int8{}) : work(Fp32{});
}

Format format_of(const Packed* network) { return static_cast<const PackedNetwork*>(network)->format; }

}  // namespace

int path_fast_start() {
#ifdef HAS_MATRIX_UNIT
  return MatrixUnit::request();
#else
  return true;
#endif
}

void path_fast_free(Packed* packed) { delete packed; }

double path_fast_peak(const Host* host, Format format) {
  return in_format(format, [&](auto precision) { return peak_rate<decltype(precision)>(*host); });
}

Status path_fast_pack_network(const Host* host, PackNetwork* in) {
  return in_format(in->format, [&](auto precision) {
    return pack<Network<decltype(precision)>>(*host, in->weights, in->packed, in->shape, in->format);
  });
}

Status path_fast_think(const Host* host, const Think* think) {
  return in_format(format_of(think->z_network), [&](auto precision) {
    return within_memory([&] { return Recursion<decltype(precision)>(*host, *think).run(); });
  });
}

Status path_fast_apply(const Host* host, const Pass* pass) {
  return in_format(format_of(pass->network), [&](auto precision) {
    return within_memory([&] { return apply_network<decltype(precision)>(*host, *pass); });
  });
}
