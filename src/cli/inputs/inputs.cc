#include "cli/inputs/inputs.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>

#include "cli/inputs/text.h"
#include "cli/output/elements.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

using Ports = std::vector<const Port*>;

std::string list_inputs(const Ports& ports) {
  std::string list;
  for (const Port* port : ports) {
    list += fmt::format("{}\"{}\" {}", list.empty() ? "" : ", ", port->name, port->description);
  }
  return list.empty() ? "it takes no input" : "it takes " + list;
}

// The input that `assignment`, which is NAME=..., names. A name may itself hold "=".
const Port* assigned_port(const Ports& ports, const std::string& assignment) {
  for (const Port* port : ports) {
    if (assignment.starts_with(std::string(port->name) + '=')) return port;
  }
  return nullptr;
}

std::string assigned_value(const Port& port, const std::string& assignment) {
  return assignment.substr(std::string_view(port.name).size() + 1);
}

std::runtime_error unknown_input(const std::string& path, const Ports& ports, const std::string& assignment) {
  return std::runtime_error(fmt::format("{}: no input is named \"{}\"; {}", path,
                                        assignment.substr(0, assignment.find('=')), list_inputs(ports)));
}

std::string mismatch(const std::string& path, const Port& port, const std::string& found) {
  return fmt::format("{}: input \"{}\" must be {}, but {}", path, port.name, port.description, found);
}

bool fits(const Port& port, const Shape& shape) {
  const auto allows = [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; };
  if (port.rank == 0) return std::ranges::count(shape, 1) == std::ssize(shape);
  return port.rank < 0 || std::equal(port.shape, port.shape + port.rank, shape.begin(), shape.end(), allows);
}

// NumPy writes float64, and int32 on some systems, unless it is told otherwise. Any other change of kind,
// such as uint8 pixels for a float32 input, is more likely a missed step of preprocessing.
bool may_convert(DType from, DType to) {
  if (from == DOPPIO_FLOAT64 || from == DOPPIO_INT32) {
    return is_floating(to) || is_integer(to) || to == DOPPIO_BOOL;
  }
  return (is_floating(from) && is_floating(to)) || (is_integer(from) && is_integer(to));
}

Tensor read_input(const std::string& path, const Port& port, const std::string& file, uint64_t memory_limit) {
  Tensor tensor = load_tensor(file, &port, memory_limit);
  if (is_container(tensor.dtype())) return tensor;

  const bool same_type = port.dtype == DOPPIO_UNDEFINED || port.dtype == tensor.dtype();
  const std::string message = mismatch(path, port, file + " is " + format_type(tensor));
  if (!fits(port, tensor.shape()) || !(same_type || may_convert(tensor.dtype(), port.dtype))) {
    throw std::runtime_error(message);
  }
  try {
    return same_type ? tensor : tensor.convert(port.dtype);
  } catch (const Error& error) {
    throw std::runtime_error(message + ": " + error.what());
  }
}

Shape parse_shape(const std::string& text) {
  Shape shape;
  for (const std::string& part : split(text, 'x')) {
    int64_t size = -1;
    const char* end = part.data() + part.size();
    if (std::from_chars(part.data(), end, size).ptr != end || size < 0 || text.ends_with('x')) {
      throw UsageError(fmt::format("--shape needs sizes such as 1x3x224x224, but got \"{}\"", text));
    }
    shape.push_back(size);
  }
  return shape;
}

// The shapes of the files, and those of --shape.
std::map<const Port*, Shape> settled_shapes(const std::string& path, const Ports& ports,
                                            const Tensors& inputs, const std::string& assignments) {
  std::map<const Port*, Shape> shapes;
  for (const Port* port : ports) {
    if (const Tensor* tensor = inputs.find(port->name)) shapes[port] = tensor->shape();
  }
  for (const std::string& assignment : split(assignments, ',')) {
    if (assignment.find('=') == std::string::npos) {
      throw UsageError(fmt::format("--shape needs NAME=SIZES, but got \"{}\"", assignment));
    }
    const Port* port = assigned_port(ports, assignment);
    if (port == nullptr) throw unknown_input(path, ports, assignment);

    const Shape shape = parse_shape(assigned_value(*port, assignment));
    if (!fits(*port, shape))
      throw std::runtime_error(mismatch(path, *port, "--shape says " + format_shape(shape)));
    if (!shapes.emplace(port, shape).second) {
      throw UsageError(fmt::format("the shape of input \"{}\" is given twice", port->name));
    }
  }
  return shapes;
}

// The size that a settled input gives the dynamic dimension `name`, or 1.
int64_t size_of_dimension(std::string_view name, const std::map<const Port*, Shape>& shapes) {
  for (const auto& [port, shape] : shapes) {
    for (int64_t axis = 0; axis < std::min<int64_t>(port->rank, std::ssize(shape)); ++axis) {
      if (!name.empty() && name == port->dim_names[axis]) return shape[axis];
    }
  }
  return 1;
}

Shape shape_for(const std::string& path, const Port& port, const std::map<const Port*, Shape>& shapes) {
  if (const auto settled = shapes.find(&port); settled != shapes.end()) return settled->second;
  if (port.rank < 0) {
    throw std::runtime_error(
        fmt::format("{}: input \"{}\" may have any shape; give --shape", path, port.name));
  }

  Shape shape(port.shape, port.shape + port.rank);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) shape[axis] = size_of_dimension(port.dim_names[axis], shapes);
  }
  return shape;
}

