#include "models/adapters/adapter.h"

#include <sys/stat.h>

#include <cerrno>
#include <cmath>
#include <set>
#include <system_error>

#include "core/pending_file.h"
#include "formats/utf8.h"
#include "hub/folder.h"
#include "models/adapters/adapter_config.h"
#include "models/family.h"
#include "models/folder/tensors.h"

namespace doppio::models {
namespace {

constexpr std::string_view kConfigFile = "adapter_config.json";
constexpr std::string_view kWeightsFile = "adapter_model.safetensors";

// A tensor's name is this, the module's, and one of the endings.
constexpr std::string_view kWrapper = "base_model.model.";
constexpr std::string_view kDownEnding = ".lora_A.weight";
constexpr std::string_view kUpEnding = ".lora_B.weight";

enum class Towards { kCheckpoint, kPeft };

Tensor reorder_rows(const Tensor& up, const std::string& matrix, const Checkpoint& checkpoint, Towards side) {
  if (!has_interleaved_rows(matrix + ".weight", family_of(checkpoint))) return up;
  const int64_t head_size = Dimensions::read(checkpoint).head_depth;
  const int64_t rows = up.shape()[0];
  const int64_t rank = up.shape()[1];
  if (rows % head_size != 0) fail(Fault::kInvalidFile, "{} has no whole heads of {}", matrix, head_size);

  const Tensor result = Tensor::allocate(DType::kFloat32, up.shape());
  for (int64_t row = 0; row < rows; ++row) {
    int64_t from = source_of_row(row, head_size);
    int64_t to = row;
    if (side == Towards::kPeft) std::swap(from, to);
    std::copy_n(up.data<float>() + from * rank, rank, result.data<float>() + to * rank);
  }
  return result;
}

std::vector<Projection> projections_of(const Checkpoint& checkpoint) {
  return list_projections(checkpoint, Dimensions::read(checkpoint).layers);
}

class AdapterReader {
 public:
  AdapterReader(const Checkpoint& checkpoint, const AdapterConfig& config, Adapter& adapter)
      : checkpoint_(checkpoint),
        config_(config),
        layers_(Dimensions::read(checkpoint).layers),
        adapter_(adapter) {}

  void read(const safetensors::Entries& entries) {
    for (const auto& [name, entry] : entries) {
      try {
        add(name, entry);
      } catch (const Error& error) {
        error.rethrow_in(text("tensor \"{}\"", name));
      }
    }
    if (adapter_.updates.empty()) fail(Fault::kInvalidFile, "it has nothing for a language model");
    for (const auto& [matrix, update] : adapter_.updates) {
      if (update.down && update.up) continue;
      fail(Fault::kInvalidFile, "{}{} is missing", adapter_.modules.at(matrix),
           update.down ? kUpEnding : kDownEnding);
    }
  }

 private:
  void add(std::string_view name, const safetensors::Entry& entry) {
    const bool is_down = name.ends_with(kDownEnding);
    if (!is_down && !name.ends_with(kUpEnding)) refuse();
    name.remove_suffix(kDownEnding.size());
    if (name.starts_with(kWrapper)) name.remove_prefix(kWrapper.size());
    const std::string module(name);
    const std::optional<std::string> renamed = rename(module + ".weight", family_of(checkpoint_), layers_);
    if (!renamed) return;
    if (!renamed->starts_with("blk.")) refuse();
    const auto base = checkpoint_.tensors.find(*renamed);
    if (base == checkpoint_.tensors.end() || base->second.shape.size() != 2)
      reject("the model has no such matrix, so the adapter is for another");
    check_shape(entry, is_down, base->second.shape, config_.rank_of(module));

    const std::string matrix = renamed->substr(0, renamed->rfind('.'));
    nn::Update& update = adapter_.updates[matrix];
    Tensor& factor = is_down ? update.down : update.up;
    if (factor) fail(Fault::kInvalidFile, "another tensor is for {} too", matrix);
    factor = is_down ? floats_of(entry)
                     : reorder_rows(floats_of(entry), matrix, checkpoint_, Towards::kCheckpoint);
    adapter_.modules[matrix] = module;
    update.scale = config_.scale_of(module);
  }

  [[noreturn]] static void refuse() {
    fail(Fault::kUnsupported, "only lora_A and lora_B of the layers' matrices are supported");
  }

  static void check_shape(const safetensors::Entry& entry, bool is_down, const Shape& base, double rank) {
    const size_t outer = is_down ? 1 : 0;
    if (entry.shape.size() != 2 || entry.shape[outer] != base[outer]) {
      reject("it is {}, but the model's matrix has {} {}, so the adapter is for another",
             describe(entry.shape), base[outer], is_down ? "inputs" : "outputs");
    }
    if (rank < 1 || static_cast<double>(entry.shape[1 - outer]) != rank)
      fail(Fault::kInvalidFile, "it is {}, but {} makes its rank {}", describe(entry.shape), kConfigFile,
           rank);
  }

  static Tensor floats_of(const safetensors::Entry& entry) {
    const Tensor floats = view_of(entry).to_float32();
    const std::span<const float> numbers(floats.data<float>(), floats.size());
    if (!std::ranges::all_of(numbers, [](float number) { return std::isfinite(number); }))
      fail(Fault::kInvalidFile, "it has a number that is not finite");
    return floats;
  }

