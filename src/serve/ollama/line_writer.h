// The results of /api/chat and /api/generate: one object, or a line of JSON for each piece.
#pragma once

#include "serve/tasks/job.h"

namespace doppio::serve {

class LineWriter : public Writer {
 public:
  // It is made before the model is loaded, which counts in the time.
  explicit LineWriter(const Field& body);

  // For a request without a prompt, which only loads or unloads its model.
  Response load_or_unload(const Call& call, const Field& body);

  // Says that the model is loaded.
  void attach(const Job& job);

  Json whole(const std::vector<Reply>& choices, const Usage& usage) final;
  const char* stream_type() const final { return "application/x-ndjson"; }
  std::string add(size_t choice, const Reply& piece) final;
  std::string keep_alive() final { return describe({}).dump() + '\n'; }
  std::string end(const Usage& usage) final { return describe_end(ending_, usage).dump() + '\n'; }
  std::string fail(const std::string& error) final { return error + '\n'; }

 protected:
  virtual void put_reply(const Reply& reply, Json& line) = 0;
  virtual void put_end(Json&) {}

 private:
  using Clock = std::chrono::steady_clock;

  Json describe(const Reply& reply);
  Json describe_end(const Reply& reply, const Usage& usage);

  std::string name_;  // As the client spelled it.
  const LanguageModel* model_ = nullptr;
  Clock::time_point start_ = Clock::now();
  std::chrono::nanoseconds load_time_ = {};
  Reply ending_;
};

}  // namespace doppio::serve
