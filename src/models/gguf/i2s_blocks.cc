// A byte of I2_S holds four codes, a quarter of a block apart, so reading with the wrong block size shuffles
// the columns. Trained weights give that away: a feed-forward neuron with few zeros in its row of the up
// projection also has few in its column of the down projection.
#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "models/gguf/dialect.h"

namespace doppio::models {
namespace {

constexpr int64_t kUsualBlock = 128;
constexpr int64_t kArmBlock = 64;
constexpr int kZeroCode = 1;

struct CodePlace {
  int64_t byte;
  int shift;
};

CodePlace place_of_code(int64_t column, int64_t block) {
  const int64_t quarter = block / 4;
  return {column / block * quarter + column % quarter, 6 - 2 * static_cast<int>(column % block / quarter)};
}

int code_at(const EncodedTensor& matrix, int64_t row, CodePlace place) {
  return std::to_integer<int>(matrix.bytes.bytes()[row * (matrix.shape[1] / 4) + place.byte]) >> place.shift &
         3;
}

// 1 for each count above the median, and -1 for the others, so that a few outliers do not decide.
std::vector<int> sides_of_median(std::vector<int> counts) {
  std::vector<int> ordered = counts;
  std::ranges::sort(ordered);
  for (int& count : counts) count = count > ordered[ordered.size() / 2] ? 1 : -1;
  return counts;
}

// Adds up how much better blocks of 64 explain the layers than blocks of 128.
class Evidence {
 public:
  void add(const EncodedTensor& up, const EncodedTensor& down) {
    constexpr int64_t kSample = 1024;  // Of neurons, and of the weights of each.
    const int64_t neurons = std::min({kSample, up.shape[0], down.shape[1]}) / kUsualBlock * kUsualBlock;
    std::vector<int> inputs(neurons);
    std::vector<int> usual(neurons);
    std::vector<int> arm(neurons);
    for (int64_t neuron = 0; neuron < neurons; ++neuron) {
      for (int64_t column = 0; column < std::min(kSample, up.shape[1]); ++column)
        inputs[neuron] +=
            code_at(up, neuron, {column / 4, 2 * static_cast<int>(column % 4)}) != kZeroCode ? 1 : 0;
    }
    for (int64_t row = 0; row < std::min(kSample, down.shape[0]); ++row) {
      for (int64_t neuron = 0; neuron < neurons; ++neuron) {
        usual[neuron] += code_at(down, row, place_of_code(neuron, kUsualBlock)) != kZeroCode ? 1 : 0;
        arm[neuron] += code_at(down, row, place_of_code(neuron, kArmBlock)) != kZeroCode ? 1 : 0;
      }
    }
    inputs = sides_of_median(inputs);
    usual = sides_of_median(usual);
    arm = sides_of_median(arm);
    for (int64_t neuron = 0; neuron < neurons; ++neuron) {
      const double term = inputs[neuron] * (arm[neuron] - usual[neuron]);
      sum_ += term;
      squares_ += term * term;
    }
  }

  // By five standard deviations of what chance would give.
  bool shows_arm() const { return sum_ > 5 * std::sqrt(squares_); }

 private:
  double sum_ = 0;
  double squares_ = 0;
};

bool is_i2s_matrix(const EncodedTensor& tensor) {
  return tensor.encoding == Encoding::kI2S && tensor.shape.size() == 2;
}

bool has_arm_blocks(const std::map<std::string, PendingTensor>& tensors) {
  // The middle layers show it best.
  constexpr int kSampledLayers = 4;
  int layers = 0;
  while (tensors.contains(text("blk.{}.ffn_up.weight", layers))) ++layers;
  const int first = std::max(layers - kSampledLayers, 0) / 2;
  Evidence evidence;
  for (int layer = first; layer < first + kSampledLayers; ++layer) {
    const auto up = tensors.find(text("blk.{}.ffn_up.weight", layer));
    const auto down = tensors.find(text("blk.{}.ffn_down.weight", layer));
    if (up == tensors.end() || down == tensors.end()) continue;
    if (is_i2s_matrix(up->second.read()) && is_i2s_matrix(down->second.read()))
      evidence.add(up->second.read(), down->second.read());
  }
  return evidence.shows_arm();
}

// Two blocks of 64 become one of 128. The first half of its bytes takes the even quarters of both, and the
// second half the odd ones.
EncodedTensor with_usual_blocks(const EncodedTensor& source) {
  constexpr int64_t kHalf = kArmBlock / 4;
  const auto even_codes = [](int byte) { return (byte >> 4 & 0xC) | (byte >> 2 & 0x3); };
  EncodedTensor result = source;
  result.bytes = Tensor::allocate(DType::kUint8, source.bytes.shape());
  for (int64_t start = 0; start < source.bytes.size(); start += 2 * kHalf) {
    const uint8_t* from = source.bytes.data<uint8_t>() + start;
    uint8_t* to = result.bytes.data<uint8_t>() + start;
    for (int64_t index = 0; index < kHalf; ++index) {
      to[index] = static_cast<uint8_t>(even_codes(from[index]) << 4 | even_codes(from[kHalf + index]));
      to[kHalf + index] =
          static_cast<uint8_t>(even_codes(from[index] << 2) << 4 | even_codes(from[kHalf + index] << 2));
    }
  }
  source.bytes.drop_pages();
  return result;
}

}  // namespace

void unify_i2s_blocks(CheckpointIndex& index) {
  if (!has_arm_blocks(index.tensors)) return;
  for (auto& [name, pending] : index.tensors) {
    if (const EncodedTensor tensor = pending.read(); is_i2s_matrix(tensor))
      pending.read = [tensor] { return with_usual_blocks(tensor); };
  }
}

}  // namespace doppio::models
