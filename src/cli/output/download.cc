#include "cli/output/download.h"

#include "cli/output/display.h"
#include "cli/output/progress_bar.h"

namespace doppio::cli {

bool show_download(const Download& download) {
  constexpr double kMegabyte = 1e6;
  static ProgressBar bar;
  const auto done = static_cast<double>(download.done);
  const auto total = static_cast<double>(download.total);
  if (download.total == 0) {
    bar.wipe();
  } else {
    bar.show(done / total, fmt::format("{:.1f} of {:.1f} MB", done / kMegabyte, total / kMegabyte));
  }
  return false;
}

PullOptions shown_pull(doppio_need need) { return {need, show_download, print_note}; }

std::string fetch_model(const std::string& model, doppio_need need) {
  return resolve_model(model, shown_pull(need)).path;
}

}  // namespace doppio::cli
