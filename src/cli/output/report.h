// What `run` prints and saves for one result.
#pragma once

#include <filesystem>
#include <optional>
#include <set>

#include "cli/output/classes.h"
#include "formats/json.h"

namespace doppio::cli {

struct ReportOptions {
  std::string output_dir;  // Empty to save nothing.
  int top;                 // How many of the best classes to list; may be zero.
  double min_score;
  bool json;
};

void draw_detections(const Tensor& image, const std::vector<Detection>& detections);

// A name from outside, made so that it neither leaves a folder nor repeats one in `used`.
std::string unused_stem(std::string name, std::set<std::string>& used);

void create_folder(const std::filesystem::path& folder);

class Report {
 public:
  // Ranks the classes and saves the outputs, in `subfolder`, if the options say so.
  Report(Tensors outputs, const Labels& labels, const ReportOptions& options,
         const std::string& subfolder = "");

  void set_detections(std::vector<Detection> detections) { detections_ = std::move(detections); }

  void print() const;
  void print_text() const;

  // Adds to `record`. One of many results lists its outputs' values, if they would otherwise be lost.
  void print_record(Json record, bool is_one_of_many) const;

 private:
  bool is_digested() const { return !ranking_.empty() || detections_; }
  Json describe_outputs(bool with_values) const;
  void print_outputs() const;

  ReportOptions options_;
  Tensors outputs_;
  std::vector<std::string> files_;  // For each output; empty if it is not saved.
  std::vector<std::vector<RankedClass>> ranking_;
  std::optional<std::vector<Detection>> detections_;
};

}  // namespace doppio::cli
