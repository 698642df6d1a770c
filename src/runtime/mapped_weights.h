// Keeping weights that stay in their files from giving a wrong result: a file may be damaged, or overwritten.
#pragma once

#include "core/file_watch.h"
#include "runtime/environment.h"

namespace doppio {

// One for each file that the graph's constants, or its subgraphs', are mapped from.
std::vector<std::shared_ptr<const FileWatch>> watches_of(const Graph& graph);

// Verifies the constants that a kernel of `backend` reads. It leaves a weight that an engine stores packed
// to the next function, and changes a lookup in a table so that it verifies just the rows that it takes.
void verify_constants(const Environment& environment, const Backend& backend, const Binding& binding,
                      Kernel& kernel);

// Makes `kernel` verify these arrays at the end of its first run, when it has just brought them into the
// cache. They are only numbers, so a damaged one does no harm until then.
void verify_after_first_run(Tensors arrays, const Threads& threads, Kernel& kernel);

}  // namespace doppio