  const Checkpoint& checkpoint_;
  const AdapterConfig& config_;
  int64_t layers_;
  Adapter& adapter_;
};

// As PEFT matches its target_modules.
bool is_named(const Projection& projection, const std::string& ending) {
  return ('.' + projection.module).ends_with('.' + ending);
}

std::vector<std::string> choose_modules(const std::vector<Projection>& projections,
                                        const std::vector<std::string>& wanted) {
  std::set<std::string> all;
  for (const Projection& projection : projections)
    all.insert(projection.module.substr(projection.module.rfind('.') + 1));
  for (const std::string& ending : wanted) {
    if (std::ranges::any_of(projections, [&](const Projection& one) { return is_named(one, ending); }))
      continue;
    std::string list;
    for (const std::string& name : all) list += (list.empty() ? "" : ", ") + name;
    reject("its layers have no module \"{}\"; these are: {}", ending, list);
  }
  return wanted.empty() ? std::vector(all.begin(), all.end()) : wanted;
}

}  // namespace

uint64_t Adapter::byte_count() const {
  uint64_t bytes = 0;
  for (const auto& [matrix, update] : updates) bytes += update.down.byte_count() + update.up.byte_count();
  return bytes;
}

Adapter make_adapter(const Checkpoint& checkpoint, const AdapterRecipe& given, FunctionRef<float()> draw) {
  const std::vector<Projection> projections = projections_of(checkpoint);
  AdapterRecipe recipe = given;
  recipe.modules = choose_modules(projections, given.modules);
  const int64_t width = Dimensions::read(checkpoint).width;
  if (recipe.rank > width) reject("the rank can be at most its width, {}, but is {}", width, recipe.rank);

  Adapter adapter = {{}, {}, write_adapter_config(recipe, family_of(checkpoint).storage.is_transposed)};
  for (const Projection& projection : projections) {
    const auto names_it = [&](const std::string& ending) { return is_named(projection, ending); };
    if (!std::ranges::any_of(recipe.modules, names_it)) continue;
    const int64_t inputs = projection.shape[1];
    const Tensor down = Tensor::allocate(DType::kFloat32, {recipe.rank, inputs});
    std::generate_n(down.data<float>(), down.size(),
                    [&] { return draw() / std::sqrt(static_cast<float>(inputs)); });
    adapter.modules[projection.name] = projection.module;
    adapter.updates[projection.name] = {down,
                                        Tensor::zeros(DType::kFloat32, {projection.shape[0], recipe.rank}),
                                        static_cast<float>(recipe.alpha / static_cast<double>(recipe.rank))};
  }
  return adapter;
}

Adapter read_adapter(const Checkpoint& checkpoint, const std::string& path) {
  try {
    hub::Folder folder(path);
    if (!folder.has(kConfigFile))
      fail(Fault::kIo, "expected a folder with {} and {}", kConfigFile, kWeightsFile);
    if (!folder.has(kWeightsFile) && folder.has("adapter_model.bin"))
      fail(Fault::kUnsupported, "adapter_model.bin is a pickle, which is not read; save it as safetensors");

    Adapter adapter;
    std::optional<AdapterConfig> config;
    folder.use(kConfigFile, [&](const std::string& file) {
      adapter.config = text_of_file(characters_of(MappedFile::open(file)->bytes()));
      config.emplace(Json::parse(adapter.config));
    });
    folder.use(kWeightsFile, [&](const std::string& file) {
      AdapterReader(checkpoint, *config, adapter).read(safetensors::read_file(file));
    });
    return adapter;
  } catch (const Error& error) {
    error.rethrow_in(text("adapter {}", path));
  }
}

void write_adapter(const Checkpoint& checkpoint, const Adapter& adapter, const std::string& folder) {
  std::map<std::string, Tensor> tensors;
  for (const auto& [matrix, update] : adapter.updates) {
    tensors[text("{}{}{}", kWrapper, adapter.modules.at(matrix), kDownEnding)] = update.down;
    tensors[text("{}{}{}", kWrapper, adapter.modules.at(matrix), kUpEnding)] =
        reorder_rows(update.up, matrix, checkpoint, Towards::kPeft);
  }
  std::map<std::string, Shape> shapes;
  for (const auto& [name, tensor] : tensors) shapes[name] = tensor.shape();

  // A full disk must not leave one file new and the other old.
  PendingFile config(text("{}/{}", folder, kConfigFile));
  config.append(bytes_of(adapter.config));
  safetensors::write_floats(text("{}/{}", folder, kWeightsFile), {{"format", "pt"}}, shapes,
                            [&](const std::string& name) { return tensors.at(name); });
  config.commit();
}

void prepare_adapter_folder(const std::string& folder) {
  if (mkdir(folder.c_str(), S_IRWXU | S_IRWXG | S_IRWXO) != 0 && errno != EEXIST)
    fail(Fault::kIo, "{}: {}", folder, std::generic_category().message(errno));
  const PendingFile probe(text("{}/{}", folder, kWeightsFile));
}

}  // namespace doppio::models
