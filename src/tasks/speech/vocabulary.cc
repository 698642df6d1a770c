#include "tasks/speech/vocabulary.h"

#include <sstream>

#include "core/file.h"
#include "formats/utf8.h"
#include "text/tokenizer/conversion.h"

namespace doppio::tasks::speech {
namespace {

// The tokenizer.json that transformers makes of GPT-2's two files.
Json join_legacy_files(hub::Folder& folder) {
  Json model = Json::parse(R"({"type":"BPE"})");
  folder.use_json("vocab.json", [&](Json vocabulary) { model.set("vocab", std::move(vocabulary)); });
  folder.use("merges.txt", [&](const std::string& path) {
    std::istringstream lines{std::string(text_of_file(characters_of(MappedFile::open(path)->bytes())))};
    std::string merges;
    for (std::string line; std::getline(lines, line);) {
      if (line.ends_with('\r')) line.pop_back();
      if (!line.empty() && !line.starts_with("#version"))
        merges += (merges.empty() ? "" : ",") + quote_json(line);
    }
    model.set("merges", Json::parse(text("[{}]", merges)));
  });
  Json pipeline = Json::parse(
      R"({"pre_tokenizer":{"type":"ByteLevel","add_prefix_space":false},"decoder":{"type":"ByteLevel"}})");
  pipeline.set("model", std::move(model));
  return pipeline;
}

}  // namespace

tokenizers::Tokenizer load_tokenizer(const std::string& folder) {
  hub::Folder files(folder);
  const auto source = [&](std::string_view name, FunctionRef<void(Json)> use) {
    if (files.has(name)) {
      files.use_json(name, use);
    } else if (name == "tokenizer.json" && files.has("vocab.json")) {
      use(join_legacy_files(files));
    }
  };
  const Json pipeline = tokenizers::read_tokenizer_files(source, {"WhisperTokenizer"}).pipeline;
  return tokenizers::Tokenizer::from_parts(tokenizers::convert_vocabulary(pipeline), pipeline);
}

}  // namespace doppio::tasks::speech
