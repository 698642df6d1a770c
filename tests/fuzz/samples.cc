// Fuzzes the readers of training data: a CSV table, and conversations.
#include "attempt.h"
#include "tasks/labelled_texts.h"
#include "tasks/training_conversations.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace doppio;
  const std::string_view contents(reinterpret_cast<const char*>(data), size);
  attempt([&] {
    const tasks::LabelledTexts table = tasks::read_table(contents, {});
    if (table.texts.size() != table.labels.size()) std::abort();
  });
  attempt([&] {
    tasks::read_conversations(contents, [](const tasks::TrainingConversation& conversation) {
      if (conversation.is_learnt.size() != conversation.messages.size()) std::abort();
    });
  });
  return 0;
}
