// doppio_model_run().
#include "api/model.h"
#include "api/options.h"

namespace doppio::api {
namespace {

bool overlaps(const Tensor& left, const Tensor& right) {
  const std::less<const std::byte*> is_before;
  if (!left || !right || left.size() == 0 || right.size() == 0) return false;
  const Tensor& first = is_before(left.bytes(), right.bytes()) ? left : right;
  const Tensor& second = &first == &left ? right : left;
  return second.bytes() != nullptr && is_before(second.bytes(), first.bytes() + first.byte_count());
}

bool is_same_memory(const Tensor& left, const Tensor& right) {
  return left.bytes() == right.bytes() && left.byte_count() == right.byte_count();
}

class Call {
 public:
  Call(const doppio_model& model, std::span<const doppio_input> inputs, std::span<doppio_tensor*> outputs)
      : model_(model),
        variant_(model.overrides->variant_for(inputs)),
        session_(variant_ ? variant_->session : *model.session),
        ports_(variant_ ? variant_->inputs : model.inputs),
        inputs_(inputs),
        outputs_(outputs) {}

  void select_outputs(std::span<const char* const> names) {
    const size_t count = names.empty() ? model_.outputs.size() : names.size();
    if (count != outputs_.size()) {
      reject("{} {} outputs, but there is room for {}", names.empty() ? "the model has" : "the options name",
             count, outputs_.size());
    }
    if (names.empty()) return;

    std::vector<bool> wanted(model_.outputs.size());
    for (const char* name : names) {
      const std::optional<size_t> position = model_.outputs.find(&required(name, "output's name"));
      if (!position)
        reject("there is no output \"{}\"; the model's outputs are: {}", name, model_.outputs.list_names());
      wanted[positions_.emplace_back(*position)] = true;
    }
    if (std::find(wanted.begin(), wanted.end(), false) != wanted.end())
      partial_ = session_.program_for(wanted);
  }

  void run(const RunOptions& options) {
    using Slots = std::span<Tensor>;
    const Device* wanted = options.outputs_on_device ? device() : nullptr;
    try {
      session_.run(
          program(), options, [&](Slots inputs, Slots outputs) { fill(inputs, outputs); },
          [&](Slots, Slots results) { collect(results, wanted); });
    } catch (const Error& error) {
      const bool may_be_sizes = has_started_ && error.fault() == Fault::kInvalidArgument;
      const std::string cause = may_be_sizes ? ports_.find_disagreement(inputs_) : std::string();
      if (cause.empty()) throw;
      error.rethrow_in(cause);
    }
  }

 private:
  const Device* device() const { return session_.environment().preferred().device(); }
  const Program& program() const { return partial_ ? *partial_ : session_.program(); }

  // Among the model's outputs, of the caller's entry.
  size_t position_of(size_t entry) const { return positions_.empty() ? entry : positions_[entry]; }

  void check_place(const Tensor& tensor, const char* role, const std::string& name) const {
    if (tensor.device() == nullptr || tensor.device() == device()) return;
    reject("the tensor for {} \"{}\" is on {}, but the model is on {}", role, name, tensor.device()->name(),
           model_.device);
  }

  void fill(std::span<Tensor> inputs, std::span<Tensor> outputs) {
    ports_.match(inputs_, inputs, [&](size_t input) { return partial_ && !partial_->reads(input); });
    for (size_t index = 0; index < inputs.size(); ++index)
      check_place(inputs[index], "input", ports_[index].name);
    for (size_t entry = 0; entry < outputs_.size(); ++entry) {
      if (outputs_[entry] == nullptr) continue;
      const Tensor& target = outputs_[entry]->value;
      const std::string& name = model_.outputs[position_of(entry)].name;
      check_place(target, "output", name);
      const auto clashes = [&](const Tensor& other) { return overlaps(target, other); };
      const auto clashes_in_part = [&](const Tensor& input) {
        return clashes(input) && !is_same_memory(target, input);
      };
      if (std::ranges::any_of(inputs, clashes_in_part) || std::ranges::any_of(outputs, clashes))
        reject("the tensor for output \"{}\" overlaps part of an input, or another output", name);
      overwrites_inputs_ |= std::ranges::any_of(inputs, clashes);
      outputs[position_of(entry)] = target;
    }
    has_started_ = true;
  }

  void collect(std::span<Tensor> results, const Device* wanted) const {
    // A result may be an input itself, and another output is about to replace that.
    for (size_t index = 0; overwrites_inputs_ && index < results.size(); ++index) {
      if (results[index] && !program().is_private(index))
        results[index] = copy_to(results[index].device(), results[index]);
    }

    std::vector<std::unique_ptr<doppio_tensor>> created;
    bool has_copied = overwrites_inputs_;
    for (size_t entry = 0; entry < outputs_.size(); ++entry) {
      const size_t index = position_of(entry);
      const Tensor& result = results[index];
      has_copied |= result.file() != nullptr;
      if (outputs_[entry] != nullptr) {
        write_into(outputs_[entry]->value, result, model_.outputs[index].name);
        continue;
      }
      const Device* place = is_boxed(result.dtype()) ? nullptr : wanted;
      const bool is_ready = program().is_private(index) && result.device() == place;
      created.push_back(
          std::make_unique<doppio_tensor>(doppio_tensor{is_ready ? result : copy_to(place, result)}));
    }

    if (has_copied) session_.expect_files_unchanged();  // A constant output is copied from its file.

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
  std::shared_ptr<const Overrides::Variant> variant_;
  const Session& session_;
  const Ports& ports_;
  std::span<const doppio_input> inputs_;
  std::span<doppio_tensor*> outputs_;
  std::vector<size_t> positions_;           // Empty unless the outputs are named.
  std::shared_ptr<const Program> partial_;  // Null if all are wanted.
  bool overwrites_inputs_ = false;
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
    const doppio_run_options given = read_options(options);
    Call call(*model, {inputs, input_count}, {outputs, output_count});
    call.select_outputs(span_of(given.output_names, given.output_name_count, "list of output names"));
    call.run(resolve(given));
  };
  return guard(body, subject_of(model));
}
