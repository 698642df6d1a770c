#include "tasks/sentence_modules.h"

#include <cmath>
#include <numeric>

#include "formats/safetensors.h"
#include "models/config.h"
#include "models/folder/tensors.h"
#include "tasks/text_settings.h"

namespace doppio::tasks {
namespace {

constexpr const char* kUsualPooling = "1_Pooling";
constexpr std::string_view kUsualModuleKeys[] = {R"(module_*_name="sentence_embedding")"};

std::string kind_of(const Json& module) {
  const std::string& type = module.string("type");
  return type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : type;
}

std::string folder_of(const Json& module, const char* usual) {
  std::string path = module.string("path", usual);
  if (path.starts_with('/') || path.find("..") != std::string::npos)
    fail(Fault::kInvalidFile, "the path \"{:.80}\" leaves the model's folder", path);
  return path;
}

void read_required(const ModelSource& files, const std::string& name, FunctionRef<void(Json)> use) {
  if (!files.read(name, use)) fail(Fault::kIo, "it lists a module, but there is no {}", name);
}

class Dense {
 public:
  Dense(const ModelSource& files, const std::string& folder) {
    bool has_bias = true;
    read_required(files, folder + "/config.json", [&](const Json& root) {
      inputs_ = models::as_size(root["in_features"], "in_features");
      outputs_ = models::as_size(root["out_features"], "out_features");
      has_bias = root.flag("bias", true);
      has_residual_ = root.flag("use_residual", false);
      activate_ = find_activation(root.string("activation_function", "torch.nn.Tanh"));
      root.refuse_unread(kUsualModuleKeys);
    });
    const std::string path = files.path_of(folder + "/model.safetensors");
    if (path.empty()) fail(Fault::kIo, "there is no {}/model.safetensors; a pickle is not read", folder);
    within(path, [&] {
      const safetensors::Entries entries = safetensors::read_file(path);
      weight_ = take(entries, "linear.weight", {outputs_, inputs_});
      bias_ = has_bias ? take(entries, "linear.bias", {outputs_}) : Vector(outputs_);
      if (has_residual_ && inputs_ != outputs_)
        residual_ = take(entries, "residual.weight", {outputs_, inputs_});
    });
  }

  void operator()(Vector& x) const {
    if (std::ssize(x) != inputs_)
      fail(Fault::kInvalidFile, "a dense module takes {} numbers, but gets {}", inputs_, x.size());
    Vector y(outputs_);
    for (int64_t row = 0; row < outputs_; ++row) {
      const auto times = [&](const Vector& matrix) {
        return std::transform_reduce(x.begin(), x.end(), &matrix[row * inputs_], 0.0F);
      };
      y[row] = activate_(times(weight_) + bias_[row]);
      if (has_residual_) y[row] += residual_.empty() ? x[row] : times(residual_);
    }
    x = std::move(y);
  }

 private:
  static Vector take(const safetensors::Entries& entries, const char* name, const Shape& shape) {
    const auto found = entries.find(name);
    if (found == entries.end() || found->second.shape != shape)
      fail(Fault::kInvalidFile, "it needs a tensor {} of the shape {}", name, describe(shape));
    return models::view_of(found->second).to_float32().to_floats();
  }

