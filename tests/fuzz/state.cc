// Fuzzes the reader of saved states. An input is a whole file, or else a JSON object whose members replace
// those of a real state's index. That gets a right checksum, so that what lies behind the checksums is
// reached.
#include <xxhash.h>

#include <array>
#include <cstring>
#include <doppio/doppio.hpp>
#include <fstream>
#include <sstream>

#include "formats/json.h"
#include "scratch_file.h"

namespace {

// The magic, the version, and the index's offset, size and checksum.
using Header = std::array<uint64_t, 5>;

std::string save_real_state(const doppio::LanguageModel& model, const std::string& path) {
  const doppio::Conversation messages = {{"user", {doppio::Tensor::zeros(DOPPIO_UINT8, {9, 14, 3}), "Why?"}}};
  model.prepare(messages).logits();
  doppio::save_state(path, model, messages);
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  return contents.str();
}

std::string with_changes(const std::string& real, const doppio::Json& changes) {
  Header header;
  std::memcpy(header.data(), real.data(), sizeof header);
  doppio::Json index = doppio::Json::parse(real.substr(header[2]));
  const doppio::Json layout = index["cache"]["layout"];
  for (auto [key, value] : changes.as_members("the changes")) {
    if (key == "cache" && value.is_object() && !value.has("layout")) value.set("layout", layout);
    index.set(key, value);
  }
  const std::string text = index.dump();
  header[3] = text.size();
  header[4] = XXH3_64bits(text.data(), text.size());
  std::string file = real.substr(0, header[2]) + text;
  std::memcpy(file.data(), header.data(), sizeof header);
  return file;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFile scratch("chat.state");
  static const auto model = doppio::LanguageModel::load(DOPPIO_CASES "/idefics3-images/model",
                                                        {.model = {.threads = 1}, .context = 512});
  static const std::string real = save_real_state(model, scratch.holding(nullptr, 0));
  static int serial = 0;

  std::string file(reinterpret_cast<const char*>(data), size);
  try {
    if (file.starts_with('{')) file = with_changes(real, doppio::Json::parse(file));
  } catch (const std::runtime_error&) {
    return 0;
  }
  try {
    // Under a new key, nothing is in the cache already.
    doppio::load_state(scratch.holding(reinterpret_cast<const uint8_t*>(file.data()), file.size()), model,
                       {std::to_string(++serial)});
  } catch (const doppio::Error& error) {
    if (error.status() == DOPPIO_ERROR_INTERNAL) throw;
  }
  return 0;
}
