// Reading and writing tensors.
#include <algorithm>

#include "api/handles.h"
#include "api/model.h"
#include "api/modules.h"
#include "core/memory.h"
#include "formats/npz.h"
#include "formats/tensor_file.h"

namespace doppio::api {
namespace {

const ZipModule& open_zip() {
  const void* module = open_entry("zip");
  if (module == nullptr) fail(Fault::kUnsupported, "this build cannot read a zip archive");
  return *static_cast<const ZipModule*>(module);
}

uint64_t limit_or_default(uint64_t memory_limit) {
  return memory_limit != 0 ? memory_limit : physical_memory();
}

// The array for each input, or "". Those that were saved without a name are arr_0, arr_1 and so on.
std::vector<std::string> assign_arrays(const Npz& arrays, const Ports& inputs) {
  if (arrays.names().size() == 1 && inputs.size() == 1) return arrays.names();
  std::vector<std::string> assigned;
  for (size_t position = 0, unnamed = 0; position < inputs.size(); ++position) {
    const std::string& own = inputs[position].name;
    const std::string name = arrays.has(own) ? own : text("arr_{}", unnamed++);
    assigned.push_back(arrays.has(name) ? name : "");
  }
  for (const std::string& name : arrays.names()) {
    if (std::ranges::count(assigned, name) == 0)
      reject("the model has no input for the array \"{:.100}\"", name);
  }
  return assigned;
}

}  // namespace
}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

doppio_status doppio_tensor_load_with(const char* path, const doppio_tensor_options* options,
                                      doppio_tensor** tensor) {
  const auto body = [&] {
    doppio_tensor*& result = required(tensor, "result");
    const doppio_tensor_options given = read_options(options);
    TensorRequest request = {.open_zip = open_zip,
                             .memory_limit = limit_or_default(given.memory_limit),
                             .stays_on_disk = given.stays_on_disk != 0};
    if (const doppio_port* port = given.port) {
      request.name = port->name != nullptr ? port->name : "";
      request.expected = {.dtype = static_cast<DType>(port->dtype), .is_optional = port->is_optional != 0};
    }
    const TensorPath place = TensorPath::parse(&required(path, "path"));
    result = new doppio_tensor{load_tensor(place, request), place.file};
  };
  return guard(body, path);
}

doppio_status doppio_tensor_load(const char* path, const doppio_port* port, doppio_tensor** tensor) {
  const doppio_tensor_options options = {sizeof options, port, 0, 0};
  return doppio_tensor_load_with(path, &options, tensor);
}

doppio_status doppio_tensor_map(const char* path, doppio_tensor** tensor) {
  const doppio_tensor_options options = {sizeof options, nullptr, 0, 1};
  return doppio_tensor_load_with(path, &options, tensor);
}

doppio_status doppio_list_arrays(const char* path, void (*visit)(void* user, const char* name), void* user) {
  const auto body = [&] {
    if (visit == nullptr) reject("the callback is null");
    const auto file = MappedFile::open(&required(path, "path"));
    if (!is_zip(file->bytes())) return;
    const Npz arrays(file->bytes(), open_zip());
    for (const std::string& name : arrays.names()) visit(user, name.c_str());
  };
  return guard(body, path);
}

doppio_status doppio_model_load_inputs(const doppio_model* model, const char* path, uint64_t memory_limit,
                                       doppio_tensor** inputs) {
  const auto body = [&] {
    const Ports& ports = required(model, "model").inputs;
    required(inputs, "result");
    const auto file = MappedFile::open(&required(path, "path"));
    if (!is_zip(file->bytes())) fail(Fault::kInvalidFile, "expected a NumPy .npz file");
    const Npz arrays(file->bytes(), open_zip());

    std::vector<std::unique_ptr<doppio_tensor>> tensors;
    for (const std::string& name : assign_arrays(arrays, ports)) {
      tensors.emplace_back(name.empty()
                               ? nullptr
                               : new doppio_tensor{arrays.read(name, limit_or_default(memory_limit)), path});
    }
    for (size_t position = 0; position < ports.size(); ++position)
      inputs[position] = tensors[position].release();
  };
  return guard(body, path);
}

doppio_status doppio_tensor_save(const char* path, const doppio_tensor* tensor) {
  return guard([&] { save_tensor(&required(path, "path"), on_host(required(tensor, "tensor").value)); });
}
