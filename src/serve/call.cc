#include "serve/call.h"

namespace doppio::serve {
namespace {

// What a short request may take.
constexpr size_t kShortTokens = 512;
constexpr auto kShortRun = std::chrono::seconds(2);

}  // namespace

void Call::expect_short(size_t tokens) const {
  if (has_spare_place && tokens > kShortTokens) throw queue.refusal();
}

std::vector<Tensors> Call::run(Batcher& batcher, const std::vector<Tensors>& inputs) const {
  const auto deadline = std::chrono::steady_clock::now() + kShortRun;
  const auto is_late = [&] { return has_spare_place && std::chrono::steady_clock::now() > deadline; };
  try {
    return batcher.run(inputs, [&] { return request.client.has_left() || is_late(); });
  } catch (const std::exception&) {
    if (is_late()) throw queue.refusal();
    throw;
  }
}

}  // namespace doppio::serve
