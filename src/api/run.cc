// doppio_model_run().
#include "api/model.h"
#include "api/options.h"

namespace doppio::api {
namespace {

bool overlaps(const Tensor& left, const Tensor& right) {
  const std::less<const std::byte*> is_before;
  return left && right && left.byte_count() > 0 && right.byte_count() > 0 &&
         is_before(left.bytes(), right.bytes() + right.byte_count()) &&
         is_before(right.bytes(), left.bytes() + left.byte_count());
}

class Call {
 public:
  Call(const doppio_model& model, std::span<const doppio_input> inputs, std::span<doppio_tensor*> outputs)
      : model_(model), inputs_(inputs), outputs_(outputs) {}

  void run(const RunOptions& options) {
    using Slots = std::span<Tensor>;
    const Device* wanted = options.outputs_on_device ? device() : nullptr;
    try {
      model_.session->run(
          options, [&](Slots inputs, Slots outputs) { fill(inputs, outputs); },
          [&](Slots, Slots results) { collect(results, wanted); });
    } catch (const Error& error) {
      const bool may_be_sizes = has_started_ && error.fault() == Fault::kInvalidArgument;
      const std::string cause = may_be_sizes ? model_.inputs.find_disagreement(inputs_) : std::string();
      if (cause.empty()) throw;
      error.rethrow_in(cause);
    }
  }

 private:
  const Device* device() const { return model_.session->environment().preferred().device(); }

  void check_place(const Tensor& tensor, const char* role, const std::string& name) const {
    if (tensor.device() == nullptr || tensor.device() == device()) return;
    reject("the tensor for {} \"{}\" is on {}, but the model is on {}", role, name, tensor.device()->name(),
           model_.device);
  }

  void fill(std::span<Tensor> inputs, std::span<Tensor> outputs) {
    model_.inputs.match(inputs_, inputs);
    for (size_t index = 0; index < inputs.size(); ++index)
      check_place(inputs[index], "input", model_.inputs[index].name);
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (outputs_[index] == nullptr) continue;
      const Tensor& target = outputs_[index]->value;
      check_place(target, "output", model_.outputs[index].name);
      const auto clashes = [&](const Tensor& other) { return overlaps(target, other); };
      if (std::any_of(inputs.begin(), inputs.end(), clashes) ||
          std::any_of(outputs.begin(), outputs.end(), clashes)) {
        reject("the tensor for output \"{}\" overlaps an input or another output",
               model_.outputs[index].name);
      }
      outputs[index] = target;
    }
    has_started_ = true;
  }

  void collect(std::span<Tensor> results, const Device* wanted) const {
    std::vector<std::unique_ptr<doppio_tensor>> created;
    bool has_copied = false;
    for (size_t index = 0; index < results.size(); ++index) {
      const Tensor& result = results[index];
      has_copied |= result.file() != nullptr;
      if (outputs_[index] != nullptr) {
        write_into(outputs_[index]->value, result, model_.outputs[index].name);
        continue;
      }
      const Device* place = is_boxed(result.dtype()) ? nullptr : wanted;
      const bool is_ready = model_.session->program().is_private(index) && result.device() == place;
      created.push_back(
          std::make_unique<doppio_tensor>(doppio_tensor{is_ready ? result : copy_to(place, result)}));
    }

    if (has_copied) model_.session->expect_files_unchanged();  // A constant output is copied from its file.

    // Nothing fails from here on, so the caller gets all of the new tensors or none.
    auto next = created.begin();
    for (doppio_tensor*& output : outputs_) {
      if (output == nullptr) output = (next++)->release();
    }
  }

  static void write_into(const Tensor& target, const Tensor& result, const std::string& name) {
    if (is_boxed(result.dtype()))
      reject("output \"{}\" is {}, which cannot be written in place", name, describe(result));
    if (target.dtype() != result.dtype() || target.shape() != result.shape()) {
      reject("output \"{}\" is {}, but the tensor for it is {}", name, describe(result), describe(target));
    }
    copy_elements(target, result);
  }

  const doppio_model& model_;
  std::span<const doppio_input> inputs_;
  std::span<doppio_tensor*> outputs_;
  bool has_started_ = false;
};

}  // namespace
}  // namespace doppio::api

doppio_status doppio_model_run(const doppio_model* model, const doppio_input* inputs, size_t input_count,
                               doppio_tensor** outputs, size_t output_count,
                               const doppio_run_options* options) {
  using namespace doppio::api;
  const auto body = [&] {
    if (!required(model, "model").session) model->check_supported();
    if (input_count > 0) required(inputs, "list of inputs");
    if (output_count > 0) required(outputs, "list of outputs");
    if (output_count != model->outputs.size()) {
      doppio::reject("the model has {} outputs, but there is room for {}", model->outputs.size(),
                     output_count);
    }
    const doppio_run_options given = read_options(options);
    Call(*model, {inputs, input_count}, {outputs, output_count}).run(resolve(given));
  };
  return guard(body, model != nullptr ? model->path.c_str() : nullptr);
}
