#include "tasks/labelled_texts.h"

#include <algorithm>
#include <optional>
#include <span>

#include "core/error.h"
#include "formats/utf8.h"
#include "text/tokenizer/normalizers.h"

namespace doppio::tasks {
namespace {

using Row = std::vector<std::string>;

constexpr std::string_view kSeparators = ",;\t|";
constexpr int kRowsBeforeHeader = 20;  // A title, a note, or Excel's "sep=;".

// The first of each wins over the others.
constexpr std::string_view kTextNames[] = {"text",   "body",     "comment", "content",  "message",
                                           "review", "sentence", "tweet",   "utterance"};
constexpr std::string_view kLabelNames[] = {"label",  "category",  "class",  "intent",
                                            "labels", "sentiment", "target", "topic"};

std::string without_margins(std::string_view cell) { return tokenizers::strip_spaces(cell, true, true); }

// RFC 4180, with any line ends and with spaces around a cell.
class RowReader {
 public:
  RowReader(std::string_view contents, char separator) : rest_(contents), ends_{separator, '\r', '\n'} {}

  size_t line() const { return row_line_; }

  // The next that is not blank, without the empty cells at its end. Empty at the end.
  Row next() {
    Row row;
    while (row.empty() && !rest_.empty()) {
      row_line_ = line_;
      do {
        row.emplace_back(without_margins(cell()));
      } while (skip(ends_[0]));
      skip_line_end();
      while (!row.empty() && row.back().empty()) row.pop_back();
    }
    return row;
  }

 private:
  bool skip(char expected) {
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  bool skip_line_end() {
    const bool has_return = skip('\r');
    if (!skip('\n') && !has_return) return false;
    ++line_;
    return true;
  }

  size_t plain_length() const { return std::min(rest_.find_first_of({ends_, 3}), rest_.size()); }

  // What follows an opening quote. None unless the closing one ends the cell.
  std::optional<std::string> quoted() {
    std::string characters;
    while (!rest_.empty()) {
      if (skip_line_end()) {
        characters += '\n';
      } else if (!skip('"')) {
        characters += rest_[0];
        rest_.remove_prefix(1);
      } else if (skip('"')) {
        characters += '"';
      } else {
        while (skip(' ')) continue;
        return plain_length() == 0 ? std::optional(characters) : std::nullopt;
      }
    }
    return std::nullopt;
  }

  std::string cell() {
    while (skip(' ')) continue;
    const RowReader start = *this;
    if (skip('"')) {
      if (std::optional<std::string> characters = quoted()) return std::move(*characters);
      // Between tabs, programs seldom quote, so a quotation mark is a part of the text.
      if (ends_[0] != '\t')
        fail(Fault::kInvalidFile, "line {}: a quoted cell does not end with its quote", start.line_);
      *this = start;
    }
    const std::string_view plain = rest_.substr(0, plain_length());
    rest_.remove_prefix(plain.size());
    return std::string(plain);
  }

  std::string_view rest_;
  char ends_[3];  // The separator is first.
  size_t line_ = 1;
  size_t row_line_ = 1;
};

// The columns that could be the one.
std::vector<size_t> find_columns(const Row& header, std::string_view given,
                                 std::span<const std::string_view> usual) {
  const auto named = [&](std::span<const std::string_view> names) {
    std::vector<size_t> found;
    for (size_t column = 0; column < header.size(); ++column) {
      if (std::ranges::count(names, tokenizers::to_lower_case(header[column])) != 0) found.push_back(column);
    }
    return found;
  };
  const std::string wanted = tokenizers::to_lower_case(given.empty() ? usual[0] : given);
  const std::vector<size_t> found = named({{wanted}});
  return found.empty() && given.empty() ? named(usual) : found;
}

struct Header {
  RowReader reader;  // After it.
  Row names;
  std::vector<size_t> texts;
  std::vector<size_t> labels;
};

Header find_header(std::string_view contents, const TableColumns& columns) {
  for (const char separator : kSeparators) {
    RowReader reader(contents, separator);
    try {
      for (int count = 0; count <= kRowsBeforeHeader; ++count) {
        Row row = reader.next();
        Header header{reader, row, find_columns(row, columns.text, kTextNames),
                      find_columns(row, columns.label, kLabelNames)};
        if (!header.texts.empty() && !header.labels.empty()) return header;
      }
    } catch (const Error&) {
      continue;  // Quotes do not pair up with the wrong separator.
    }
  }
  const std::string_view first =
      contents.substr(std::min(contents.find_first_not_of(" \r\n"), contents.size()));
  fail(Fault::kInvalidFile,
       "no header has the columns \"{}\" and \"{}\"; it starts with \"{}\". Add a header, or say which "
       "columns have the texts and the labels",
       columns.text.empty() ? kTextNames[0] : columns.text,
       columns.label.empty() ? kLabelNames[0] : columns.label,
       first.substr(0, std::min(first.find_first_of("\r\n"), complete_prefix(first.substr(0, 100)))));
}

size_t only_column(const Header& header, const std::vector<size_t>& found, std::string_view what) {
  if (found.size() == 1) return found[0];
  fail(Fault::kInvalidFile, "both \"{}\" and \"{}\" could have the {}; say which column does",
       header.names[found[0]], header.names[found[1]], what);
}

}  // namespace

LabelledTexts read_table(std::string_view contents, const TableColumns& columns) {
  expect_utf8(columns.text + columns.label, "a column's name");
  Header header = find_header(text_of_file(contents), columns);
  const size_t text_column = only_column(header, header.texts, "texts");
  const size_t label_column = only_column(header, header.labels, "labels");
  if (text_column == label_column) reject("the texts and the labels must be two columns");

  LabelledTexts result;
  for (Row row = header.reader.next(); !row.empty(); row = header.reader.next()) {
    if (row == header.names) continue;  // Two files were joined.
    const size_t line = header.reader.line();
    if (row.size() > header.names.size()) {
      fail(Fault::kInvalidFile,
           "line {} has {} cells, but the header has {}; a text with a separator needs quotes", line,
           row.size(), header.names.size());
    }
    row.resize(header.names.size());
    for (const size_t column : {text_column, label_column}) {
      if (row[column].empty())
        fail(Fault::kInvalidFile, "line {} has nothing for \"{}\"", line, header.names[column]);
    }
    result.texts.push_back(std::move(row[text_column]));
    result.labels.push_back(std::move(row[label_column]));
  }
  return result;
}

}  // namespace doppio::tasks
