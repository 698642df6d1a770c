// LoRA adapters; adapter.h documents the details. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_ADAPTER_HPP_
#define DOPPIO_ADAPTER_HPP_

#include <doppio/adapter.h>
#include <doppio/train.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace doppio {
inline namespace v1 {

// See doppio_adapter_options.
struct AdapterOptions {
  std::uint32_t context = 0;
  std::uint32_t rank = 0;
  double alpha = 0;
  std::vector<std::string> modules = {};
  std::string start = {};
  bool has_conversations = false;
};

inline TrainResult train_adapter(const std::string& path, const std::string& output_path,
                                 std::string_view text, const AdapterOptions& adapter = {},
                                 const TrainOptions& options = {}) {
  std::vector<const char*> modules;
  modules.reserve(adapter.modules.size());
  for (const std::string& name : adapter.modules) modules.push_back(name.c_str());
  doppio_adapter_options raw{};
  raw.struct_size = sizeof raw;
  raw.context = adapter.context;
  raw.rank = adapter.rank;
  raw.alpha = adapter.alpha;
  raw.modules = modules.data();
  raw.module_count = modules.size();
  raw.start = adapter.start.empty() ? nullptr : adapter.start.c_str();
  raw.has_conversations = adapter.has_conversations ? 1 : 0;

  const detail::RawTrainOptions training(options);
  const doppio_train_report* report = nullptr;
  detail::check(doppio_train_adapter(path.c_str(), output_path.c_str(), {text.data(), text.size()}, &raw,
                                     training.get(), &report));
  return detail::to_result(*report);
}

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_ADAPTER_HPP_
