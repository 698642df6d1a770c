#include "engine/graph_codec.h"

#include <unordered_map>

#include "engine/container.h"
#include "graph/schema.h"

namespace doppio::engine {
namespace {

// Shapes, axes and the like go in the records, where a load checks them.
constexpr size_t kMostInlineBytes = 256;

enum class Place { kInline, kModelFile, kBlocks };

// A node's input is one of these, or the number of a value that came before.
constexpr int64_t kOmitted = -1;
constexpr int64_t kNewConstant = -2;

constexpr int64_t kUnknown = -1;

template <typename T>
constexpr size_t kind_of() {
  return []<typename... Kinds>(const std::variant<Kinds...>*) {
    size_t index = 0;
    (void)((std::is_same_v<T, Kinds> || (++index, false)) || ...);
    return index;
  }(static_cast<const Attribute::Any*>(nullptr));
}

[[noreturn]] void fail_malformed() { fail(Fault::kInvalidFile, "the engine's plan is malformed"); }

DType dtype_from(int64_t number) {
  const auto dtype = static_cast<DType>(number);
  const bool is_special = dtype == DType::kUndefined || (dtype >= DType::kSequence && dtype <= DType::kMap);
  return is_special ? dtype : dtype_from_onnx(number);
}

}  // namespace

void GraphWriter::write_elements(const Tensor& tensor) {
  const Bytes bytes(tensor.bytes(), tensor.byte_count());
  if (bytes.size() <= kMostInlineBytes) {
    records_.number(Place::kInline).text(characters_of(bytes));
    return;
  }
  for (const auto& [location, file] : files_) {
    const auto offset =
        reinterpret_cast<uintptr_t>(bytes.data()) - reinterpret_cast<uintptr_t>(file->bytes().data());
    if (offset >= file->bytes().size()) continue;
    records_.number(Place::kModelFile).text(location).number(offset);
    return;
  }
  const auto [entry, is_new] = offsets_.try_emplace({bytes.data(), bytes.size()}, blocks_size_);
  if (is_new) {
    blocks_.push_back(bytes);
    blocks_size_ += round_up(std::ssize(bytes), kPartAlignment);
  }
  records_.number(Place::kBlocks).number(entry->second);
}

void GraphWriter::write(const Tensor& tensor) {
  records_.number(tensor ? tensor.dtype() : DType::kUndefined);
  if (!tensor || tensor.dtype() == DType::kNone) return;
  if (tensor.dtype() == DType::kSequence)
    return records_.list(tensor.items(), [&](const Tensor& item) { write(item); });

  records_.list(tensor.shape(), [&](int64_t size) { records_.number(size); });
  if (tensor.dtype() != DType::kString) return write_elements(tensor);
  for (int64_t index = 0; index < tensor.size(); ++index) records_.text(tensor.string(index));
}

void GraphWriter::write(const Facts& facts) {
  records_.number(facts.dtype)
      .number(facts.item_dtype)
      .number(facts.is_optional)
      .number(facts.shape.has_value());
  records_.list(facts.shape.value_or(Dims()),
                [&](const Dim& dim) { records_.number(dim.is_known() ? dim.value() : kUnknown); });
  write(facts.constant);
}

void GraphWriter::write(const Port& port) {
  records_.text(port.name);
  write(port.facts);
  records_.list(port.dim_names, [&](const std::string& name) { records_.text(name); });
  records_.number(port.key_dtype).number(port.value_dtype);
}

void GraphWriter::write(const Attribute& attribute) {
  const Attribute::Any& value = attribute.value();
  records_.text(attribute.name()).number(value.index());
  if (const Graph* graph = attribute.graph()) return write(*graph);
  if (const auto* tensor = std::get_if<Tensor>(&value)) return write(*tensor);
  if (const auto* string = std::get_if<std::string>(&value)) {
    records_.text(*string);
  } else if (const auto* strings = std::get_if<Attribute::Strings>(&value)) {
    records_.list(*strings, [&](const std::string& item) { records_.text(item); });
  } else {
    const Tensor numbers = attribute.to_tensor();
    records_.text(characters_of({numbers.bytes(), numbers.byte_count()}));
  }
}

void GraphWriter::write(const Graph& graph) {
  std::unordered_map<const Value*, int64_t> numbers = {{nullptr, kOmitted}};
  const auto define = [&](const Value* value) {
    numbers.emplace(value, std::ssize(numbers) - 1);
    records_.text(value->name);
  };
  const auto refer = [&](const Value* value) {
    if (const auto known = numbers.find(value); known != numbers.end()) {
      records_.number(known->second);
      return;
    }
    records_.number(kNewConstant);
    define(value);
    write(value->constant);
  };

  records_.list(graph.inputs(), [&](const Value* input) {
    define(input);
    write(*input);
  });
  records_.list(graph.nodes(), [&](const Node& node) {
    records_.text(node.op()).text(node.name);
    records_.list(node.inputs, refer);
    records_.list(std::span(std::to_address(node.attributes.begin()), std::to_address(node.attributes.end())),
                  [&](const Attribute& attribute) { write(attribute); });
    records_.list(node.outputs, define);
  });
  records_.list(graph.outputs(), refer);
}

// Keeps a malformed file from overflowing the stack.
class GraphReader::Nesting {
 public:
  explicit Nesting(GraphReader& reader) : depth_(reader.depth_) {
    constexpr uint32_t kForTensors = 3;
    if (++depth_ > reader.options_.nesting_limit + kForTensors)
      fail(Fault::kLimit, "the engine's plan nests too deeply");
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  uint32_t& depth_;
};

Integers GraphReader::integers() {
  Integers values;
  records_.list([&] { values.push_back(records_.number()); });
  return values;
}

Tensor GraphReader::tensor(bool is_verified_later) {
  const Nesting nesting(*this);
  const DType dtype = dtype_from(records_.number());
  if (dtype == DType::kUndefined) return {};
  if (dtype == DType::kNone) return Tensor::none();
  if (dtype == DType::kMap) fail_malformed();  // No constant is one.
  if (dtype == DType::kSequence) {
    Tensors items;
    records_.list([&] {
      if (!items.emplace_back(tensor())) fail_malformed();
    });
    return Tensor::sequence(items);
  }

  const Shape shape = integers();
  if (dtype == DType::kString) {
    std::vector<std::string> strings;
    while (std::ssize(strings) < element_count(shape)) strings.push_back(records_.text());
    return Tensor::from_strings(std::move(strings), shape);
  }
  const auto place = records_.number<Place>();
  if (place == Place::kInline) {
    const std::string_view bytes = records_.view();
    if (bytes.size() != byte_count(dtype, shape)) fail_malformed();
    return Tensor::wrap(dtype, shape, const_cast<char*>(bytes.data())).clone();
  }
  const auto file = place == Place::kBlocks ? blocks_ : files_[records_.text()];
  if (!file) fail_malformed();
  const Tensor mapped = Tensor::map(dtype, shape, file, records_.number<uint64_t>());
  if (!is_verified_later) mapped.verify(nullptr);
  return mapped;
}

Facts GraphReader::facts() {
  Facts facts;
  facts.dtype = dtype_from(records_.number());
  facts.item_dtype = dtype_from(records_.number());
  facts.is_optional = records_.number<bool>();
  const bool has_shape = records_.number<bool>();
  Dims dims;
  for (const int64_t size : integers()) dims.push_back(size < 0 ? Dim::unknown() : size);
  if (has_shape) facts.shape = std::move(dims);
  facts.constant = tensor(true);
  return facts;
}

Port GraphReader::port() {
  Port port = {records_.text(), facts(), {}};
  records_.list([&] { port.dim_names.push_back(records_.text()); });
  if (std::ssize(port.dim_names) < port.facts.rank()) fail_malformed();
  port.key_dtype = dtype_from(records_.number());
  port.value_dtype = dtype_from(records_.number());
  return port;
}

Attribute GraphReader::attribute() {
  const std::string name = records_.text();
  const auto numbers = [&]<typename T>(T, size_t least) {
    const std::string_view bytes = records_.view();
    std::vector<T> values(bytes.size() / sizeof(T));
    if (values.size() < least) fail_malformed();
    if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
    return values;
  };
  switch (records_.number<size_t>()) {
    case kind_of<int64_t>():
      return {name, numbers(int64_t{}, 1).front()};
    case kind_of<float>():
      return {name, numbers(float{}, 1).front()};
    case kind_of<Integers>():
      return {name, numbers(int64_t{}, 0)};
    case kind_of<Attribute::Floats>():
      return {name, numbers(float{}, 0)};
    case kind_of<std::string>():
      return {name, records_.text()};
    case kind_of<std::shared_ptr<Graph>>():
      return {name, graph()};
    case kind_of<Tensor>():
      if (const Tensor value = tensor()) return {name, value};
      break;
    case kind_of<Attribute::Strings>(): {
      Attribute::Strings strings;
      records_.list([&] { strings.push_back(records_.text()); });
      return {name, std::move(strings)};
    }
    default:
      break;
  }
  fail_malformed();
}

const Schema& GraphReader::schema() {
  const std::string_view op = records_.view();
  for (const Schema* custom : options_.custom_operators) {
    if (custom->name == op) return *custom;
  }
  const Schema* found = find_schema(op);
  if (found == nullptr) fail_malformed();
  return *found;
}

std::shared_ptr<Graph> GraphReader::graph() {
  const Nesting nesting(*this);
  auto result = std::make_shared<Graph>();
  Values values;
  const auto refer = [&]() -> Value* {
    const int64_t number = records_.number();
    if (number == kOmitted) return nullptr;
    if (number >= 0 && number < std::ssize(values)) return values[number];
    if (number != kNewConstant) fail_malformed();
    std::string name = records_.text();
    const Tensor constant = tensor(true);
    if (!constant) fail_malformed();
    return values.emplace_back(result->add_constant(constant, std::move(name)));
  };

  records_.list([&] {
    std::string name = records_.text();
    values.push_back(result->add_input(std::move(name), facts()));
  });
  records_.list([&] {
    const Schema& kind = schema();
    std::string name = records_.text();
    Values inputs;
    records_.list([&] { inputs.push_back(refer()); });
    Attributes attributes;
    records_.list([&] { attributes.set(attribute()); });
    std::vector<std::string> names;
    records_.list([&] { names.push_back(records_.text()); });

    Node& node =
        result->insert(result->nodes().end(), kind, std::move(inputs), std::move(attributes), names.size());
    node.name = std::move(name);
    for (size_t index = 0; index < names.size(); ++index)
      values.emplace_back(node.outputs[index])->name = names[index];
  });
  records_.list([&] {
    Value* output = refer();
    if (output == nullptr) fail_malformed();
    result->add_output(output);
  });
  return result;
}

}  // namespace doppio::engine
