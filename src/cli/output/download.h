// Models that may have to be downloaded first.
#pragma once

#include <doppio/doppio.hpp>

namespace doppio::cli {

// Draws a bar on standard error. It never cancels: after Ctrl-C, the next run resumes.
bool show_download(const Download& download);

// With that bar, and with notes.
PullOptions shown_pull(doppio_need need = DOPPIO_NEED_ANY_MODEL);

// resolve_model()'s path, with the same.
std::string fetch_model(const std::string& model, doppio_need need = DOPPIO_NEED_ANY_MODEL);

}  // namespace doppio::cli
