// A graph that has been through the passes, as records. Only the release that wrote them reads them.
#pragma once

#include "engine/records.h"
#include "formats/model_file.h"

namespace doppio::engine {

// Large tensors stay outside the records: in one of the model's own files, or else in a list of blocks.
class GraphWriter {
 public:
  GraphWriter(Writer& records, const ModelFiles& files) : records_(records), files_(files) {}

  void write(const Graph& graph);
  void write(const Port& port);
  void write(const Tensor& tensor);

  // For a section of their own. The tensors must outlive them.
  const std::vector<Bytes>& blocks() const { return blocks_; }

 private:
  void write(const Facts& facts);
  void write(const Attribute& attribute);
  void write_elements(const Tensor& tensor);

  Writer& records_;
  const ModelFiles& files_;
  std::vector<Bytes> blocks_;
  uint64_t blocks_size_ = 0;
  std::map<std::pair<const void*, size_t>, uint64_t> offsets_;
};

class GraphReader {
 public:
  GraphReader(Reader& records, ModelFiles files, std::shared_ptr<const MappedFile> blocks,
              const ImportOptions& options)
      : records_(records), files_(std::move(files)), blocks_(std::move(blocks)), options_(options) {}

  // Its values have no facts until infer_graph() has run.
  std::shared_ptr<Graph> graph();
  Port port();

  // The runtime verifies a graph's constants and packed weights when it uses them, and no other tensor.
  Tensor tensor(bool is_verified_later = false);

 private:
  class Nesting;

  Facts facts();
  Attribute attribute();
  Integers integers();
  const Schema& schema();

  Reader& records_;
  ModelFiles files_;
  std::shared_ptr<const MappedFile> blocks_;
  const ImportOptions& options_;
  uint32_t depth_ = 0;
};

}  // namespace doppio::engine
