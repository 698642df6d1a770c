// Defining a network; network.h has the details, and each layer's options. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_NETWORK_HPP_
#define DOPPIO_NETWORK_HPP_

#include <doppio/network.h>
#include <doppio/tensor.hpp>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

namespace doppio {
inline namespace v1 {

namespace detail {

template <typename T>
Tensor tensor_of(const T* elements, const Shape& shape) {
  Tensor tensor = Tensor::zeros(dtype_of<T>(), shape);
  std::copy_n(elements, tensor.size(), tensor.data<T>());
  return tensor;
}

template <typename T>
Tensor tensor_of(const std::vector<T>& elements) {
  return tensor_of(elements.data(), {static_cast<std::int64_t>(elements.size())});
}

}  // namespace detail

// An operator's attribute or a layer's option. Lists of them read as {{"stride", 2}, {"name", "stem"}}.
struct Attribute {
  template <typename Number, typename = std::enable_if_t<std::is_arithmetic_v<Number>>>
  Attribute(std::string key, Number number) : name(std::move(key)), value(detail::tensor_of(&number, {})) {}
  Attribute(std::string key, const std::string& text)
      : name(std::move(key)), value(Tensor::strings({text}, {})) {}
  Attribute(std::string key, const Shape& integers)
      : name(std::move(key)), value(detail::tensor_of(integers)) {}
  Attribute(std::string key, std::initializer_list<std::int64_t> integers)
      : Attribute(std::move(key), Shape(integers)) {}
  Attribute(std::string key, Tensor tensor) : name(std::move(key)), value(std::move(tensor)) {}

  std::string name;
  Tensor value;
};

// It is no std::vector, which would take {{"name", "stem"}} for a range of characters.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> entries) : entries_(entries) {}

  Attributes with(Attribute entry) const {
    Attributes result = *this;
    result.entries_.push_back(std::move(entry));
    return result;
  }

 private:
  friend class Network;

  std::vector<doppio_attribute> to_c() const {
    std::vector<doppio_attribute> raw;
    raw.reserve(entries_.size());
    for (const Attribute& entry : entries_) raw.push_back({entry.name.c_str(), entry.value.handle()});
    return raw;
  }

  std::vector<Attribute> entries_;
};

// One size of an input: a number, or the name of a dynamic one.
struct Dimension {
  template <typename Integer, typename = std::enable_if_t<std::is_integral_v<Integer>>>
  Dimension(Integer fixed) : size(static_cast<std::int64_t>(fixed)) {}
  Dimension(const char* dynamic) : name(dynamic) {}

  std::int64_t size = -1;
  std::string name;
};

// See doppio_network_options.
struct NetworkOptions {
  std::uint64_t seed = 0;
};

class Value;

// Copies share it. One thread at a time may use it and its values.
class Network {
 public:
  explicit Network(const NetworkOptions& options = {}) {
    doppio_network_options raw{};
    raw.struct_size = sizeof raw;
    raw.seed = options.seed;
    doppio_network* handle = nullptr;
    detail::check(doppio_network_create(&raw, &handle));
    handle_.reset(handle, doppio_network_release);
  }

  Value input(const std::string& name, const std::vector<Dimension>& shape,
              DType dtype = DOPPIO_FLOAT32) const;

  // These copy the tensor. Training changes every parameter, and no constant.
  Value constant(const Tensor& tensor) const;
  Value parameter(const std::string& name, const Tensor& tensor) const;

  // Any ONNX operator. An omitted input is Value().
  Value op(const std::string& name, const std::vector<Value>& inputs,
           const Attributes& attributes = {}) const;
  std::vector<Value> op(const std::string& name, const std::vector<Value>& inputs,
                        const Attributes& attributes, std::size_t output_count) const;

  void output(const std::string& name, const Value& value) const;
  void save(const std::string& path) const { detail::check(doppio_network_save(handle(), path.c_str())); }

  doppio_network* handle() const { return handle_.get(); }

 private:
  friend class Value;

  struct Absent {};

  explicit Network(Absent /*tag*/) {}

  template <typename Function, typename... Arguments>
  Value add(Function function, Arguments... arguments) const;

  Value layer(const char* kind, const Value& input, const Attributes& options) const;

  std::shared_ptr<doppio_network> handle_;
};

// A symbolic array, which keeps its network alive. Each method adds to that network, and gives the result.
class Value {
 public:
  // An omitted input.
  Value() : network_(Network::Absent()) {}

  const Network& network() const { return network_; }
  const doppio_value* handle() const { return handle_; }

  // Its inferred type and shape.
  const Port& port() const {
    if (handle_ == nullptr) throw Error(DOPPIO_ERROR_INVALID_ARGUMENT, "the value is an omitted input");
    return *doppio_value_port(handle_);
  }

  Value linear(std::int64_t features, const Attributes& options = {}) const {
    return layer("linear", options.with({"features", features}));
  }
  Value conv(std::int64_t channels, std::int64_t kernel, const Attributes& options = {}) const {
    return conv(channels, Shape{kernel}, options);
  }
  Value conv(std::int64_t channels, const Shape& kernel, const Attributes& options = {}) const {
    return layer("conv", options.with({"channels", channels}).with({"kernel", kernel}));
  }
  Value max_pool(std::int64_t kernel, const Attributes& options = {}) const {
    return max_pool(Shape{kernel}, options);
  }
  Value max_pool(const Shape& kernel, const Attributes& options = {}) const {
    return layer("max_pool", options.with({"kernel", kernel}));
  }
  Value average_pool(std::int64_t kernel, const Attributes& options = {}) const {
    return average_pool(Shape{kernel}, options);
  }
  Value average_pool(const Shape& kernel, const Attributes& options = {}) const {
    return layer("average_pool", options.with({"kernel", kernel}));
  }
  Value batch_norm(const Attributes& options = {}) const { return layer("batch_norm", options); }
  Value layer_norm(const Attributes& options = {}) const { return layer("layer_norm", options); }
  Value embedding(std::int64_t count, std::int64_t features, const Attributes& options = {}) const {
    return layer("embedding", options.with({"count", count}).with({"features", features}));
  }
  Value attention(std::int64_t heads, const Attributes& options = {}) const {
    return layer("attention", options.with({"heads", heads}));
  }
  Value dropout(double rate) const { return layer("dropout", {{"rate", rate}}); }
  Value positions() const { return layer("positions", {}); }

