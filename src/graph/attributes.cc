#include "graph/attributes.h"

#include "core/error.h"

namespace doppio {

struct Attribute::Content {
  Content(std::string_view name, auto value) : name(name), value(std::move(value)) {}

  std::string name;
  Any value;
};

Attribute::Attribute(Content content) : content_(std::make_shared<const Content>(std::move(content))) {}
Attribute::Attribute(std::string_view name, int value) : Attribute(name, int64_t{value}) {}
Attribute::Attribute(std::string_view name, int64_t value) : Attribute(Content(name, value)) {}
Attribute::Attribute(std::string_view name, float value) : Attribute(Content(name, value)) {}
Attribute::Attribute(std::string_view name, const char* value) : Attribute(name, std::string(value)) {}
Attribute::Attribute(std::string_view name, std::string value) : Attribute(Content(name, std::move(value))) {}
Attribute::Attribute(std::string_view name, Integers value) : Attribute(Content(name, std::move(value))) {}
Attribute::Attribute(std::string_view name, Floats value) : Attribute(Content(name, std::move(value))) {}
Attribute::Attribute(std::string_view name, Strings value) : Attribute(Content(name, std::move(value))) {}
Attribute::Attribute(std::string_view name, Tensor value) : Attribute(Content(name, std::move(value))) {}
Attribute::Attribute(std::string_view name, std::shared_ptr<Graph> value)
    : Attribute(Content(name, std::move(value))) {}
Attribute::Attribute(const Attribute&) = default;
Attribute& Attribute::operator=(const Attribute&) = default;
Attribute::~Attribute() = default;

const std::string& Attribute::name() const { return content_->name; }

const Attribute::Any& Attribute::value() const { return content_->value; }

Attribute Attribute::renamed(std::string_view name) const {
  return Attribute(Content(name, content_->value));
}

Graph* Attribute::graph() const {
  const auto* graph = std::get_if<std::shared_ptr<Graph>>(&content_->value);
  return graph != nullptr ? graph->get() : nullptr;
}

Tensor Attribute::to_tensor() const {
  const auto& value = content_->value;
  if (const auto* integer = std::get_if<int64_t>(&value)) return Tensor::from(Integers{*integer}, {});
  if (const auto* real = std::get_if<float>(&value)) return Tensor::from(Floats{*real}, {});
  if (const auto* string = std::get_if<std::string>(&value)) return Tensor::from_strings({*string}, {});
  if (const auto* integers = std::get_if<Integers>(&value)) return Tensor::from(*integers);
  if (const auto* reals = std::get_if<Floats>(&value)) return Tensor::from(*reals);
  if (const auto* strings = std::get_if<Strings>(&value))
    return Tensor::from_strings(*strings, {std::ssize(*strings)});
  if (const auto* tensor = std::get_if<Tensor>(&value)) return tensor->aligned();
  reject("attribute \"{}\" is a subgraph", name());
}

bool operator==(const Attribute& left, const Attribute& right) {
  const auto& other = right.content_->value;
  const auto equals_other = [&]<typename T>(const T& value) {
    const T* match = std::get_if<T>(&other);
    if constexpr (std::is_same_v<T, Tensor>) {
      return match != nullptr && is_identical(value, *match);
    } else {
      return match != nullptr && value == *match;
    }
  };
  return left.name() == right.name() && std::visit(equals_other, left.content_->value);
}

Attributes::Attributes() = default;
Attributes::Attributes(std::initializer_list<Attribute> attributes) : attributes_(attributes) {}
Attributes::Attributes(const Attributes&) = default;
Attributes::Attributes(Attributes&&) noexcept = default;
Attributes& Attributes::operator=(const Attributes&) = default;
Attributes& Attributes::operator=(Attributes&&) noexcept = default;
Attributes::~Attributes() = default;

const Attribute* Attributes::find(std::string_view name) const {
  for (const Attribute& attribute : attributes_) {
    if (attribute.name() == name) return &attribute;
  }
  return nullptr;
}

template <typename T>
const T& Attributes::get(std::string_view name, const char* kind) const {
  const Attribute* attribute = find(name);
  if (attribute == nullptr) reject("attribute \"{}\" is missing", name);
  const T* value = std::get_if<T>(&attribute->content_->value);
  if (value == nullptr) reject("attribute \"{}\" must be {}", name, kind);
  return *value;
}

int64_t Attributes::integer(std::string_view name) const { return get<int64_t>(name, "an integer"); }

int64_t Attributes::integer(std::string_view name, int64_t fallback) const {
  return has(name) ? integer(name) : fallback;
}

bool Attributes::flag(std::string_view name, bool fallback) const {
  return has(name) ? integer(name) != 0 : fallback;
}

float Attributes::real(std::string_view name) const { return get<float>(name, "a float"); }

float Attributes::real(std::string_view name, float fallback) const {
  return has(name) ? real(name) : fallback;
}

const std::string& Attributes::string(std::string_view name) const {
  return get<std::string>(name, "a string");
}

std::string Attributes::string(std::string_view name, std::string_view fallback) const {
  return has(name) ? string(name) : std::string(fallback);
}

const Integers& Attributes::integers(std::string_view name) const {
  return get<Integers>(name, "a list of integers");
}

Integers Attributes::integers(std::string_view name, Integers fallback) const {
  if (has(name)) return integers(name);
  return fallback;
}

const Tensor& Attributes::tensor(std::string_view name) const { return get<Tensor>(name, "a tensor"); }

Graph& Attributes::graph(std::string_view name) const {
  return *get<std::shared_ptr<Graph>>(name, "a graph");
}

Attribute::Floats Attributes::reals(std::string_view name) const {
  return has(name) ? get<Attribute::Floats>(name, "a list of floats") : Attribute::Floats();
}

Attribute::Strings Attributes::strings(std::string_view name) const {
  return has(name) ? get<Attribute::Strings>(name, "a list of strings") : Attribute::Strings();
}

int Attributes::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  if (!has(name)) return 0;
  const std::string& value = string(name);
  const auto* match = std::find(choices.begin(), choices.end(), value);
  if (match != choices.end()) return static_cast<int>(match - choices.begin());

  std::string allowed;
  for (const std::string_view choice : choices) allowed += text("{}{}", allowed.empty() ? "" : ", ", choice);
  reject("attribute \"{}\" is \"{}\", but must be one of {}", name, value, allowed);
}

void Attributes::set(const Attribute& attribute) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it may be the one that is erased.
  const Attribute kept = attribute;
  erase(kept.name());
  attributes_.push_back(kept);
}

void Attributes::erase(std::string_view name) {
  if (const Attribute* attribute = find(name)) {
    attributes_.erase(attributes_.begin() + (attribute - attributes_.data()));
  }
}

bool operator==(const Attributes& left, const Attributes& right) {
  const auto is_in_right = [&](const Attribute& attribute) {
    const Attribute* match = right.find(attribute.name());
    return match != nullptr && *match == attribute;
  };
  return left.attributes_.size() == right.attributes_.size() &&
         std::all_of(left.begin(), left.end(), is_in_right);
}

}  // namespace doppio