Tensor generate(DType dtype, const Shape& shape) {
  if (!is_floating(dtype) && !is_integer(dtype) && dtype != DOPPIO_BOOL) return Tensor::zeros(dtype, shape);

  // Knuth's multiplicative hash of the position, scaled to [-1, 1).
  constexpr uint32_t kGoldenRatio = 2654435761U;
  constexpr float kScale = 0x1p-31F;
  const bool is_noise = is_floating(dtype);
  const Tensor tensor = Tensor::zeros(DOPPIO_FLOAT32, shape);
  uint32_t state = 0;
  for (float& value : std::span(tensor.data<float>(), tensor.size())) {
    state += kGoldenRatio;
    value = is_noise ? static_cast<float>(static_cast<int32_t>(state)) * kScale : 1;
  }
  return dtype == DOPPIO_FLOAT32 ? tensor : tensor.convert(dtype);
}

// NumPy names the arrays that are saved without a name arr_0, arr_1 and so on.
void add_arrays(const Ports& ports, const std::string& file, std::vector<std::string> names,
                std::vector<std::string>& operands) {
  const auto is_input = [&](const std::string& name) { return assigned_port(ports, name + '=') != nullptr; };
  const bool is_alone = names.size() == 1;
  for (size_t number = 0;; ++number) {
    const std::string name = fmt::format("arr_{}", number);
    if (is_input(name) || std::erase(names, name) == 0) break;
    operands.push_back(fmt::format("{}:{}", file, name));
  }
  for (const std::string& name : names) {
    if (!is_input(name) && !(is_alone && ports.size() == 1)) {
      throw std::runtime_error(fmt::format(
          "{}: the model has no input for the array \"{}\"; {}. To take only some, write NAME={}:ARRAY", file,
          name, list_inputs(ports), file));
    }
    operands.push_back(fmt::format("{}={}:{}", is_input(name) ? name : ports[0]->name, file, name));
  }
}

}  // namespace

bool is_assignment(const std::string& operand) {
  return operand.find('=') != std::string::npos && access(operand.c_str(), F_OK) != 0 &&
         access(operand.substr(0, operand.rfind(':')).c_str(), F_OK) != 0;
}

std::vector<std::string> arrays_in(const std::string& operand) {
  std::error_code ignored;
  const bool is_archive = std::filesystem::is_regular_file(operand, ignored) && operand.ends_with(".npz");
  return is_archive ? list_arrays(operand) : std::vector<std::string>();
}

std::vector<std::string> unpack_archives(const Model& model, Operands operands, const std::string& left_out) {
  std::vector<std::string> unpacked;
  for (const std::string& operand : operands) {
    std::vector<std::string> names = arrays_in(operand);
    std::erase_if(names, [&](const std::string& name) { return left_out == operand + ':' + name; });
    if (names.empty()) unpacked.push_back(operand);
    add_arrays(model.inputs(), operand, names, unpacked);
  }
  return unpacked;
}

std::vector<InputFile> assign_files(const Model& model, const std::string& path, Operands operands) {
  const Ports ports = model.inputs();
  std::vector<InputFile> files;
  const auto is_free = [&](const Port* port) {
    return std::ranges::count(files, port, &InputFile::port) == 0;
  };
  std::vector<std::string> unnamed;
  for (const std::string& operand : unpack_archives(model, operands)) {
    const Port* port = assigned_port(ports, operand);
    if (port == nullptr) port = assigned_port(model.defaults(), operand);
    if (port != nullptr) {
      if (!is_free(port)) throw UsageError(fmt::format("input \"{}\" is given twice", port->name));
      files.push_back({port, assigned_value(*port, operand)});
    } else if (is_assignment(operand)) {
      throw unknown_input(path, ports, operand);
    } else {
      unnamed.push_back(operand);
    }
  }

  for (const std::string& file : unnamed) {
    const auto port = std::ranges::find_if(ports, is_free);
    if (port == ports.end()) {
      throw std::runtime_error(
          fmt::format("{}: no input is left for {}; {}", path, file, list_inputs(ports)));
    }
    files.push_back({*port, file});
  }
  return files;
}

Tensors read_inputs(const Model& model, const std::string& path, Operands operands, uint64_t memory_limit) {
  Tensors inputs;
  for (const auto& [port, file] : assign_files(model, path, operands))
    inputs.add(port->name, read_input(path, *port, file, memory_limit));
  return inputs;
}

void generate_missing_inputs(const Model& model, const std::string& path, Tensors& inputs,
                             const std::string& shapes) {
  const Ports ports = model.inputs();
  const std::map<const Port*, Shape> settled = settled_shapes(path, ports, inputs, shapes);
  for (const Port* port : ports) {
    if (inputs.find(port->name) != nullptr || (port->is_optional != 0 && !settled.contains(port))) continue;
    if (is_container(port->dtype) || port->dtype == DOPPIO_UNDEFINED) {
      throw std::runtime_error(fmt::format("{}: input \"{}\" is {}, which cannot be generated; give a file",
                                           path, port->name, port->description));
    }
    inputs.add(port->name, generate(port->dtype, shape_for(path, *port, settled)));
  }
}

}  // namespace doppio::cli
