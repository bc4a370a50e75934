// The library's C interface. kernels/cpu/api.py mirrors these types. All tensors are contiguous, and in fp32
// unless they are pictures.
#pragma once

#include <cstdint>

enum Status : int { kDone, kInterrupted, kOutOfMemory };
enum Format : int { kFp32, kBf16, kInt8 };

// What the time of a call is booked to.
enum Stage : int {
  kQkv,
  kAttention,
  kOut,
  kTokenMlp,
  kGateUp,
  kDown,
  kNorm,
  kEncode,
  kWeightGradient,
  kPack,
  kGroups,
  kStages,
  kNested
};

// A task that has run, for simulations of more cores than there are.
struct TaskTime {
  int64_t region, job, phase;  // a region is one `run_jobs`
  int64_t seats, nanoseconds;
};

struct Trace {
  TaskTime* tasks;
  int64_t room, count, regions;  // `count` goes on when the room is full
};

// What the library borrows from its process, so that it links neither Python nor OpenMP. Any pointer may be null.
struct Host {
  int threads;
  int cores;                                                     // that the process may run on
  void (*parallel)(void (*)(void*), void*, unsigned, unsigned);  // GOMP_parallel, for the threads that PyTorch has
  void* (*save_thread)();                                        // PyEval_SaveThread
  void (*restore_thread)(void*);                                 // PyEval_RestoreThread
  int (*check_signals)();                                        // PyErr_CheckSignals
  int64_t* nanoseconds;                                          // kStages counters, summed over the threads
  Trace* trace;  // with it, the calling thread does all the tasks that were planned for `threads`
};

struct Packed;  // weights in the engine's own layout

#define EXPORT extern "C" __attribute__((visibility("default")))

// Whether the operating system lets this process use the instruction set.
EXPORT int path_fast_start();
EXPORT void path_fast_free(Packed*);

// Does nothing but multiply in registers, on every thread, and gives the operations a second. 0 for a matrix unit.
EXPORT double path_fast_peak(const Host*, Format);

// Two numbers for each kFingerprintBytes of each buffer, or part of so many.
constexpr int kFingerprintBytes = 16 << 10;

struct Fingerprint {
  const void* const* buffers;
  const int64_t* bytes;
  int count;
  uint64_t* out;
};

EXPORT Status path_fast_fingerprint(const Host*, const Fingerprint*);

// The Thinker

struct Shape {
  int layers, width, inner;
  int heads;                      // 0 for MLP-T
  int mixer_tokens, mixer_inner;  // 0 for attention
};

struct PackNetwork {
  Shape shape;
  Format format;
  const float* const* weights;  // four a layer, as PyTorch stores them: into and out of the token mixer, then the MLP
  const uint8_t* in_fp32;       // for each of those, whether int8 leaves it wide; or null
  Packed* packed;               // the result
};

struct Batch {
  int puzzles, tokens;
  const float *cos, *sin;  // (tokens, head_dim / 2); null for MLP-T
};

// What an update z ← z + λ(f(z + injection) − z) + βε needs besides weights.
struct Dynamics {
  float norm_eps, step_size, noise_scale;
};

struct Think {
  const Packed *z_network, *y_network;  // of one shape but for their layers, and of one format
  Dynamics z_dynamics, y_dynamics;
  Batch batch;
  int rounds, l_cycles;
  const float *c, *y, *z;  // (puzzles, tokens, width)
  float *y_out, *z_out;
  float eps, smallest_normal;  // of the caller's dtype. States are rounded to it, so a think can be cut in two anywhere
  uint64_t seed;
};

// One call of a network, forward or backward.
struct Pass {
  const Packed* network;
  Batch batch;
  float norm_eps;
  const float* in;  // (puzzles, tokens, width): the input, or the gradient of the result
  float* out;
  float* tape;                 // (puzzles, path_fast_tape_floats); not for path_fast_apply
  float* const* weight_grads;  // shaped like the weights
  int accumulate;              // 1 adds to what those hold
};

EXPORT Status path_fast_pack_network(const Host*, PackNetwork*);
EXPORT Status path_fast_think(const Host*, const Think*);
EXPORT Status path_fast_apply(const Host*, const Pass*);

