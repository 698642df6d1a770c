// doppio_quantize() and doppio_write_imatrix().
#include <doppio/quantize.h>

#include "quantize/quantize.h"

#include <cmath>

#include "api/hub.h"
#include "api/model.h"
#include "api/task_loader.h"
#include "core/file.h"
#include "core/file_ledger.h"
#include "core/pending_file.h"
#include "core/threads.h"
#include "formats/printable.h"
#include "hub/companions.h"
#include "quantize/language.h"
#include "tasks/importance.h"

namespace doppio::api {
namespace {

using quantize::Range;

void widen(Range& range, const Tensor& value, const std::string& name) {
  for (const float number : value.to_floats()) {
    if (!std::isfinite(number)) reject("value \"{}\" holds {}, which no 8-bit range can", name, number);
    range = {std::min(range.low, number), std::max(range.high, number)};
  }
}

std::vector<Range> calibrate(const doppio_model& model, std::span<const doppio_sample> samples,
                             const std::vector<std::string>& names) {
  std::vector<Range> ranges(names.size());
  for (size_t number = 0; number < samples.size(); ++number) {
    try {
      const doppio_sample& sample = samples[number];
      Tensors inputs(model.inputs.size());
      model.inputs.match({sample.inputs, sample.input_count}, inputs);

      const Tensors results = model.session->run(inputs);
      for (size_t index = 0; index < names.size(); ++index) {
        widen(ranges[index], results[model.outputs.size() + index], names[index]);
      }
    } catch (const Error& error) {
      error.rethrow_in(text("sample {}", number));
    }
  }
  return ranges;
}

std::string rewrite(const std::string& path, const std::string& output_path,
                    const doppio_quantize_options& options) {
  if (options.type != nullptr && std::string_view(options.type) != "int8") {
    fail(Fault::kUnsupported, "an ONNX model can be quantised to int8, not to \"{}\"", options.type);
  }
  if (options.bits_per_weight != 0 || options.max_error != 0) reject("an ONNX model takes no budget");
  if (options.imatrix != nullptr) reject("an ONNX model takes no importance matrix");
  if (options.adapter != nullptr) reject("an ONNX model takes no adapter");
  if (options.sample_count > 0) required(options.samples, "list of samples");
  doppio_model_options model_options = read_options(options.model);
  // Only a model that loads is rewritten. Only one that is calibrated has to run.
  model_options.allow_unsupported = options.sample_count == 0 ? 1 : 0;
  load_model(path, model_options);

  quantize::Document document(path);
  document.carry(hub::Companions(path).collect());
  for (const doppio_sample& sample : std::span(options.samples, options.sample_count)) {
    if (sample.input_count > 0) required(sample.inputs, "list of inputs");
    for (const doppio_input& input : std::span(sample.inputs, sample.input_count))
      add_to_ledger(input.tensor);
  }
  FileLedger::claim_output(output_path);
  if (options.sample_count == 0) return document.serialize(quantize::quantize_dynamically(document));

  const auto measure = [&](const std::vector<std::string>& names) {
    return calibrate(*load_model(path, model_options, names), {options.samples, options.sample_count}, names);
  };
  return document.serialize(quantize::quantize_calibrated(document, measure));
}

void convert_language_model(const std::string& path, const std::string& output_path,
                            const doppio_quantize_options& options) {
  if (options.sample_count > 0) reject("a language model is quantised without samples");
  const doppio_model_options model = read_options(options.model);
  if (model.threads < 0 || model.threads > kMaxThreads) {
    reject("the number of threads must be 0 to {}, but is {}", kMaxThreads, model.threads);
  }

  const auto notice = [&](const std::string& message) {
    if (model.notice != nullptr) model.notice(model.user, printable(message).c_str());
  };
  const auto progress = [&](const quantize::Progress& step) {
    const doppio_quantize_progress report = {step.fraction,
                                             step.tensor,
                                             step.type,
                                             static_cast<uint64_t>(step.weights),
                                             static_cast<uint64_t>(step.bytes),
                                             step.error};
    if (options.progress != nullptr && options.progress(options.user, &report) != 0) {
      fail(Fault::kCancelled, "quantising was cancelled");
    }
  };
  quantize::quantize_language_model(
      path, output_path,
      {.type = options.type != nullptr ? options.type : "int8",
       .importance = options.imatrix != nullptr ? std::optional<std::string>(options.imatrix) : std::nullopt,
       .bits_per_weight = options.bits_per_weight,
       .largest_error = options.max_error,
       .threads = model.threads != 0 ? model.threads : available_cores(),
       .adapter = options.adapter != nullptr
                      ? std::optional(locate_path(options.adapter, hub::Need::kAdapter, model))
                      : std::nullopt,
       .notice = notice,
       .progress = progress});
}

}  // namespace
}  // namespace doppio::api

doppio_status doppio_quantize(const char* path, const char* output_path,
                              const doppio_quantize_options* options) {
  using namespace doppio::api;
  const auto make = [&] {
    using doppio::hub::Need;
    const std::string target = &required(output_path, "output's path");
    const doppio_quantize_options given = read_options(options);
    const Need need = target.ends_with(".gguf")   ? Need::kCheckpoint
                      : target.ends_with(".onnx") ? Need::kOnnxFile
                                                  : Need::kAnyModel;
    const doppio::hub::Resolved source = locate(&required(path, "path"), need, read_options(given.model));
    if (source.is_checkpoint() || need == Need::kCheckpoint) {
      convert_language_model(source.path, target, given);
    } else {
      doppio::write_file(target, {doppio::bytes_of(rewrite(source.path, target, given))});
    }
  };
  return guard(make, path);
}

doppio_status doppio_write_imatrix(const char* path, doppio_string text, const char* output_path,
                                   const doppio_imatrix_options* options) {
  using namespace doppio;
  using namespace doppio::api;
  const auto make = [&] {
    const doppio_imatrix_options given = read_options(options);
    const doppio_model_options model = read_options(given.model);
    const TaskLoader loader(&model);
    const auto progress = [&](int64_t chunks, int64_t total_chunks) {
      if (given.progress != nullptr && given.progress(given.user, chunks, total_chunks) != 0)
        fail(Fault::kCancelled, "the measurement was cancelled");
    };
    tasks::write_importance(loader, loader.locate(&required(path, "path"), hub::Need::kCheckpoint).path,
                            string_of(text), &required(output_path, "output's path"),
                            {given.chunk_length, given.max_chunks, model.memory_limit, progress});
  };
  return guard(make, path);
}
