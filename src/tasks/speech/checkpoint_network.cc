// A hub folder's encoder and decoder. The decoder's caches are its graph's state.
#include <numeric>

#include "models/model_graph.h"
#include "quantize/while_loading.h"
#include "tasks/speech/network.h"

namespace doppio::tasks::speech {
namespace {

Tensor count_from(int64_t first, int64_t count) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), static_cast<int32_t>(first));
  return Tensor::from(numbers);
}

class CachedDecoding : public Decoding {
 public:
  CachedDecoding(const Session& step, int64_t pages, const Tensor& sound, const RunOptions& options)
      : step_(step), options_(options), inputs_(nn::kStepInputCount) {
    inputs_[nn::kBlockTable] = count_from(0, pages).reshaped({1, pages});
    inputs_[nn::kSampling] = Tensor::zeros(DType::kFloat32, {1, Sample::kSettingCount});
    for (const nn::StepInput input : {nn::kHistory, nn::kAllowed, nn::kBiased})
      inputs_[input] = Tensor::zeros(DType::kInt32, {1, 0});
    inputs_[nn::kBiases] = Tensor::zeros(DType::kFloat32, {1, 0});
    inputs_[nn::kExposedRows] = count_from(0, 1);
    inputs_.push_back(sound.reshaped({sound.shape()[1], sound.shape()[2]}));
  }

  Tensor logits(std::span<const int32_t> tokens, bool continues) override {
    const int64_t count = continues ? 1 : std::ssize(tokens);
    inputs_[nn::kTokens] = Tensor::from(std::vector(tokens.end() - count, tokens.end()));
    inputs_[nn::kPositions] = count_from(std::ssize(tokens) - count, count);
    inputs_[nn::kSequences] = Tensor::zeros(DType::kInt32, {count});
    inputs_[nn::kStarts] = Tensor::from<int32_t>({0, static_cast<int32_t>(count)});
    inputs_[nn::kWantedRows] = count_from(count - 1, 1);
    const Tensor result = step_.run(inputs_, options_)[0];
    inputs_.back() = Tensor::allocate(DType::kFloat32, {0, inputs_.back().shape()[1]});  // It is cached now.
    return result;
  }

 private:
  const Session& step_;
  const RunOptions& options_;
  Tensors inputs_;
};

class CheckpointNetwork : public Network {
 public:
  CheckpointNetwork(const models::Checkpoint& checkpoint, const Loader& loader, int64_t context,
                    bool is_rounded)
      : pages_(ceil_div(context, PagedAttention::kPageSize)) {
    const ModelOptions& options = loader.options();
    const auto start = [&](const ModelFile& file) {
      return std::make_unique<Session>(file.graph, options, loader.create_backends());
    };
    const ModelFile encoder = models::ModelGraph::build_encoder(checkpoint, !options.reference);
    features_ = encoder.inputs[0];
    encoder_ = start(encoder);

    // The cache is narrow where the products round too. Otherwise it would be all that changes a token.
    const bool rounds = is_rounded || encoder_->environment().preferred().has_narrow_products();
    const DType dtype = rounds && options.precision != Precision::kFp32 ? DType::kFloat16 : DType::kFloat32;
    step_ = start(models::ModelGraph::build_step(checkpoint, {context, pages_, dtype}, !options.reference));
  }

  const Port& features() const override { return features_; }

  std::unique_ptr<Decoding> listen(const Tensor& features, const RunOptions& options) const override {
    return std::make_unique<CachedDecoding>(*step_, pages_, encoder_->run({features}, options)[0], options);
  }

 private:
  int64_t pages_;
  Port features_;
  std::unique_ptr<Session> encoder_;
  std::unique_ptr<Session> step_;
};

}  // namespace

std::unique_ptr<Network> load_checkpoint(const std::string& path, const Loader& loader, int64_t context,
                                         bool rounds_weights) {
  const ModelOptions& options = loader.options();
  if (options.precision != Precision::kModel && options.precision != Precision::kFp32)
    fail(Fault::kUnsupported, "a hub folder transcribes as its weights' types say, or in fp32");
  models::Checkpoint checkpoint = models::open_checkpoint(path);
  if (rounds_weights) quantize::round_matrices(checkpoint, Threads(options.threads));
  return std::make_unique<CheckpointNetwork>(checkpoint, loader, context, rounds_weights);
}

}  // namespace doppio::tasks::speech
