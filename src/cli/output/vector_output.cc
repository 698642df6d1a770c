#include "cli/output/vector_output.h"

#include <cerrno>
#include <system_error>

#include "cli/output/display.h"
#include "cli/usage_error.h"
#include "core/file_ledger.h"
#include "formats/npy_header.h"

namespace doppio::cli {

VectorOutput::VectorOutput(std::string path, bool is_json)
    : path_(std::move(path)), is_json_(is_json), is_npy_(path_.ends_with(".npy")) {
  if (path_.empty()) return;
  if (!is_npy_ && !path_.ends_with(".jsonl") && !path_.ends_with(".ndjson"))
    throw UsageError("--output needs a name that ends in .npy or .jsonl");
  FileLedger::claim_output(path_);
  file_.emplace(path_);
  if (is_npy_) write(npy_header());
}

// Its length is the same for any two sizes.
std::string VectorOutput::npy_header() const {
  return NpyHeader{"<f4", false, {count_, dimensions_}}.serialize();
}

void VectorOutput::write(std::string_view bytes) {
  if (file_) return file_->append(bytes_of(bytes));
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size())
    throw std::system_error(errno, std::generic_category(), "standard output");
}

void VectorOutput::add(std::span<const float> vector, Json record) {
  if (count_ > 0 && dimensions_ != std::ssize(vector))
    throw std::runtime_error("the embeddings differ in length");
  dimensions_ = std::ssize(vector);
  if (is_npy_) {
    file_->append(std::as_bytes(vector));
  } else if (is_json_ && !file_) {
    write(count_ == 0 ? R"({"embeddings":[)" : ",");
    write(Json::numbers(vector.data(), vector.size()).dump());
  } else {
    record.set("index", count_);
    record.set("embedding", Json::numbers(vector.data(), vector.size()));
    write(record.dump() + '\n');
  }
  ++count_;
}

void VectorOutput::finish(const std::vector<size_t>& cut) {
  if (!file_) {
    if (is_json_)
      write(
          fmt::format("{}],\"truncated\":{}}}\n", count_ == 0 ? R"({"embeddings":[)" : "", Json(cut).dump()));
    return;
  }
  if (is_npy_) file_->overwrite_start(bytes_of(npy_header()));
  file_->commit();
  if (is_json_)
    return print_json(
        Json::object({{"path", path_}, {"count", count_}, {"dimensions", dimensions_}, {"truncated", cut}}));
  display("Wrote {}: {} embedding{} of {} dimensions\n", path_, count_, count_ == 1 ? "" : "s", dimensions_);
}

}  // namespace doppio::cli
