#include "train/subject.h"

#include <xxhash.h>

#include <climits>
#include <utility>

#include "core/file_ledger.h"
#include "core/pending_file.h"
#include "train/fit.h"

namespace doppio::train {
namespace {

ModelFile import_trainable(const Job& job) {
  ModelFile file = import_onnx(job.model_path, job.import);
  for (const OperatorUse& use : file.operators) {
    if (!use.is_supported) fail(Fault::kUnsupported, "the operator {} is not supported", use.name);
  }
  uint64_t bytes = 0;
  for (const auto& [name, part] : file.files) bytes += part->bytes().size();
  if (bytes > INT_MAX) fail(Fault::kLimit, "the result would be past ONNX's 2 GiB for one file");
  return file;
}

// The document holds a copy of every weight, so it is not kept while training.
void write_model(const Job& job, const ModelFiles& trained, const Weights& weights,
                 FunctionRef<Tensor(const Weight&)> value_of, int64_t classes) {
  std::string bytes;
  try {
    onnx_format::Document document(job.model_path);
    // Another model may have been renamed over it meanwhile.
    if (fingerprint(import_trainable(job).files) != fingerprint(trained))
      fail(Fault::kIo, "it was replaced during training");
    if (job.carried_files) document.carry(job.carried_files(classes));
    bytes = serialize_model(document, weights, value_of);
  } catch (const Error& error) {
    error.rethrow_in(job.model_path);
  }
  write_file(job.output_path, {bytes_of(bytes)});
}

}  // namespace

std::string fingerprint(const ModelFiles& files) {
  uint64_t hash = 0;
  for (const auto& [name, file] : files) {
    hash = XXH3_64bits_withSeed(file->bytes().data(), file->bytes().size(), hash);
    file->drop_pages(file->bytes());
  }
  return text("{:016x}", hash);
}

std::string fingerprint_files(const std::vector<std::string>& paths) {
  ModelFiles files;
  for (const std::string& path : paths) files[path] = MappedFile::open(path);
  return fingerprint(files);
}

Weights find_weights(const Graph& graph, const std::map<std::string, Tensor>& named) {
  std::map<std::string, std::vector<Weight::Use>> uses;
  size_t position = 0;
  for (const Node& node : graph.nodes()) {
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const Value* input = node.input(index);
      if (input != nullptr && input->constant) uses[input->name].push_back({position, index});
    }
    ++position;
  }
  Weights weights;
  for (const auto& [name, tensor] : named) weights.list.push_back({name, tensor, uses[name]});
  return weights;
}

void check_output_file(const std::string& path) {
  FileLedger::claim_output(path);
  const PendingFile probe(path);
}

Subject open_onnx(Job& job) {
  const ModelFile file = import_trainable(job);
  const onnx_format::Document document(job.model_path, /*is_outline=*/true);
  const Weights weights = choose_weights(*file.graph, document, job.settings);

  return {
      .inputs = file.inputs,
      .weights = weights,
      .graph =
          [&job, unused = file.graph]() mutable {
            return unused ? std::exchange(unused, nullptr) : import_trainable(job).graph;
          },
      .fingerprint = [files = file.files] { return fingerprint(files); },
      .check_output = [&job] { check_output_file(job.output_path); },
      .write = [&job, files = file.files, weights](
                   auto value_of, int64_t classes) { write_model(job, files, weights, value_of, classes); }};
}

}  // namespace doppio::train
