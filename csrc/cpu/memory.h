// One allocation, carved into all the buffers of a network or of a call.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <thread>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

// Pages from the system. Large mappings ask for huge ones: on small pages, a physically indexed L2 cache fills
// unevenly.
class Mapping {
 public:
  static constexpr size_t kHugePage = 2 << 20;

  explicit Mapping(size_t bytes) {
    const size_t alignment = bytes >= kHugePage / 2 ? kHugePage : 1;
    size = (bytes / alignment + 1) * alignment, mapped_ = size + alignment;
    base_ = mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base_ == MAP_FAILED) throw std::bad_alloc();
    data = static_cast<char*>(base_) + -reinterpret_cast<uintptr_t>(base_) % alignment;
    prefer_huge_pages(data, size);
  }
  Mapping(const Mapping&) = delete;
  ~Mapping() { munmap(base_, mapped_); }

  static void prefer_huge_pages([[maybe_unused]] void* first, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
    const size_t skipped = -reinterpret_cast<uintptr_t>(first) % kHugePage;
    if (bytes < skipped + kHugePage) return;
    madvise(static_cast<char*>(first) + skipped, (bytes - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  }

  char* data;
  size_t size;

 private:
  void* base_;
  size_t mapped_;
};

class Arena {
 public:
  static constexpr size_t kCacheLine = 64;

  // The system clears every page that it hands out, which costs as much as a short call. So the memory of a passing
  // arena stays with its thread, for the next one.
  enum Life { kPassing, kLasting };

  explicit Arena(Life life = kPassing) : life_(life) {}
  ~Arena() {
    if (!mapping_) return;
    guard(mapping_->data, mapping_->size, false);
    if (life_ == kPassing && mapping_->size <= most_kept()) kept() = std::move(mapping_);
  }

  // Calls `lay_out` twice: first to add up what it takes, and then with memory to give, which may hold anything.
  template <class LayOut>
  void allocate(LayOut lay_out) {
    lay_out();
    const bool reuses = life_ == kPassing && kept() && kept()->size >= used_;
    mapping_ = reuses ? std::move(kept()) : std::make_unique<Mapping>(used_);
    guard(mapping_->data, mapping_->size, true);
    used_ = 0;
    lay_out();
  }

  template <class T>
  T* take(size_t count) {
    const size_t first = used_, bytes = count * sizeof(T);
    used_ += (bytes / kCacheLine + 2) * kCacheLine;
    if (!mapping_) return nullptr;
    guard(mapping_->data + first, bytes, false);
    return reinterpret_cast<T*>(mapping_->data + first);
  }

 private:
  static size_t most_kept() {
    static const size_t bytes = std::max(2u, std::thread::hardware_concurrency()) * (size_t{32} << 20);
    return bytes;
  }

  static std::unique_ptr<Mapping>& kept() {
    thread_local std::unique_ptr<Mapping> mapping;
    return mapping;
  }

  // AddressSanitizer is told of the gaps between buffers, or it would see one large block and no overrun. Buffers then
  // start as NaN, so that reading one too early shows as well.
  static void guard([[maybe_unused]] char* first, [[maybe_unused]] size_t bytes, [[maybe_unused]] bool forbidden) {
#ifdef __SANITIZE_ADDRESS__
    if (forbidden) std::memset(first, 0xff, bytes);
    (forbidden ? __asan_poison_memory_region : __asan_unpoison_memory_region)(first, bytes);
#endif
  }

  Life life_;
  std::unique_ptr<Mapping> mapping_;
  size_t used_ = 0;
};
