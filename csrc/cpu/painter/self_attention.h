// The attention of the UNet's mid block, on the Thinker's kernel.
#pragma once

#include "../attention.h"
#include "../team.h"

template <class Precision>
void self_attention(Team& team, const SelfAttention& in) {
  const int tokens = in.tokens, strips = ceil_div(tokens, kStrip);
  const size_t width = in.width;
  using Number = typename Precision::Number;
  const auto *qkv = static_cast<const Number*>(in.qkv), *out = static_cast<const Number*>(in.out);
  Arena arena;
  Attention<Precision> attention;
  arena.allocate([&] { attention.allocate(arena, tokens, in.width / in.heads); });
  int taken = Team::kNone;
  team.for_each(kNested, in.pictures * in.heads * strips, [&](int task) {
    const int picture = task / strips / in.heads, first = picture * tokens + task % strips * kStrip;
    const Range keys{picture * tokens, (picture + 1) * tokens}, queries = keys.within({first, first + kStrip});
    const Range columns = Range{0, in.width}.part(task / strips % in.heads, in.heads);
    if (std::exchange(taken, task / strips) != task / strips) {
      attention.template take<Number>({qkv + width, 3 * width, keys, columns},
                                      {qkv + 2 * width, 3 * width, keys, columns});
    }
    attention.template run<Number>({qkv, 3 * width, queries, columns}, {out, width, queries, columns});
  });
}
