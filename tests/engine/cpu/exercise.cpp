// Calls every entry point on awkward sizes and prints the results, for builds that cannot run inside Python.
// Each result is a line: its name, then its numbers. Buffers have their exact size, so a sanitizer sees any overrun.
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <deque>
#include <string>
#include <vector>

#include "api.h"

using Floats = std::vector<float>;

const Host kHost{3, 2};

uint32_t state = 1;

// Uniform, with this deviation, and the same on every platform. They last until the program ends.
float* drawn(size_t count, float deviation = 1) {
  static std::deque<Floats> kept;
  for (float& value : kept.emplace_back(count)) {
    state = state * 1664525 + 1013904223;
    value = (float(state >> 8) * 0x1p-23f - 1) * 1.732f * deviation;
  }
  return kept.back().data();
}

// A picture. In bf16 it has the upper halves of the numbers that it would have in fp32, rounded.
void* drawn_in(Format format, size_t count) {
  static std::deque<std::vector<uint16_t>> kept;
  float* values = drawn(count);
  if (format == kFp32) return values;
  for (uint16_t& half : kept.emplace_back(count)) {
    uint32_t bits;
    std::memcpy(&bits, values++, sizeof bits);
    half = (bits + 0x8000) >> 16;
  }
  return kept.back().data();
}

Floats floats_of(Format format, const void* picture, size_t count) {
  Floats values(count);
  const size_t bytes = format == kFp32 ? 4 : 2;
  for (size_t i = 0; i < count; ++i) {
    std::memcpy(reinterpret_cast<char*>(&values[i] + 1) - bytes, static_cast<const char*>(picture) + i * bytes, bytes);
  }
  return values;
}

std::string prefix_of(Format format) { return format == kFp32 ? "fp32/" : format == kBf16 ? "bf16/" : "int8/"; }

void print(const std::string& name, const Floats& values) {
  std::printf("%s", name.c_str());
  for (float value : values) std::printf(" %.9g", value);
  std::printf("\n");
}

void thinker(const std::string& name, Shape shape, int puzzles, int tokens, const std::vector<Format>& formats) {
  const int width = shape.width, mixer = shape.mixer_inner;
  std::vector<const float*> weights;
  std::vector<Floats> grads;
  const auto add = [&](int rows, int columns) {
    weights.push_back(drawn(rows * columns, 1 / std::sqrt(float(columns))));
    grads.emplace_back(rows * columns, NAN);
  };
  for (int layer = 0; layer < shape.layers; ++layer) {
    shape.heads ? add(3 * width, width) : add(2 * mixer, tokens);
    shape.heads ? add(width, width) : add(tokens, mixer);
    add(2 * shape.inner, width), add(width, shape.inner);
  }
  const size_t size = puzzles * tokens * width, angles = shape.heads ? tokens * width / shape.heads / 2 : 0;
  const Batch batch{puzzles, tokens, drawn(angles, 0.5f), drawn(angles, 0.5f)};
  const float *c = drawn(size), *y = drawn(size), *z = drawn(size);

  for (Format format : formats) {
    const std::string prefix = prefix_of(format) + name;
    const uint8_t in_fp32[] = {0, 0, 0, 0, 1, 0, 1, 0};  // the second block's, if there is one
    PackNetwork packing{shape, format, weights.data(), in_fp32};
    path_fast_pack_network(&kHost, &packing);
    Floats y_out(size, NAN), z_out(size, NAN), out(size, NAN);
    const Think think{packing.packed,
                      packing.packed,
                      {1e-5f, 1, 0},
                      {1e-5f, 0.9f, 0.1f},
                      batch,
                      1,
                      2,
                      c,
                      y,
                      z,
                      y_out.data(),
                      z_out.data(),
                      0,
                      0,
                      7};
    const Pass pass{packing.packed, batch, 1e-5f, c, out.data(), nullptr, nullptr};
    path_fast_think(&kHost, &think);
    path_fast_apply(&kHost, &pass);
    path_fast_free(packing.packed);
    print(prefix + "/y", y_out), print(prefix + "/applied", out);
    if (format == kInt8) continue;

    path_fast_pack_trainable(&kHost, &packing);
    Floats c_grad(size, NAN), tape(puzzles * path_fast_tape_floats(&shape, format, tokens), NAN);
    std::vector<float*> places;
    for (Floats& grad : grads) places.push_back(grad.data());
    const Pass forward{packing.packed, batch, 1e-5f, c, out.data(), tape.data()};
    path_fast_forward(&kHost, &forward);
    for (int accumulate : {0, 1}) {
      const Pass backward{packing.packed, batch, 1e-5f, y, c_grad.data(), tape.data(), places.data(), accumulate};
      path_fast_backward(&kHost, &backward);
    }
    path_fast_free(packing.packed);
    print(prefix + "/forward", out), print(prefix + "/gradient", c_grad);
    for (size_t i = 0; i < grads.size() && tokens > 1; ++i) print(prefix + "/weight" + std::to_string(i), grads[i]);
  }
}