// Training, in fp32 or bf16.
EXPORT Status path_fast_pack_trainable(const Host*, PackNetwork*);
EXPORT Status path_fast_forward(const Host*, const Pass*);
EXPORT Status path_fast_backward(const Host*, const Pass*);
EXPORT int64_t path_fast_tape_floats(const Shape*, Format, int tokens);

// The Thinker whose cells talk through groups, in fp32.

constexpr int kGroupMultiple = 16;  // of the features and of the inner size

struct GroupShape {
  int layers, tokens, heads, features, inner, groups, regions;
  int columns;  // of the board; 0 without the convolution
};

// It fills y_out and z_out. Given `weight_grads`, it takes one round and fills the last two instead.
struct GroupThink {
  GroupShape shape;
  const float* const* weights;  // the table, and for each layer: the groups' bias, two MLPs of three, the convolution
  float norm_eps;
  int puzzles, rounds, l_cycles;
  const float *c, *y, *z;  // (puzzles, tokens, heads, features)
  const float* regions;    // (puzzles, tokens): each cell's, counted from 1. Null if the shape has none
  float *y_out, *z_out;
  const float *y_grad, *z_grad;
  float* c_grad;
  float* weight_grads;  // a row a puzzle. The table's is (tokens, groups rounded up to kGroupMultiple)
};

// A think on a pool of states. Row i goes on from slot sources[i], with the c and regions of slot targets[i], and
// leaves its state there. No row's target may be another's source or target. The readout has a row for each.
struct GroupAdvance {
  GroupThink think;  // c, y, z and regions are the pool, and y_out and z_out are y and z
  const int64_t *sources, *targets;
  const float* heads;  // (width, outputs + 1 rounded up to kGroupMultiple): the logits', then the dead end's
  int outputs;
  float* logits;                 // (rows, tokens, outputs)
  int64_t* answers;              // (rows, tokens): the likeliest output
  float *likeliest, *runner_up;  // (rows, tokens): its probability, and the next one's
  float *dead_ends, *movements;  // (rows): log mean exp over the tokens; the largest RMS change of a token of y
};

EXPORT Status path_fast_group_think(const Host*, const GroupThink*);
EXPORT Status path_fast_group_advance(const Host*, const GroupAdvance*);

// The Painter. Pictures are channels last, with a multiple of 32 channels. Only a convolution with stride 1 takes any
// other number: as its outputs, or as inputs that have no skip and no norm. A side of 5 takes neither of those.
// They are stored in the format of the call, or of its filter: fp32 or bf16.

constexpr int kBlockSide = 24, kMomentRows = 4;  // a convolution gives moments for parts of at most 24 × 4 pixels

struct FilterShape {
  int outputs, inputs, side, stride;  // the side is 1, 3 or 5, and the padding keeps the picture's size at stride 1
};

struct PackFilter {
  FilterShape shape;
  Format format;  // with up to three inputs, or a side of 5, it multiplies in fp32 all the same
  const float* weight;
  Packed* packed;  // the result
};

// Stands for silu(concat(x, skip + control) × scale + shift), or without `affine` for the concatenation.
struct Source {
  const void *x, *skip, *control;
  const float* affine;  // (pictures, 2, channels): the scales, then the shifts
  int height, width, x_channels, skip_channels;
  int control_step;  // 0 if all pictures share one control, else 1
  int upsample;      // 1 doubles both sides of a source that is x alone
  int linear;        // 1 leaves out the SiLU
};

// What follows a convolution. A pool is the 2 × 2 maximum, for a side of 3 or 5 at stride 1 with nothing added to it.
enum Ending : int { kPlain, kRelu, kReluPool, kSiluPool };

// out = ending(filter(source) + bias + extra_bias + (shortcut(shortcut_source), or else residual))
struct Conv {
  const Packed *filter, *shortcut;
  Source source, shortcut_source;
  const float *bias, *extra_bias;
  const void* residual;
  int pictures, height, width;  // of the result, before any pooling
  Ending ending;
  void* out;
  float* moments;  // (pictures, parts, 2, channels), or null
};

