// What the results of chats and of completions have in common.
#pragma once

#include "serve/tasks/job.h"

namespace doppio::serve {

class ChoiceWriter : public Writer {
 public:
  Json whole(const std::vector<Reply>& choices, const Usage& usage) final;
  std::string end(const Usage& usage) final;

 protected:
  // `object` is what a response, or each chunk of it, calls itself.
  ChoiceWriter(const Job& job, const Field& body, const char* id_prefix, const char* object);

  // These two are without the index and the finish reason.
  virtual Json describe_choice(size_t index, const Reply& reply) = 0;
  std::string chunk(size_t index, Json choice, const Reply* ending) const;

 private:
  Json wrap(Json choices, Json usage) const;

  Json head_;
  bool has_usage_;
};

}  // namespace doppio::serve
