// Custom operators. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_OPERATOR_HPP_
#define DOPPIO_OPERATOR_HPP_

#include <doppio/tensor.hpp>

#include <functional>
#include <optional>
#include <string>

namespace doppio {
inline namespace v1 {

// One run of a node. Its inputs must not be changed, and no tensor from it may be used after it.
class Call {
 public:
  explicit Call(doppio_call* handle) : handle_(handle) {}

  std::size_t input_count() const { return doppio_call_input_count(handle_); }
  std::size_t output_count() const { return doppio_call_output_count(handle_); }

  // An omitted input has the dtype DOPPIO_UNDEFINED.
  Tensor input(std::size_t index) const {
    doppio_tensor* tensor = nullptr;
    detail::check(doppio_call_input(handle_, index, &tensor));
    return Tensor(tensor);
  }

  // See doppio_call_attribute().
  std::optional<Tensor> attribute(const std::string& name) const {
    doppio_tensor* tensor = nullptr;
    detail::check(doppio_call_attribute(handle_, name.c_str(), &tensor));
    return tensor != nullptr ? std::optional(Tensor(tensor)) : std::nullopt;
  }

  // Zeros, for the operator to fill.
  Tensor create_output(std::size_t index, DType dtype, const Shape& shape) const {
    doppio_tensor* tensor = nullptr;
    detail::check(doppio_call_create_output(handle_, index, dtype, shape.data(), shape.size(), &tensor));
    return Tensor(tensor);
  }

 private:
  doppio_call* handle_;
};

// See doppio_operator. An exception from `run` fails the model's run, with its message.
struct Operator {
  std::string name;
  std::function<void(const Call&)> run;
  bool keeps_type = false;
};

namespace detail {

// It refers to `source`.
inline doppio_operator to_c(Operator& source) {
  doppio_operator raw{};
  raw.struct_size = sizeof raw;
  raw.name = source.name.c_str();
  raw.keeps_type = source.keeps_type ? 1 : 0;
  raw.user = &source;
  if (!source.run) return raw;

  raw.run = [](void* user, doppio_call* call) {
    try {
      static_cast<const Operator*>(user)->run(Call(call));
    } catch (const std::exception& error) {
      doppio_call_fail(call, error.what());
    }
  };
  return raw;
}

}  // namespace detail
}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_OPERATOR_HPP_