  Value relu() const { return network_.op("Relu", {*this}); }
  Value gelu() const { return network_.op("Gelu", {*this}); }
  Value sigmoid() const { return network_.op("Sigmoid", {*this}); }
  Value tanh() const { return network_.op("Tanh", {*this}); }
  Value softmax(int axis = -1) const { return network_.op("Softmax", {*this}, {{"axis", axis}}); }
  Value matmul(const Value& right) const { return network_.op("MatMul", {*this, right}); }

  // To [batch,everything else].
  Value flatten() const { return network_.op("Flatten", {*this}); }

  // A size of 0 keeps that of the same axis, and one of -1 takes what is left.
  Value reshape(const Shape& shape) const { return network_.op("Reshape", {*this, integers(shape)}); }

  // Axis i of the result is axes[i] of this.
  Value transpose(const Shape& axes) const { return network_.op("Transpose", {*this}, {{"perm", axes}}); }

  // The result lacks those axes.
  Value mean(const Shape& axes) const {
    return network_.op("ReduceMean", {*this, integers(axes)}, {{"keepdims", 0}});
  }

  // These broadcast as NumPy does. A number becomes a constant of the other side's type.
  friend Value operator+(const Value& left, const Value& right) { return left.combine("Add", right); }
  friend Value operator-(const Value& left, const Value& right) { return left.combine("Sub", right); }
  friend Value operator*(const Value& left, const Value& right) { return left.combine("Mul", right); }
  friend Value operator/(const Value& left, const Value& right) { return left.combine("Div", right); }
  friend Value operator+(const Value& left, double right) { return left + left.scalar(right); }
  friend Value operator-(const Value& left, double right) { return left - left.scalar(right); }
  friend Value operator*(const Value& left, double right) { return left * left.scalar(right); }
  friend Value operator/(const Value& left, double right) { return left / left.scalar(right); }
  friend Value operator+(double left, const Value& right) { return right.scalar(left) + right; }
  friend Value operator-(double left, const Value& right) { return right.scalar(left) - right; }
  friend Value operator*(double left, const Value& right) { return right.scalar(left) * right; }
  friend Value operator/(double left, const Value& right) { return right.scalar(left) / right; }
  Value operator-() const { return network_.op("Neg", {*this}); }

 private:
  friend class Network;

  Value(Network network, const doppio_value* handle) : network_(std::move(network)), handle_(handle) {}

  Value layer(const char* kind, const Attributes& options) const {
    return network_.layer(kind, *this, options);
  }
  Value combine(const char* op, const Value& right) const { return network_.op(op, {*this, right}); }
  Value integers(const Shape& values) const { return network_.constant(detail::tensor_of(values)); }
  Value scalar(double number) const {
    return network_.constant(Tensor::wrap(&number, {}).convert(port().dtype));
  }

  Network network_;
  const doppio_value* handle_ = nullptr;
};

template <typename Function, typename... Arguments>
Value Network::add(Function function, Arguments... arguments) const {
  const doppio_value* value = nullptr;
  detail::check(function(handle(), arguments..., &value));
  return {*this, value};
}

inline Value Network::input(const std::string& name, const std::vector<Dimension>& shape, DType dtype) const {
  Shape sizes;
  std::vector<const char*> names;
  for (const Dimension& dimension : shape) {
    sizes.push_back(dimension.size);
    names.push_back(dimension.name.c_str());
  }
  return add(doppio_network_add_input, name.c_str(), dtype, sizes.data(), names.data(), sizes.size());
}

inline Value Network::constant(const Tensor& tensor) const {
  return add(doppio_network_add_constant, tensor.handle());
}

inline Value Network::parameter(const std::string& name, const Tensor& tensor) const {
  return add(doppio_network_add_parameter, name.c_str(), tensor.handle());
}

inline Value Network::op(const std::string& name, const std::vector<Value>& inputs,
                         const Attributes& attributes) const {
  return op(name, inputs, attributes, 1).front();
}

inline std::vector<Value> Network::op(const std::string& name, const std::vector<Value>& inputs,
                                      const Attributes& attributes, std::size_t output_count) const {
  std::vector<const doppio_value*> operands;
  operands.reserve(inputs.size());
  for (const Value& input : inputs) operands.push_back(input.handle());
  const std::vector<doppio_attribute> raw = attributes.to_c();
  std::vector<const doppio_value*> results(output_count);
  detail::check(doppio_network_add_operator(handle(), name.c_str(), operands.data(), operands.size(),
                                            raw.data(), raw.size(), results.data(), results.size()));
  std::vector<Value> outputs;
  outputs.reserve(results.size());
  for (const doppio_value* result : results) outputs.push_back({*this, result});
  return outputs;
}

inline Value Network::layer(const char* kind, const Value& input, const Attributes& options) const {
  const std::vector<doppio_attribute> raw = options.to_c();
  return add(doppio_network_add_layer, kind, &input.handle_, std::size_t{1}, raw.data(), raw.size());
}

inline void Network::output(const std::string& name, const Value& value) const {
  detail::check(doppio_network_add_output(handle(), name.c_str(), value.handle()));
}

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_NETWORK_HPP_