// out = silu(values × scale + shift) + addend, or without `affine` values + bias + addend. Those two and `out` may be
// null.
struct Combine {
  const void* values;
  const float *affine, *bias;
  const void* addend;
  int pictures, pixels, channels, addend_step;
  void* out;
  float* moments;  // with a part for each kBlockSide × kMomentRows pixels
  Format format;
};

struct Moments {
  const float* sums;  // (pictures, parts, 2, channels): of the values, and of their squares
  int parts, channels;
};

// The scales and shifts of a GroupNorm of concat(x, skip).
struct GroupAffine {
  Moments x, skip;
  const float *weight, *bias;
  int pictures, pixels, groups;
  float eps;
  float* affine;
};

// The backward pass of silu(GroupNorm(x)), where `norm` is the call that made the scales and shifts. It has no skip.
struct NormGradient {
  GroupAffine norm;
  const float *x, *grad;
  float* x_grad;
  float* parameter_grads;  // (pictures, 2, channels): of the weight, then of the bias
  float* sums;             // room, shaped like the moments of x
};

// Of a convolution with a side of 3 and stride 1, from its source and the gradient of its result.
struct FilterGradient {
  Source source, grad;
  int pictures, shares;  // no more shares than the pictures have blocks of kBlockSide²
  float* out;            // (shares, inputs, 3, 3, outputs), to be added up
};

// Bilinearly, as PyTorch does without `align_corners`. It takes any number of channels.
struct Enlarge {
  const void* in;
  int pictures, side, channels, new_side;
  void* out;
  Format format;
};

// A small network of convolutions with stride 1. One of side 1 is a linear layer on all of the picture before it.
struct Layer {
  FilterShape shape;
  Ending ending;
};

struct PackClassifier {
  const Layer* layers;
  int count;
  const float* const* weights;  // a weight and a bias for each layer
  Packed* packed;               // the result
};

struct Classify {
  const Packed* classifier;
  const float* in;
  int pictures, height, width;
  float* out;  // (pictures, the last layer's outputs)
};

struct SelfAttention {
  const void* qkv;  // (pictures, tokens, 3, width)
  int pictures, tokens, width, heads;
  Format format;
  void* out;  // (pictures, tokens, width)
};

// A recorded call. Its `pictures`, and the pointers that its links name, are filled in for each pass.
enum Kernel : int { kConv, kCombine, kGroupAffine, kSelfAttention, kEnlarge };

constexpr int kInScratch = -1;

struct Link {
  int field;       // the pointer's place in the arguments, in bytes
  int buffer;      // an index into the replay's buffers, or kInScratch
  int64_t offset;  // in bytes. In the scratch memory it counts once for each picture of a pass
};

struct Step {
  Kernel kernel;
  const void* arguments;
  const Link* links;
  int link_count;
};

struct Buffer {
  char* data;
  int64_t step;  // bytes from one picture's to the next; 0 if all share it
};

struct Replay {
  const Step* steps;
  int step_count;
  const Buffer* buffers;
  int pictures, most_a_pass;
  char* scratch;  // `scratch_bytes` for each of min(pictures, threads × most_a_pass)
  int64_t scratch_bytes;
};

EXPORT Status path_fast_pack_filter(const Host*, PackFilter*);
EXPORT Status path_fast_conv(const Host*, const Conv*);
EXPORT Status path_fast_combine(const Host*, const Combine*);
EXPORT Status path_fast_group_affine(const Host*, const GroupAffine*);
EXPORT Status path_fast_norm_gradient(const Host*, const NormGradient*);
EXPORT Status path_fast_filter_gradient(const Host*, const FilterGradient*);
EXPORT Status path_fast_self_attention(const Host*, const SelfAttention*);
EXPORT Status path_fast_enlarge(const Host*, const Enlarge*);
EXPORT Status path_fast_replay(const Host*, const Replay*);
EXPORT Status path_fast_pack_classifier(const Host*, PackClassifier*);
EXPORT Status path_fast_classify(const Host*, const Classify*);
