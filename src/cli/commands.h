// The table of subcommands. Parsing, --help, the manual pages and the completions all read it.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace doppio::cli {

using Operands = std::span<const std::string>;

constexpr int kExitDone = 0;
constexpr int kExitFailed = 1;
constexpr int kExitUsage = 2;

struct Command {
  std::string_view name;
  int (*run)(Operands);  // Returns the exit status.
  std::string_view operands;
  size_t fewest_operands;
  size_t most_operands;
  std::string_view summary;
  std::string_view description;
  std::string_view example;
  std::vector<std::string_view> flags;

  std::string synopsis() const;
};

constexpr std::string_view kSummary = "run deep learning models on the CPU or a GPU";

const std::vector<Command>& commands();

Command build_command();
Command chat_command();
Command classify_command();
Command compose_command();
Command embed_command();
Command generate_command();
Command rerank_command();
Command imatrix_command();
Command pull_command();
Command serve_command();
Command train_command();
Command transcribe_command();
Command speak_command();

int bench(Operands operands);
int bench_language(Operands operands);
int info(Operands operands);
int inspect(Operands operands);
int perplexity(Operands operands);
int quantize(Operands operands);
int quantize_language_model(Operands operands);
int run(Operands operands);
int tokenize(Operands operands);
int verify(Operands operands);

}  // namespace doppio::cli
