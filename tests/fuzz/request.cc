// Fuzzes the server's readers of requests, on a folder of tiny models. The input is a path, a line feed and a
// body.
#include <fstream>

#include "scratch_file.h"
#include "serve/models/folder.h"
#include "serve/routes.h"

namespace {

namespace fs = std::filesystem;
using namespace doppio::serve;

constexpr int kMostPolls = 1000;
constexpr const char* kTemplate = R"({% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}
{%- for m in messages %}<think>{{ m.reasoning_content }}</think>{{ m.content }}
{%- for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}{% endfor %})";

// It leaves before a request has taken long.
class ImpatientClient final : public Client {
 public:
  const std::string& address() const override { return address_; }
  uint64_t connection_number() const override { return 1; }
  bool has_left() override { return ++polls_ > kMostPolls; }
  bool can_receive() const override { return true; }
  std::chrono::steady_clock::duration stall() const override { return {}; }
  void cut() override {}

 private:
  std::string address_;
  int polls_ = 0;
};

Settings make_settings() {
  static const ScratchFile marker("marker");
  const fs::path folder = fs::path(marker.holding(nullptr, 0)).parent_path();
  fs::copy(DOPPIO_CASES "/idefics3-images/model", folder / "chat");
  std::ofstream(folder / "chat/chat_template.jinja") << kTemplate;
  fs::copy(DOPPIO_CASES "/bert-encoder/model", folder / "rank");
  fs::copy(DOPPIO_CASES "/sentence-modules/model", folder / "embed", fs::copy_options::recursive);

  Settings settings{};
  settings.models = list_folder_of_models(folder);
  settings.folder = folder;
  settings.options.context = 256;
  settings.options.model.threads = 1;
  settings.options.model.notice = [](const char*) {};
  settings.max_batch = 1;
  settings.queue_limit = 1;
  settings.run_timeout = std::chrono::seconds(10);
  // Bad input may be refused, but is never the server's failure.
  settings.on_failure = [](std::string_view message) {
    std::fwrite(message.data(), 1, message.size(), stderr);
    std::abort();
  };
  return settings;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const Settings settings = make_settings();
  static Models models(settings);
  static Routes routes(models, settings, Access(settings, true, 0));

  const std::string input(reinterpret_cast<const char*>(data), size);
  const std::string path = input.substr(0, input.find('\n'));
  ImpatientClient client;
  const Response response = routes.respond({"POST", path, [](const char*) { return std::string(); },
                                            [&] { return input.substr(path.size()); }, client});
  if (response.stream) response.stream([](const std::string&) {});
  return 0;
}
