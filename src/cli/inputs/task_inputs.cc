#include "cli/inputs/task_inputs.h"

#include <filesystem>

#include "cli/inputs/media_inputs.h"
#include "cli/output/display.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

constexpr size_t kImagesInPart = 32;
constexpr size_t kPixelsInPart = size_t{64} << 20;

}  // namespace

TaskInputs::TaskInputs(const doppio_task_info& model, Operands operands, const std::string& file,
                       uint64_t memory_limit)
    : memory_limit_(memory_limit) {
  for (const std::string& operand : operands) {
    std::error_code ignored;
    // A word that happens to name a folder is still a text.
    const bool is_folder = (model.takes_text == 0 || operand.find('/') != std::string::npos) &&
                           std::filesystem::is_directory(operand, ignored);
    if (model.takes_images != 0 && is_folder) {
      for (std::string& path : list_images(operand)) operands_.push_back({std::move(path), true});
    } else {
      operands_.push_back(
          {operand, model.takes_text == 0 || (model.takes_images != 0 && is_meant_as_image(operand))});
    }
  }
  if (file.empty()) return;
  if (model.takes_text == 0) throw UsageError("--file is for texts, and this model takes images");
  corpus_.emplace(file);
}

std::optional<InputPart> TaskInputs::next() {
  start_ = end_;
  InputPart part;
  for (size_t bytes = 0; end_ < operands_.size() && operands_[end_].is_image == operands_[start_].is_image &&
                         part.images.size() < kImagesInPart && bytes < 3 * kPixelsInPart;
       ++end_) {
    const auto& [text, is_image] = operands_[end_];
    part.texts.push_back(text);
    if (is_image) bytes += part.images.emplace_back(load_image(text, memory_limit_)).size();
  }
  if (part.texts.empty() && corpus_) part.texts = corpus_->read_some();
  end_ = start_ + part.texts.size();
  if (part.texts.empty()) return std::nullopt;
  return part;
}

BatchOptions TaskInputs::shown(BatchOptions options) {
  options.progress = [this](size_t done) {
    const size_t total = std::max(operands_.size() + (corpus_ ? corpus_->count() : 0), end_);
    bar_.show(static_cast<double>(start_ + done) / static_cast<double>(total),
              fmt::format("{} of {}", start_ + done, total));
  };
  return options;
}

std::vector<bool> CutTexts::add(const std::vector<int64_t>& lengths, uint32_t max_tokens, size_t start) {
  max_tokens_ = max_tokens;
  std::vector<bool> is_cut;
  for (const int64_t length : lengths) {
    if (length > max_tokens) indices_.push_back(start + is_cut.size());
    is_cut.push_back(length > max_tokens);
    longest_ = std::max(longest_, length);
  }
  return is_cut;
}

const std::vector<size_t>& CutTexts::report() const {
  if (indices_.size() == 1)
    print_note(fmt::format("text {} was cut from {} tokens to {}", indices_[0] + 1, longest_, max_tokens_));
  if (indices_.size() > 1)
    print_note(fmt::format("{} texts were cut to {} tokens; the longest had {}", indices_.size(), max_tokens_,
                           longest_));
  return indices_;
}

}  // namespace doppio::cli
