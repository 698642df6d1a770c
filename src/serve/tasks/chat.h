// Building a job's conversation from the parts of a request, within the limits.
#pragma once

#include "serve/tasks/job.h"

namespace doppio::serve {

constexpr size_t kMostMessages = 4096;  // Also the most parts or calls in one.
constexpr size_t kMostTools = 1024;

class Chat {
 public:
  Chat(const Call& call, Job& job) : call_(call), job_(job) {}

  PromptOptions& options() { return options_; }
  const Conversation& conversation() const { return conversation_; }

  // The rest add to the latest turn. "developer" is "system".
  void begin_turn(const std::string& role);
  void continue_turn(const std::string& role);  // Begins one unless the latest has this role.
  void begin_result(const std::string& call_id);

  // Neighbours are joined by a line feed.
  void add_text(const std::string& words);
  void add_reasoning(const std::string& words);

  // `arguments` is an object, or the text of one.
  void add_call(const std::string& id, const Field& name, const Field& arguments);

  // Refuses `place` if the model takes no images.
  void expect_images(const Field& place) const;
  void add_image_url(const Field& url);
  void add_image_base64(const Field& digits);

  // `tool` has a name and a description.
  void add_tool(const Field& tool, const Field& schema);
  void choose_tools(doppio_tool_choice choice, const Field& place);
  void allow_tool(const Field& name);

  // From "none" to "max". Any but the first turns reasoning on.
  void read_effort(const Field& effort);

  // Tokens of reasoning: -1 is any number, and 0 turns it off.
  void read_budget(const Field& budget);

  void read_template_arguments(const Field& arguments);

  // Lets the reply go on from the last turn, if that is an assistant's text.
  void continue_last_reply();

  // Applies the template, runs the image encoder, and gives the job its input. `messages` is for errors.
  void finish(const Field& messages);

  // The prompt's length, which may be over the context's.
  size_t count_tokens(const Field& messages);

 private:
  void add_image(const Field& field, const std::function<std::string()>& read_file);
  Prompt prepare(const Field& messages, size_t most_tokens);

  const Call& call_;
  Job& job_;
  Conversation conversation_;
  PromptOptions options_;
  size_t text_bytes_ = 0;
  uint64_t image_bytes_ = 0;
};

}  // namespace doppio::serve