  int64_t inputs_ = 0;
  int64_t outputs_ = 0;
  bool has_residual_ = false;
  float (*activate_)(float) = nullptr;
  Vector weight_;
  Vector bias_;
  Vector residual_;
};

}  // namespace

void normalize(std::span<float> vector) {
  constexpr double kShortest = 1e-12;
  const double squares =
      std::accumulate(vector.begin(), vector.end(), 0.0, [](double sum, double x) { return sum + x * x; });
  for (float& number : vector) number = static_cast<float>(number / std::max(std::sqrt(squares), kShortest));
}

SentenceModules::SentenceModules(const ModelSource& files) {
  if (files.is_gguf()) {
    read_gguf(files);
    return;
  }
  const bool is_listed = files.read("modules.json", [&](const Json& root) {
    for (const Json& module : root.as_items("the list of modules")) add_module(files, module);
    if (modes_.empty()) fail(Fault::kUnsupported, "it lists no pooling, so the model gives no embeddings");
  });
  if (is_listed ||
      files.read(text("{}/config.json", kUsualPooling), [&](const Json& root) { read_pooling(root); }))
    return;
  modes_ = {models::has_class(files.config(), "ForCausalLM") ? Mode::kLast : Mode::kMean};
}

// GGUF does not record the Normalize module, which nearly every model has; llama.cpp always applies it.
void SentenceModules::read_gguf(const ModelSource& files) {
  constexpr Mode kByNumber[] = {Mode::kMean, Mode::kFirst, Mode::kLast};
  const int64_t number = files.checkpoint()->metadata.integer(files.key("pooling_type"), 0);
  if (number < 0 || number > std::ssize(kByNumber))
    fail(Fault::kUnsupported, "with a pooling_type of {}, it gives no embeddings", number);
  modes_ = {number > 0 ? kByNumber[number - 1] : files.is_causal() ? Mode::kLast : Mode::kMean};
  steps_.emplace_back(normalize);
}

void SentenceModules::add_module(const ModelSource& files, const Json& module) {
  const std::string kind = kind_of(module);
  if (kind == "Transformer" && modes_.empty()) return;
  if (kind == "Pooling" && modes_.empty())
    return read_required(files, folder_of(module, kUsualPooling) + "/config.json",
                         [&](const Json& root) { read_pooling(root); });
  if ((kind != "Dense" && kind != "Normalize") || modes_.empty())
    fail(Fault::kUnsupported, "the module \"{:.80}\" is not supported{}", module.string("type"),
         modes_.empty() ? " before the pooling" : "");
  if (kind == "Dense")
    return static_cast<void>(steps_.emplace_back(Dense(files, folder_of(module, "2_Dense"))));
  files.read(folder_of(module, "2_Normalize") + "/config.json",
             [](const Json& root) { root.refuse_unread(kUsualModuleKeys); });
  steps_.emplace_back(normalize);
}

void SentenceModules::read_pooling(const Json& root) {
  // The old spelling's modes are joined in this order.
  constexpr struct {
    std::string_view name;
    const char* old_key;
    Mode mode;
  } kModes[] = {{"cls", "pooling_mode_cls_token", Mode::kFirst},
                {"max", "pooling_mode_max_tokens", Mode::kMax},
                {"mean", "pooling_mode_mean_tokens", Mode::kMean},
                {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Mode::kSumOverRoot},
                {"weightedmean", "pooling_mode_weightedmean_tokens", Mode::kWeightedMean},
                {"lasttoken", "pooling_mode_lasttoken", Mode::kLast}};
  constexpr std::string_view kHarmless[] = {"*embedding_dimension"};

  const Json& named = root["pooling_mode"];
  for (const auto& entry : kModes) {
    if (root.flag(entry.old_key, false) && named.is_null()) modes_.push_back(entry.mode);
  }
  for (const Json& name : named.is_string() ? std::span(&named, 1) : named.as_items("pooling_mode")) {
    const auto* found = std::ranges::find_if(
        kModes, [&](const auto& entry) { return entry.name == name.as_string("pooling_mode"); });
    if (found == std::end(kModes)) models::refuse_value("pooling_mode", name);
    modes_.push_back(found->mode);
  }
  if (modes_.empty()) modes_ = {Mode::kMean};
  includes_prompt_ = root.flag("include_prompt", true);
  root.refuse_unread(kHarmless);
}

void SentenceModules::expect_none(const ModelSource& files) {
  files.read("modules.json", [](const Json& root) {
    for (const Json& module : root.as_items("the list of modules")) {
      if (kind_of(module) != "Transformer")
        fail(Fault::kUnsupported, "a classifier cannot have the module \"{:.80}\"", module.string("type"));
    }
  });
}

void SentenceModules::pool(Mode mode, std::span<const float> rows, size_t skipped, std::span<float> result) {
  const size_t count = rows.size() / result.size();
  const auto row = [&](size_t token) { return rows.subspan(token * result.size(), result.size()); };
  if (mode == Mode::kFirst || mode == Mode::kLast) {
    std::ranges::copy(row(mode == Mode::kFirst ? skipped : count - 1), result.begin());
    return;
  }
  if (mode == Mode::kMax) {
    std::ranges::copy(row(skipped), result.begin());
    for (size_t token = skipped + 1; token < count; ++token)
      std::ranges::transform(result, row(token), result.begin(),
                             [](float left, float right) { return std::max(left, right); });
    return;
  }
  float total = 0;
  for (size_t token = skipped; token < count; ++token) {
    const float weight = mode == Mode::kWeightedMean ? static_cast<float>(token + 1) : 1;
    std::ranges::transform(result, row(token), result.begin(),
                           [&](float sum, float x) { return sum + weight * x; });
    total += weight;
  }
  for (float& sum : result) sum /= mode == Mode::kSumOverRoot ? std::sqrt(total) : total;
}

Vector SentenceModules::apply(std::span<const float> rows, size_t width, size_t skipped) const {
  // A prompt can merge with the text's only token.
  skipped = std::min(skipped, rows.size() / width - 1);
  Vector vector(modes_.size() * width);
  for (size_t index = 0; index < modes_.size(); ++index)
    pool(modes_[index], rows, skipped, std::span(vector).subspan(index * width, width));
  for (const auto& step : steps_) step(vector);
  return vector;
}

}  // namespace doppio::tasks
