// OrtKeyValuePairs. Its entries return no status, so refusing them would leave a program with no handle.

#include "onnxruntime/entry.h"
#include "onnxruntime/options.h"

namespace doppio::ort {
namespace {

struct KeyValues {
  void list() {
    keys.clear();
    values.clear();
    for (const auto& [key, value] : pairs) {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
  }

  Settings pairs;
  std::vector<const char*> keys;  // These two point into the pairs.
  std::vector<const char*> values;
};

void put_pair(KeyValues& list, std::string_view key, std::string_view value) {
  if (key.empty()) return;
  list.keys.reserve(list.pairs.size() + 1);
  list.values.reserve(list.pairs.size() + 1);
  list.pairs.insert_or_assign(std::string(key), std::string(value));
  list.list();
}

void create_pairs(KeyValues** result) noexcept {
  if (result != nullptr) *result = new (std::nothrow) KeyValues();
}

void add_pair(KeyValues* list, const char* key, const char* value) noexcept {
  try {
    put_pair(required(list), &required(key), &required(value));
  } catch (const std::exception&) {
    // The pair is left out.
  }
}

void remove_pair(KeyValues* list, const char* key) noexcept {
  if (list == nullptr || key == nullptr) return;
  if (const auto found = list->pairs.find(key); found != list->pairs.end()) list->pairs.erase(found);
  list->list();
}

const char* find_pair(const KeyValues* list, const char* key) noexcept {
  if (list == nullptr || key == nullptr) return nullptr;
  const auto found = list->pairs.find(key);
  return found != list->pairs.end() ? found->second.c_str() : nullptr;
}

void view_pairs(const KeyValues* list, const char* const** keys, const char* const** values,
                size_t* count) noexcept {
  if (list == nullptr || keys == nullptr || values == nullptr || count == nullptr) return;
  *keys = list->keys.data();
  *values = list->values.data();
  *count = list->keys.size();
}

void list_session_settings(const SessionOptions& options, KeyValues*& result) {
  auto list = std::make_unique<KeyValues>();
  list->pairs = options.settings;
  list->list();
  result = list.release();
}

}  // namespace

void add_key_value_entries(Table& table) {
  table.add_plain("CreateKeyValuePairs", create_pairs);
  table.add_destructor<KeyValues>("ReleaseKeyValuePairs");
  table.add_plain("AddKeyValuePair", add_pair);
  table.add_plain("RemoveKeyValuePair", remove_pair);
  table.add_plain("GetKeyValue", find_pair);
  table.add_plain("GetKeyValuePairs", view_pairs);
  table.add<list_session_settings>("GetSessionOptionsConfigEntries");
}

}  // namespace doppio::ort
