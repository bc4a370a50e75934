// What the entry points share. No exception may leave the library.
#pragma once

#include <memory>

#include "precision.h"

template <class Work>
Status within_memory(Work work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  }
}

// Calls `work` with a value of the type that stands for fp32 or bf16. The caller knows whether this set has the latter.
template <class Work>
auto in_floating_format(Format format, Work work) {
  return format == kBf16 ? work(Bf16{}) : work(Fp32{});
}

template <class Kind, class Weights, class... Settings>
Status pack(const Host& host, Weights weights, Packed*& result, Settings... settings) {
  return within_memory([&] {
    auto packed = std::make_unique<Kind>(settings...);
    const Status status = packed->pack(host, weights);
    if (status == kDone) result = packed.release();
    return status;
  });
}
