#include "train/checkpoint.h"

#include <cmath>

#include "core/error.h"
#include "runtime/device.h"

namespace doppio::train {
namespace {

constexpr const char* kFormatKey = "doppio_checkpoint";
constexpr const char* kFormat = "1";
constexpr const char* kSteps = "history.steps";
constexpr const char* kEpochs = "history.epochs";

void check_identity(safetensors::Metadata found, const safetensors::Metadata& wanted) {
  if (!found.contains(kFormatKey)) fail(Fault::kInvalidFile, "it is not a checkpoint of doppio's");
  if (found[kFormatKey] != kFormat)
    fail(Fault::kUnsupported, "its format, {}, is newer than this release", found[kFormatKey]);
  for (const auto& [key, value] : wanted) {
    if (found[key] != value)
      reject("it is of another run: its {} was {}, but is now {}", key, found[key], value);
  }
}

safetensors::Entry entry_of(const safetensors::Entries& entries, const std::string& name) {
  const auto match = entries.find(name);
  if (match == entries.end() || match->second.dtype != DType::kFloat32)
    fail(Fault::kInvalidFile, "it has no float32 tensor \"{}\"", name);
  return match->second;
}

Tensor floats_of(const safetensors::Entry& entry) {
  return Tensor::wrap(DType::kFloat32, entry.shape, entry.bytes.bytes());
}

std::vector<float> read_figures(const safetensors::Entries& entries, const char* name, int64_t width) {
  const safetensors::Entry entry = entry_of(entries, name);
  if (entry.shape.size() != 2 || entry.shape[1] != width)
    fail(Fault::kInvalidFile, "\"{}\" has the wrong shape", name);
  return floats_of(entry).to_floats();
}

}  // namespace

std::string find_non_finite(const State& state) {
  for (const auto& [name, tensor] : state) {
    const Tensor copy = on_host(tensor);
    const std::span values(copy.data<float>(), copy.size());
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return name;
  }
  return {};
}

void save_checkpoint(const std::string& path, const safetensors::Metadata& identity, const State& state,
                     const History& history) {
  State tensors = state;
  tensors[kSteps] = Tensor::from(history.steps, {history.step_count(), History::kStepFigures});
  tensors[kEpochs] = Tensor::from(
      history.epochs, {std::ssize(history.epochs) / History::kEpochFigures, History::kEpochFigures});
  std::map<std::string, Shape> shapes;
  for (const auto& [name, tensor] : tensors) shapes[name] = tensor.shape();

  safetensors::Metadata metadata = identity;
  metadata.emplace(kFormatKey, kFormat);
  metadata["step"] = std::to_string(history.step_count());
  safetensors::write_floats(path, metadata, shapes,
                            [&](const std::string& name) { return on_host(tensors.at(name)); });
}

History load_checkpoint(const std::string& path, const safetensors::Metadata& identity, const State& state) {
  try {
    const safetensors::Entries entries = safetensors::read_file(path);
    check_identity(safetensors::read_metadata(path), identity);
    for (const auto& [name, tensor] : state) {
      const safetensors::Entry entry = entry_of(entries, name);
      if (entry.shape != tensor.shape()) fail(Fault::kInvalidFile, "\"{}\" has the wrong shape", name);
      copy_elements(tensor, floats_of(entry));
      entry.bytes.drop_pages();
    }
    return {read_figures(entries, kSteps, History::kStepFigures),
            read_figures(entries, kEpochs, History::kEpochFigures)};
  } catch (const Error& error) {
    error.rethrow_in(path);
  }
}

}  // namespace doppio::train
