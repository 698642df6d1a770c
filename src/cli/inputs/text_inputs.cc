#include "cli/inputs/text_inputs.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/output/elements.h"
#include "formats/text_input_names.h"

namespace doppio::cli {
namespace {

struct TextPorts {
  const Port* ids = nullptr;
  const Port* mask = nullptr;
  const Port* types = nullptr;
  const Port* positions = nullptr;
};

TextPorts find_ports(const Model& model, const std::string& path) {
  TextInputNames names;
  for (const Port* port : model.inputs()) names.consider(port->name, port->rank, is_integer(port->dtype));
  TextPorts ports;
  for (const Port* port : model.inputs()) {
    if (port->name == names.ids) ports.ids = port;
    if (port->name == names.mask) ports.mask = port;
    if (port->name == names.types) ports.types = port;
    if (port->name == names.positions) ports.positions = port;
  }
  if (ports.ids != nullptr) return ports;
  throw std::runtime_error(path +
                           ": --text needs an input of integers [batch,tokens], but the model has none");
}

std::vector<EncodedText> encode_texts(const Tokenizer& tokenizer, const std::vector<std::string>& texts,
                                      const std::vector<std::string>& seconds, size_t limit) {
  std::vector<EncodedText> rows;
  for (const std::string& text : texts) {
    rows.push_back(seconds.empty() ? tokenizer.encode(text) : tokenizer.encode(text, seconds[rows.size()]));
    const size_t count = rows.back().tokens.size();
    const std::string name = texts.size() == 1 ? "the text" : fmt::format("text {}", rows.size());
    if (count == 0) throw std::runtime_error(name + " has no tokens");
    if (count > limit) {
      throw std::runtime_error(
          fmt::format("{} has {} tokens, but the model takes at most {}", name, count, limit));
    }
  }
  return rows;
}

// A row for each text: `value` for its tokens, then `padding`.
Tensor tabulate(const Port& port, const std::vector<EncodedText>& rows, size_t width, int64_t padding,
                int64_t (*value)(const EncodedText& row, size_t column)) {
  const Tensor table = Tensor::zeros(DOPPIO_INT64, {std::ssize(rows), static_cast<int64_t>(width)});
  int64_t* next = table.data<int64_t>();
  for (const EncodedText& row : rows) {
    for (size_t column = 0; column < width; ++column)
      *next++ = column < row.tokens.size() ? value(row, column) : padding;
  }
  return port.dtype == DOPPIO_UNDEFINED ? table : table.convert(port.dtype);
}

}  // namespace

Tensors read_texts(const Model& model, const std::string& path, const std::vector<std::string>& texts,
                   const std::vector<std::string>& seconds) {
  const TextPorts ports = find_ports(model, path);
  const Tokenizer tokenizer = Tokenizer::load(path);
  const int64_t fixed_width = ports.ids->rank == 2 ? ports.ids->shape[1] : -1;
  size_t limit = tokenizer.info().max_tokens != 0 ? tokenizer.info().max_tokens : SIZE_MAX;
  if (fixed_width >= 0) limit = fixed_width;
  const std::vector<EncodedText> rows = encode_texts(tokenizer, texts, seconds, limit);

  Tensors inputs;
  std::vector<size_t> lengths;
  for (const EncodedText& row : rows) lengths.push_back(row.tokens.size());
  const size_t width = fixed_width >= 0 ? limit : std::ranges::max(lengths);
  if (ports.mask == nullptr && fixed_width < 0 && std::ranges::min(lengths) != width) {
    throw std::runtime_error(
        path +
        ": the model takes no attention mask, so texts of different lengths must be run one at a time");
  }

  const auto add = [&](const Port* port, int64_t padding, int64_t (*value)(const EncodedText&, size_t)) {
    if (port != nullptr) inputs.add(port->name, tabulate(*port, rows, width, padding, value));
  };
  add(ports.ids, std::max(tokenizer.info().pad_token, 0),
      [](const EncodedText& row, size_t column) -> int64_t { return row.tokens[column]; });
  add(ports.mask, 0, [](const EncodedText&, size_t) -> int64_t { return 1; });
  add(ports.types, 0, [](const EncodedText& row, size_t column) -> int64_t { return row.types[column]; });
  add(ports.positions, 0, [](const EncodedText&, size_t column) { return static_cast<int64_t>(column); });
  return inputs;
}

}  // namespace doppio::cli
