// The attention of the UNet's mid block, on the Thinker's kernel.
#pragma once

#include "../thinker/heads.h"
#include "../thinker/rows.h"

inline Status self_attention(const Host& host, const SelfAttention& in) {
  const int tokens = in.tokens, width = in.width;
  Arena arena;
  Heads heads;
  Matrix mixed;
  std::vector<Attention> attention(host.threads);
  arena.allocate([&] {
    heads = Heads::allocate(arena, Shape{1, width, 0, in.heads, 0, 0}, tokens);
    mixed = Matrix::allocate(arena, tokens, width);
    for (Attention& each : attention) each.allocate(arena, tokens, width / in.heads);
  });
  return run_together(host, [&](Team& team) {
    for (size_t first = 0; first < size_t(in.pictures) * tokens; first += tokens) {
      for_each_row(team, kNested, {0, tokens}, [&](int row) {
        for (int part = 0; part < 3; ++part) {
          read_row(in.qkv + ((first + row) * 3 + part) * width, width, heads.all.from_column(part * heads.padded()),
                   row);
        }
      });
      attend(team, attention[team.thread], heads, tokens, {0, tokens}, mixed);
      for_each_row(team, kNested, {0, tokens},
                   [&](int row) { write_row(mixed, row, width, in.out + (first + row) * width); });
    }
  });
}
