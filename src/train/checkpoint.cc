#include "train/checkpoint.h"

#include <xxhash.h>

#include <cmath>

#include "core/error.h"
#include "core/file.h"
#include "core/file_ledger.h"
#include "runtime/device.h"

namespace doppio::train {
namespace {

constexpr const char* kFormatKey = "doppio_checkpoint";
constexpr const char* kFormat = "2";
constexpr const char* kFormatWithoutHashes = "1";
constexpr const char* kChecksumKey = "checksum";
constexpr const char* kSteps = "history.steps";
constexpr const char* kEpochs = "history.epochs";

// Of the other metadata, and of each tensor's name, shape and elements, in the order of their names.
std::string checksum_of(const safetensors::Metadata& metadata, const State& tensors) {
  uint64_t hash = 0;
  const auto add = [&](Bytes bytes) { hash = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash); };
  for (const auto& [key, value] : metadata) {
    if (key == kChecksumKey) continue;
    add(bytes_of(key));
    add(bytes_of(value));
  }
  for (const auto& [name, tensor] : tensors) {
    const Tensor copy = on_host(tensor);
    add(bytes_of(name));
    add(bytes_of(describe(copy.shape())));
    add({copy.bytes(), copy.byte_count()});
    copy.drop_pages();
  }
  return text("{:016x}", hash);
}

void check_identity(safetensors::Metadata& found, const safetensors::Metadata& wanted) {
  for (const auto& [key, value] : wanted) {
    if (found[key] != value)
      reject("it is of another run: its {} was {}, but is now {}", key, found[key], value);
  }
}

State read_tensors(const std::string& path) {
  State tensors;
  for (const auto& [name, entry] : safetensors::read_file(path)) {
    if (entry.dtype != DType::kFloat32) fail(Fault::kInvalidFile, "its tensor \"{}\" is not float32", name);
    tensors[name] = entry.bytes.reinterpreted(entry.dtype, entry.shape);
  }
  return tensors;
}

const Tensor& tensor_of(const State& tensors, const std::string& name) {
  if (!tensors.contains(name)) fail(Fault::kInvalidFile, "it has no tensor \"{}\"", name);
  return tensors.at(name);
}

std::vector<float> read_figures(const State& tensors, const std::string& name, int64_t width) {
  const Tensor& figures = tensor_of(tensors, name);
  if (figures.rank() != 2 || figures.shape()[1] != width)
    fail(Fault::kInvalidFile, "\"{}\" has the wrong shape", name);
  return figures.to_floats();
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
  metadata[kChecksumKey] = checksum_of(metadata, tensors);
  safetensors::write_floats(path, metadata, shapes,
                            [&](const std::string& name) { return on_host(tensors.at(name)); });
}

Checkpoint load_checkpoint(const std::string& path, const safetensors::Metadata& identity,
                           const State& state) {
  try {
    const FileLedger::OwnState own;
    safetensors::Metadata found = safetensors::read_metadata(path);
    if (!found.contains(kFormatKey))
      fail(Fault::kInvalidFile, "it is damaged, or is not a checkpoint of doppio's");
    const State tensors = read_tensors(path);
    if (found[kFormatKey] != kFormat && found[kFormatKey] != kFormatWithoutHashes)
      fail(Fault::kUnsupported, "its format, {}, is newer than this release", found[kFormatKey]);
    const bool has_checksum = found[kFormatKey] == kFormat || found.contains(kChecksumKey);
    if (has_checksum && found[kChecksumKey] != checksum_of(found, tensors))
      fail(Fault::kInvalidFile, "it is damaged: it does not match its checksum");
    check_identity(found, identity);

    for (const auto& [name, tensor] : state) {
      const Tensor& saved = tensor_of(tensors, name);
      if (saved.shape() != tensor.shape()) fail(Fault::kInvalidFile, "\"{}\" has the wrong shape", name);
      copy_elements(tensor, saved);
      saved.drop_pages();
    }
    if (const std::string name = find_non_finite(state); !name.empty())
      fail(Fault::kInvalidFile, "it is damaged: \"{}\" is not finite", name);
    return {{read_figures(tensors, kSteps, History::kStepFigures),
             read_figures(tensors, kEpochs, History::kEpochFigures)},
            found};
  } catch (const Error& error) {
    error.rethrow_in(path);
  }
}

}  // namespace doppio::train
