#include "../entry.h"

#include "classifier.h"
#include "conv.h"
#include "enlarge.h"
#include "norm.h"
#include "replay.h"
#include "self_attention.h"

Status path_fast_pack_filter(const Host* host, PackFilter* in) {
  return pack<Filter>(*host, in->weight, in->packed, in->shape);
}

Status path_fast_conv(const Host* host, const Conv* conv) {
  return within_memory([&] { return convolve(*host, *conv); });
}

Status path_fast_combine(const Host* host, const Combine* in) {
  return within_memory([&] { return combine(*host, *in); });
}

Status path_fast_group_affine(const Host*, const GroupAffine* in) {
  group_affine(*in);
  return kDone;
}

Status path_fast_self_attention(const Host* host, const SelfAttention* in) {
  return within_memory([&] { return self_attention(*host, *in); });
}

Status path_fast_enlarge(const Host* host, const Enlarge* in) {
  return within_memory([&] { return enlarge(*host, *in); });
}

Status path_fast_replay(const Host* host, const Replay* in) { return Player(*host, *in).play(); }

Status path_fast_pack_classifier(const Host* host, PackClassifier* in) {
  return pack<Classifier>(*host, in->weights, in->packed, in->layers, in->count);
}

Status path_fast_classify(const Host* host, const Classify* in) {
  return within_memory([&] { return static_cast<const Classifier*>(in->classifier)->classify(*host, *in); });
}
