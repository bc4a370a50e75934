// Sums from cells into groups and back. A trained table is nearly empty, so only its other entries are visited.
#pragma once

#include <vector>

#include "../api.h"
#include "rows.h"

namespace groups {

// A matrix in compressed rows.
class Sparse {
 public:
  template <class Entry>
  Sparse(int rows, int columns, Entry entry) {
    for (int row = 0; row < rows; ++row) {
      starts_.push_back(terms_.size());
      for (int column = 0; column < columns; ++column) {
        if (const float weight = entry(row, column); weight != 0) terms_.push_back({column, weight});
      }
    }
    starts_.push_back(terms_.size());
  }

  // out = this × right + addend. The last may be null, or `out`.
  FLAT void multiply(const float* right, int width, const float* addend, float* out) const {
    for (size_t row = 0; row + 1 < starts_.size(); ++row) {
      const Term *first = terms_.data() + starts_[row], *end = terms_.data() + starts_[row + 1];
      in_tiles<8>(width / kLanes, [&](int vector, auto count) {
        constexpr int kVectors = count;
        const size_t column = vector * kLanes, place = row * width + column;
        Floats sums[kVectors];
        UNROLLED for (int v = 0; v < kVectors; ++v) sums[v] = addend ? load(addend + place + v * kLanes) : Floats{};
        for (const Term* term = first; term < end; ++term) {
          const float* source = right + size_t(term->column) * width + column;
          UNROLLED for (int v = 0; v < kVectors; ++v) {
            sums[v] = multiply_add(splat(term->weight), load(source + v * kLanes), sums[v]);
          }
        }
        UNROLLED for (int v = 0; v < kVectors; ++v) store(out + place + v * kLanes, sums[v]);
      });
    }
  }

 private:
  struct Term {
    int column;
    float weight;
  };

  std::vector<size_t> starts_;
  std::vector<Term> terms_;
};

// The table's groups, followed by a puzzle's own regions. `regions` has each cell's, or −1.
class Table {
 public:
  // An empty group changes no result, but has a gradient.
  Table(const GroupShape& shape, const float* table, bool keeps_empty)
      : shape_(shape),
        width_(shape.heads * shape.features),
        kept_(kept(shape, table, keeps_empty)),
        by_group_(learned(), shape.tokens, [&](int group, int cell) { return entry(table, group, cell); }),
        by_cell_(shape.tokens, learned(), [&](int cell, int group) { return entry(table, group, cell); }) {}

  int learned() const { return kept_.size(); }
  int size() const { return learned() + shape_.regions; }

  // All regions share the last.
  int bias_of(int group) const { return group < learned() ? kept_[group] : shape_.groups; }

  void gather(const float* cells, const int* regions, float* groups) const {
    by_group_.multiply(cells, width_, nullptr, groups);
    std::fill_n(groups + size_t(learned()) * width_, size_t(shape_.regions) * width_, 0.0f);
    for_each_member(regions, [&](size_t cell, size_t own) { add(groups + own, cells + cell, width_, groups + own); });
  }

  void scatter(const float* groups, const int* regions, const float* addend, float* cells) const {
    by_cell_.multiply(groups, width_, addend, cells);
    for_each_member(regions, [&](size_t cell, size_t own) { add(cells + cell, groups + own, width_, cells + cell); });
  }

 private:
  static std::vector<int> kept(const GroupShape& shape, const float* table, bool keeps_empty) {
    std::vector<int> groups;
    for (int group = 0; group < shape.groups; ++group, table += shape.tokens) {
      if (keeps_empty || std::any_of(table, table + shape.tokens, [](float x) { return x != 0; })) {
        groups.push_back(group);
      }
    }
    return groups;
  }

  float entry(const float* table, int group, int cell) const {
    return table[size_t(kept_[group]) * shape_.tokens + cell];
  }

  template <class Work>
  INLINE void for_each_member(const int* regions, Work work) const {
    for (int cell = 0; cell < shape_.tokens; ++cell) {
      if (regions[cell] >= 0) work(size_t(cell) * width_, size_t(learned() + regions[cell]) * width_);
    }
  }

  const GroupShape shape_;
  const int width_;
  const std::vector<int> kept_;
  const Sparse by_group_, by_cell_;
};

}  // namespace groups
