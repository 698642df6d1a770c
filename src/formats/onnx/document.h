// An ONNX file whose main graph can be edited and saved. Unlike the importer, it keeps the file's own opsets,
// names, functions and metadata, so what it writes suits any runtime that the original did.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/attributes.h"

namespace doppio::onnx_format {

struct NodeEntry {
  std::string op;  // With its domain, unless that is the default.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes = {};  // Single integers and floats only. A new node's must be integers.
  int original = -1;           // Its position in the file, which has its other attributes; -1 if it is new.

  // Empty if omitted.
  std::string input(size_t index) const { return index < inputs.size() ? inputs[index] : std::string(); }
};

class Document {
 public:
  // The file must be one that import_onnx() accepts. Errors do not name it.
  // An outline leaves the weights unread, so neither constant() nor serialize() may be called.
  explicit Document(const std::string& path, bool is_outline = false);
  Document(const Document&) = delete;
  Document& operator=(const Document&) = delete;
  ~Document();

  // The version of the default domain.
  int64_t opset() const;

  // In an order that can run.
  std::vector<NodeEntry> nodes() const;

  // The value of an initialiser, a Constant node or an Identity of either; otherwise null.
  Tensor constant(const std::string& name) const;
  bool has_constant(const std::string& name) const;

  // Whether that value is not a Constant node's.
  bool is_initializer(const std::string& name) const;

  // Whether its metadata says which constants are trained, as a network's that was defined in code does.
  bool lists_parameters() const;
  bool is_parameter(const std::string& name) const;

  // The node inputs, in subgraphs too, and the graph outputs that name a value.
  int count_readers(const std::string& name) const;
  bool is_output(const std::string& name) const;

  // Replaces the files that it carries: see carried_files.h.
  void carry(const std::map<std::string, std::string>& files);

  // A name that no value has.
  std::string fresh_name(const std::string& stem);
  std::string add_constant(const std::string& stem, const Tensor& tensor);

  // Makes this name an initialiser with this value. A node that gave it must be left out of serialize().
  void set_constant(const std::string& name, const Tensor& tensor);

  // Forgets the shapes that the file declares for its values, and turns its first output's last size
  // of `from` into `to`.
  void resize_output(int64_t from, int64_t to);

  // One self-contained file, with `nodes` in place of the main graph's and without the constants that nothing
  // reads then. The document cannot be used afterwards.
  std::string serialize(const std::vector<NodeEntry>& nodes);

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace doppio::onnx_format
