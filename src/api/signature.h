// A model's inputs or outputs: as the C API shows them, and the checks of a caller's tensors against them.
#pragma once

#include <deque>
#include <span>
#include <unordered_map>

#include "api/handles.h"
#include "formats/model_file.h"

namespace doppio::api {

class Ports {
 public:
  explicit Ports(const std::vector<Port>& ports);

  size_t size() const { return entries_.size(); }
  const Port& operator[](size_t index) const { return entries_[index].port; }

  // Null past the end.
  const doppio_port* view(size_t index) const { return index < size() ? &entries_[index].view : nullptr; }

  std::optional<size_t> find(std::string_view name) const;
  std::string list_names() const;

  // Puts each given tensor in its port's place, rejecting any that is unknown, missing or of the wrong type.
  // `may_be_missing` is asked about a position.
  void match(
      std::span<const doppio_input> given, std::span<Tensor> tensors,
      FunctionRef<bool(size_t)> may_be_missing = [](size_t) { return false; }) const;

  // Where a run failed: two inputs whose sizes differ although the file gives them one name, or nothing.
  std::string find_disagreement(std::span<const doppio_input> given) const;

 private:
  struct Entry {
    Port port;
    std::string description;
    Shape shape;
    std::vector<const char*> dim_names;
    doppio_port view;
  };

  size_t position_of(const doppio_input& input, size_t index) const;

  std::deque<Entry> entries_;  // The views point into them, so they must not move.
  std::unordered_map<std::string_view, size_t> positions_;
};

}  // namespace doppio::api