void groups(const std::string& name, GroupShape shape, int puzzles) {
  const int features = shape.features, inner = shape.inner;
  float* table = drawn(shape.groups * shape.tokens, 0.3f);
  for (int i = 0; i < shape.groups * shape.tokens; ++i) table[i] *= table[i] > 0 && i >= shape.tokens;
  std::vector<const float*> weights{table};
  size_t floats = shape.tokens * ((shape.groups - 1) / kGroupMultiple + 1) * kGroupMultiple;
  const auto add = [&](int rows, int columns) {
    weights.push_back(drawn(rows * columns, 0.5f / std::sqrt(float(columns))));
    floats += rows * columns;
  };
  for (int layer = 0; layer < shape.layers; ++layer) {
    add(shape.groups + 1, features);
    for (int mlp = 0; mlp < 2; ++mlp) add(2 * inner, features), add(2 * inner, features), add(features, inner);
    if (shape.columns) add(features, 9 * features);
  }
  const size_t size = puzzles * shape.tokens * shape.heads * features;
  Floats regions(puzzles * shape.tokens), y(size, NAN), z(size, NAN), c_grad(size, NAN), grads(puzzles * floats, NAN);
  for (size_t i = 0; i < regions.size(); ++i) regions[i] = i % (shape.regions + 2);
  GroupThink think{shape, weights.data(), 1e-5f, puzzles, 2, 1, drawn(size), drawn(size), drawn(size), regions.data(), y.data(), z.data()};
  path_fast_group_think(&kHost, &think);
  think.rounds = 1, think.y_grad = drawn(size), think.z_grad = drawn(size);
  think.c_grad = c_grad.data(), think.weight_grads = grads.data();
  path_fast_group_think(&kHost, &think);
  print("fp32/" + name + "/y", y), print("fp32/" + name + "/gradient", c_grad), print("fp32/" + name + "/weights", grads);

  constexpr int kOutputs = 17;  // with the dead end, two vectors of the widest kind
  const int64_t source = 0, target = puzzles - 1;
  std::vector<int64_t> answers(shape.tokens);
  Floats logits(shape.tokens * kOutputs, NAN), first(shape.tokens, NAN), second = first, numbers(2, NAN);
  const GroupAdvance advance{
      {shape, weights.data(), 1e-5f, 1, 1, 1, think.c, y.data(), z.data(), regions.data(), y.data(), z.data()},
      &source, &target, drawn(shape.heads * features * 2 * kGroupMultiple, 0.1f), kOutputs,
      logits.data(), answers.data(), first.data(), second.data(), &numbers[0], &numbers[1]};
  path_fast_group_advance(&kHost, &advance);
  print("fp32/" + name + "/logits", logits), print("fp32/" + name + "/likeliest", first);
  print("fp32/" + name + "/runner_up", second), print("fp32/" + name + "/dead_end_and_movement", numbers);
}

Packed* filter(FilterShape shape, Format format = kFp32) {
  PackFilter packing{shape, format, drawn(shape.outputs * shape.inputs * shape.side * shape.side, 0.1f), nullptr};
  path_fast_pack_filter(&kHost, &packing);
  return packing.packed;
}

