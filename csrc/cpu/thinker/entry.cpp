// Inference. Of the four parts of a library, only this one uses int8 instructions.
#include "../entry.h"

#include "../fingerprint.h"
#include "../peak.h"
#include "recursion.h"

namespace {

template <class Work>
auto in_format(Format format, Work work) {
  return format == kInt8 ? work(Int8{}) : in_floating_format(format, work);
}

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

Status path_fast_fingerprint(const Host* host, const Fingerprint* in) {
  return within_memory([&] { return Fingerprinter::run(*host, *in); });
}

Status path_fast_pack_network(const Host* host, PackNetwork* in) {
  return in_format(in->format, [&](auto precision) {
    return pack<Network<decltype(precision)>>(*host, in->weights, in->packed, in->shape, in->in_fp32);
  });
}

Status path_fast_think(const Host* host, const Think* think) {
  return in_format(think->z_network->format, [&](auto precision) {
    return within_memory([&] { return Recursion<decltype(precision)>(*host, *think).run(); });
  });
}

Status path_fast_apply(const Host* host, const Pass* pass) {
  return in_format(pass->network->format, [&](auto precision) {
    return within_memory([&] { return apply_network<decltype(precision)>(*host, *pass); });
  });
}
