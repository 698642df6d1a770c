#include "api/options.h"

#include "api/handles.h"
#include "core/memory.h"
#include "core/threads.h"
#include "formats/printable.h"

namespace doppio::api {

ModelOptions resolve(const doppio_model_options& given, Workload workload) {
  if (static_cast<unsigned>(given.precision) > DOPPIO_PRECISION_FP8) {
    reject("there is no precision {}", static_cast<int>(given.precision));
  }
  ModelOptions options;
  if (given.device != nullptr) options.device = given.device;
  options.threads = given.threads != 0 ? given.threads : available_cores();
  options.precision = static_cast<Precision>(given.precision);
  options.reference = given.reference != 0;
  options.memory_limit = given.memory_limit != 0 ? given.memory_limit : physical_memory();
  if (given.notice != nullptr) {
    options.notice = [notice = given.notice, user = given.user](const std::string& message) {
      notice(user, printable(message).c_str());
    };
  }
  if (options.device == kAutomaticDevice) options.device = choose_device(options, workload);
  return options;
}

RunOptions resolve(const doppio_run_options& given) {
  RunOptions options = resolve_callbacks(given);
  options.stream = given.stream;
  options.outputs_on_device = given.outputs_on_device != 0;
  return options;
}

RunOptions resolve_callbacks(const doppio_run_options& given) {
  RunOptions options;
  if (given.cancelled != nullptr) options.cancelled = [&given] { return given.cancelled(given.user) != 0; };
  if (given.observe == nullptr) return options;

  options.observe = [&given](const StepReport& report) {
    const std::vector<const char*> inputs = c_strings(report.inputs);
    const std::vector<const char*> outputs = c_strings(report.outputs);
    const doppio_step step = {report.node.c_str(),   report.op.c_str(),  report.kernel.c_str(),
                              report.device.c_str(), inputs.data(),      inputs.size(),
                              outputs.data(),        outputs.size(),     report.shapes.c_str(),
                              report.start_us,       report.duration_us, report.is_reference ? 1 : 0};
    given.observe(given.user, &step);
  };
  return options;
}

}  // namespace doppio::api