int parts_of(int pixels) { return (pixels - 1) / (kBlockSide * kMomentRows) + 1; }

enum Fused { kNothing, kResnet, kEnlarged, kPooled };

void conv(const std::string& name, FilterShape shape, int height, int width, Fused fused, Format format) {
  state = 1;
  const auto picture = [&](size_t count) { return drawn_in(format, count); };
  const int pictures = height * width < 100 ? 7 : 2, skip = fused == kResnet ? 32 : 0, pixels = height * width;
  const int upsample = fused == kEnlarged, pool = fused == kPooled;
  Source source{picture(pictures * pixels * (shape.inputs - skip)),
                nullptr,
                nullptr,
                nullptr,
                height,
                width,
                shape.inputs - skip,
                skip,
                0,
                upsample};
  if (skip) source.skip = picture(pictures * pixels * skip), source.control = picture(pixels * skip);
  const Source raw = source;
  Floats affine(pictures * 2 * shape.inputs, NAN);
  if (skip) {
    const int parts = parts_of(pixels);
    Floats of_x(pictures * parts * 2 * source.x_channels, NAN), of_skip(pictures * parts * 2 * skip, NAN);
    const Combine x{source.x, nullptr, nullptr, nullptr, pictures, pixels, source.x_channels, 0, nullptr, of_x.data(), format};
    const Combine steered{source.skip, nullptr, nullptr, source.control, pictures, pixels, skip, 0, nullptr, of_skip.data(), format};
    const GroupAffine norm{{of_x.data(), parts, source.x_channels},
                           {of_skip.data(), parts, skip},
                           drawn(shape.inputs),
                           drawn(shape.inputs),
                           pictures,
                           pixels,
                           32,
                           1e-5f,
                           affine.data()};
    path_fast_combine(&kHost, &x), path_fast_combine(&kHost, &steered), path_fast_group_affine(&kHost, &norm);
    source.affine = affine.data();
  }
  const int down = ((height << upsample) - 1) / shape.stride + 1, across = ((width << upsample) - 1) / shape.stride + 1;
  const int blocks = ((down - 1) / kMomentRows + 1) * ((across - 1) / kBlockSide + 1);
  const size_t size = pictures * (down >> pool) * (across >> pool) * shape.outputs;
  Floats moments(pictures * blocks * 2 * shape.outputs, NAN);
  Packed *main = filter(shape, format), *shortcut = skip ? filter({shape.outputs, shape.inputs, 1, 1}, format) : nullptr;
  Conv call{main, shortcut, source, raw, drawn(shape.outputs), drawn(shape.outputs)};
  call.pictures = pictures, call.height = down, call.width = across, call.out = picture(size);
  if (pool) call.ending = kSiluPool;
  if (!pool) call.residual = picture(size), call.moments = moments.data();
  path_fast_conv(&kHost, &call);
  path_fast_free(main), path_fast_free(shortcut);
  print(prefix_of(format) + name, floats_of(format, call.out, size));
  if (!pool) print(prefix_of(format) + name + "/moments", moments);
}

void layer_gradients(int pictures, int height, int width) {
  constexpr int kInputs = 96, kOutputs = 19, kShares = 2;
  const int pixels = height * width, parts = parts_of(pixels);
  const Source x{drawn(pictures * pixels * kInputs), nullptr, nullptr, nullptr, height, width, kInputs};
  const Source grad{drawn(pictures * pixels * kOutputs), nullptr, nullptr, nullptr, height, width, kOutputs};
  Floats of_filter(kShares * kInputs * 9 * kOutputs, NAN), moments(pictures * parts * 2 * kInputs, NAN), sums = moments;
  Floats affine(pictures * 2 * kInputs, NAN), of_norm = affine, x_grad(pictures * pixels * kInputs, NAN);
  const FilterGradient filter{x, grad, pictures, kShares, of_filter.data()};
  const Combine measure{x.x, nullptr, nullptr, nullptr, pictures, pixels, kInputs, 0, nullptr, moments.data()};
  const GroupAffine norm{{moments.data(), parts, kInputs}, {}, drawn(kInputs), drawn(kInputs), pictures, pixels, 8, 1e-5f, affine.data()};
  const NormGradient backward{norm, static_cast<const float*>(x.x), drawn(x_grad.size()), x_grad.data(), of_norm.data(), sums.data()};
  path_fast_filter_gradient(&kHost, &filter);
  path_fast_combine(&kHost, &measure), path_fast_group_affine(&kHost, &norm), path_fast_norm_gradient(&kHost, &backward);
  const std::string name = "fp32/layers-of-" + std::to_string(pixels);
  print(name + "/filter", of_filter), print(name + "/norm", of_norm), print(name + "/x", x_grad);
}

