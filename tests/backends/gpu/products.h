// What the tests of products share.
#pragma once

#include <set>

#include "gpu_test.h"

namespace doppio::agreement {

inline Attributes attention(const Integers& permutation, bool zero_nan = false) {
  return {{"query_perm", permutation},  {"key_perm", permutation}, {"value_perm", permutation},
          {"output_perm", permutation}, {"scale", 0.25F},          {"zero_nan", int{zero_nan}}};
}

// The names of the kernels that an engine might choose for one node, each of which is held to the plain one.
inline std::set<std::string> check_variants(const Network& network, const Inputs& inputs,
                                            const ModelOptions& options) {
  constexpr int kMoreThanAnyHas = 22;
  const auto timed = load(network, inputs, options);
  timed->environment().tuning().start_timing([](double) {});
  timed->run(variables(inputs));
  Tuning::Findings findings = timed->environment().tuning().findings();
  EXPECT_EQ(findings.choices.size(), 1U);

  const Tensor expected = reference(network, inputs)[0];
  std::set<std::string> names;
  for (int variant = 0; variant < kMoreThanAnyHas; ++variant) {
    SCOPED_TRACE(variant);
    for (auto& [kind, sizes] : findings.choices) sizes.begin()->second.variant = variant;
    const auto session = load(network, inputs, options);
    session->environment().tuning().adopt(findings);
    const auto observe = [&](const StepReport& step) { names.insert(step.kernel); };
    expect_close(session->run(variables(inputs), {.observe = observe})[0], expected, kHalfTolerance);
  }
  return names;
}

}  // namespace doppio::agreement
