// How a task gets a model that runs, whatever its files are.
#pragma once

#include "formats/model_file.h"
#include "formats/text_input_names.h"
#include "hub/resolve.h"
#include "media/preprocessor.h"
#include "models/checkpoint.h"
#include "runtime/session.h"

namespace doppio::tasks {

using NamedTensors = std::map<std::string, Tensor, std::less<>>;

// A graph that takes its whole input at once. Copies share it, and any number of threads may run it.
class Runner {
 public:
  Runner(std::shared_ptr<const Session> session, std::vector<Port> inputs, std::vector<Port> outputs)
      : session_(std::move(session)), inputs_(std::move(inputs)), outputs_(std::move(outputs)) {}

  const Session& session() const { return *session_; }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  // Null if there is none of that name.
  const Port* input(std::string_view name) const;
  const Port* output(std::string_view name) const;

  TextInputNames text_inputs() const;

  // It takes the inputs that the graph has, and converts them to its types. The results are on the host,
  // unless the options keep them on the device.
  NamedTensors run(const NamedTensors& inputs, const RunOptions& options) const;

  // Those inputs, in the graph's order.
  Tensors arrange(const NamedTensors& inputs) const;

 private:
  std::shared_ptr<const Session> session_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
};

// What a preprocessor must make for that input.
media::Input input_of(const Port& port, media::MemoryLimit limit);

// The caller's options and modules. A task uses one only while it loads.
class Loader {
 public:
  virtual ~Loader() = default;

  virtual const ModelOptions& options() const = 0;

  // An ONNX file or an engine as it is, or that part of a checkpoint.
  virtual Runner open(const hub::Resolved& model, models::Part part) const = 0;

  virtual std::shared_ptr<const media::Preprocessor> load_preprocessor(
      const std::string& model_path) const = 0;

  // For a graph that the task runs itself.
  virtual Backends create_backends() const = 0;
};

}  // namespace doppio::tasks