void classifier(const std::string& name, const std::vector<Layer>& layers, int pictures, int height, int width) {
  std::vector<const float*> weights;
  for (const auto& [shape, ending] : layers) {
    const int depth = shape.inputs * shape.side * shape.side;
    weights.push_back(drawn(shape.outputs * depth, 1 / std::sqrt(float(depth))));
    weights.push_back(drawn(shape.outputs));
  }
  PackClassifier packing{layers.data(), int(layers.size()), weights.data(), nullptr};
  path_fast_pack_classifier(&kHost, &packing);
  Floats out(pictures * layers.back().shape.outputs, NAN);
  const float* in = drawn(pictures * height * width * layers[0].shape.inputs);
  const Classify call{packing.packed, in, pictures, height, width, out.data()};
  path_fast_classify(&kHost, &call);
  path_fast_free(packing.packed);
  print("fp32/" + name, out);
}

// Enlarge, convolve, add a picture that all share, and attend to a linear layer of that sum's norm.
void replay(int pictures) {
  constexpr int kSide = 3, kCode = 5, kSize = 7, kPixels = kSize * kSize, kWidth = 32, kWhole = kPixels * kWidth;
  constexpr int kMostAPass = 2, kSecond = 3 * kWhole, kMoments = kSecond + kWhole, kAffine = kMoments + 4 * kWidth;
  enum { kIn, kShared, kOut };
  const Enlarge enlarge{nullptr, 0, kSide, kCode, kSize, nullptr};
  Conv conv{filter({kWidth, kCode, 3, 1})}, linear{filter({3 * kWidth, kWidth, 1, 1})};
  for (Conv* each : {&conv, &linear}) each->height = each->width = each->source.height = each->source.width = kSize;
  conv.source.x_channels = kCode, linear.source.x_channels = kWidth, linear.source.linear = 1;
  const Combine combine{nullptr, nullptr, drawn(kWidth), nullptr, 0, kPixels, kWidth};
  const GroupAffine norm{{nullptr, 1, kWidth}, {}, drawn(kWidth), drawn(kWidth), 0, kPixels, 8, 1e-5f};
  const SelfAttention attention{nullptr, 0, kPixels, kWidth, 4};
  std::vector<Link> links[] = {
      {{offsetof(Enlarge, in), kIn, 0}, {offsetof(Enlarge, out), kInScratch, 0}},
      {{offsetof(Conv, source.x), kInScratch, 0}, {offsetof(Conv, out), kInScratch, kSecond}},
      {{offsetof(Combine, values), kInScratch, kSecond},
       {offsetof(Combine, addend), kShared, 1},
       {offsetof(Combine, out), kInScratch, kSecond},
       {offsetof(Combine, moments), kInScratch, kMoments}},
      {{offsetof(GroupAffine, x.sums), kInScratch, kMoments}, {offsetof(GroupAffine, affine), kInScratch, kAffine}},
      {{offsetof(Conv, source.x), kInScratch, kSecond},
       {offsetof(Conv, source.affine), kInScratch, kAffine},
       {offsetof(Conv, out), kInScratch, 0}},
      {{offsetof(SelfAttention, qkv), kInScratch, 0}, {offsetof(SelfAttention, out), kOut, 0}}};
  for (std::vector<Link>& each : links) {
    for (Link& link : each) link.offset *= sizeof(float);
  }
  Step steps[] = {{kEnlarge, &enlarge},  {kConv, &conv},   {kCombine, &combine},
                  {kGroupAffine, &norm}, {kConv, &linear}, {kSelfAttention, &attention}};
  for (int i = 0; i < 6; ++i) steps[i].links = links[i].data(), steps[i].link_count = links[i].size();
  const int floats = kAffine + 2 * kWidth, given = kSide * kSide * kCode;
  Floats out(pictures * kWhole, NAN), scratch(std::min(pictures, kHost.threads * kMostAPass) * floats, NAN);
  const auto buffer = [](float* data, int step) { return Buffer{reinterpret_cast<char*>(data), step * 4}; };
  const Buffer buffers[] = {buffer(drawn(pictures * given), given), buffer(drawn(1 + kWhole), 0), buffer(out.data(), kWhole)};
  const Replay call{steps, 6, buffers, pictures, kMostAPass, reinterpret_cast<char*>(scratch.data()), floats * 4};
  path_fast_replay(&kHost, &call);
  for (const Conv* each : {&conv, &linear}) path_fast_free(const_cast<Packed*>(each->filter));
  print("fp32/replay-of-" + std::to_string(pictures), out);
}

