#include "../entry.h"

#include "classifier.h"
#include "filter_gradient.h"
#include "norm_gradient.h"
#include "replay.h"

namespace {

void run_kernel(Team& team, const NormGradient& in) { NormBackward::run(team, in); }
void run_kernel(Team& team, const FilterGradient& in) { FilterGradientSums::run(team, in); }

template <class Arguments>
Status run_alone(const Host* host, const Arguments* in) {
  return within_memory([&] { return run_together(*host, [&](Team& team) { run_kernel(team, *in); }); });
}

}  // namespace

Status path_fast_pack_filter(const Host* host, PackFilter* in) {
  return in_floating_format(in->format, [&](auto precision) {
    return pack<Filter<decltype(precision)>>(*host, in->weight, in->packed, in->shape);
  });
}

Status path_fast_conv(const Host* host, const Conv* in) { return run_alone(host, in); }
Status path_fast_combine(const Host* host, const Combine* in) { return run_alone(host, in); }
Status path_fast_group_affine(const Host* host, const GroupAffine* in) { return run_alone(host, in); }
Status path_fast_norm_gradient(const Host* host, const NormGradient* in) { return run_alone(host, in); }
Status path_fast_filter_gradient(const Host* host, const FilterGradient* in) { return run_alone(host, in); }
Status path_fast_self_attention(const Host* host, const SelfAttention* in) { return run_alone(host, in); }
Status path_fast_enlarge(const Host* host, const Enlarge* in) { return run_alone(host, in); }

Status path_fast_replay(const Host* host, const Replay* in) {
  return within_memory([&] { return Player::play(*host, *in); });
}

Status path_fast_pack_classifier(const Host* host, PackClassifier* in) {
  return pack<Classifier>(*host, in->weights, in->packed, in->layers, in->count);
}

Status path_fast_classify(const Host* host, const Classify* in) {
  return within_memory([&] { return static_cast<const Classifier*>(in->classifier)->classify(*host, *in); });
}
