// What the entry points share. No exception may leave the library.
#pragma once

#include <memory>

#include "api.h"

template <class Work>
Status within_memory(Work work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  }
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