int main(int arguments, char**) {
  std::vector<Format> formats{kFp32, kInt8};
  if (arguments > 1) formats.push_back(kBf16);
  thinker("narrow", {2, 6, 5, 3, 0, 0}, 5, 1, formats);
  thinker("heads-of-24", {1, 72, 43, 3, 0, 0}, 5, 81, formats);
  thinker("two-slices", {1, 200, 555, 10, 0, 0}, 1, 19, formats);
  thinker("long", {1, 32, 64, 2, 0, 0}, 1, 266, formats);
  thinker("mlp-t", {2, 37, 50, 0, 97, 43}, 5, 97, formats);

  groups("groups", {1, 7, 9, 16, 32, 17, 0, 0}, 4);
  groups("neighbours", {2, 15, 2, 48, 16, 3, 2, 5}, 2);

  for (Format format : formats) {
    if (format == kInt8) continue;
    conv("thin-in", {32, 3, 3, 1}, 1, 2, kNothing, format);
    conv("thin-out", {3, 32, 3, 1}, 9, 26, kNothing, format);
    conv("strided", {32, 32, 3, 2}, 7, 51, kNothing, format);
    conv("resnet", {32, 96, 3, 1}, 25, 27, kResnet, format);
    conv("enlarged", {32, 32, 3, 1}, 3, 13, kEnlarged, format);
    conv("pooled", {64, 2, 3, 1}, 7, 27, kPooled, format);
    conv("small", {40, 96, 3, 1}, 5, 9, kResnet, format);
    conv("five", {19, 3, 5, 1}, 25, 24, kNothing, format);
    constexpr int kMixed = 2 * 149 * 32, kEnlargedSize = 7 * 7 * 5;
    const SelfAttention attention{drawn_in(format, 3 * kMixed), 2, 149, 32, 4, format, drawn_in(format, kMixed)};
    const Enlarge enlarge{drawn_in(format, 3 * 3 * 5), 1, 3, 5, 7, drawn_in(format, kEnlargedSize), format};
    path_fast_self_attention(&kHost, &attention), path_fast_enlarge(&kHost, &enlarge);
    print(prefix_of(format) + "attention", floats_of(format, attention.out, kMixed));
    print(prefix_of(format) + "bilinear", floats_of(format, enlarge.out, kEnlargedSize));
  }

  layer_gradients(7, 5, 6), layer_gradients(1, 27, 25);

  classifier("classifier",
             {{{20, 3, 5, 1}, kReluPool}, {{33, 20, 3, 1}, kRelu}, {{35, 396, 1, 1}, kRelu}, {{9, 35, 1, 1}, kPlain}},
             59, 7, 9);

  replay(2), replay(11);

  const void* buffers[] = {drawn(5000), drawn(3)};
  const int64_t bytes[] = {20000, 11};
  std::vector<uint64_t> hashes(2 * 3);
  const Fingerprint fingerprint{buffers, bytes, 2, hashes.data()};
  path_fast_fingerprint(&kHost, &fingerprint);
}
