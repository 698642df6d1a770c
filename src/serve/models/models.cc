#include "serve/models/models.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <thread>

#include "core/memory.h"
#include "serve/heap.h"
#include "serve/http/messages.h"

namespace doppio::serve {
namespace {

constexpr auto kLoadPollInterval = std::chrono::milliseconds(10);

// Each language model's share of the memory that is free when it loads, which goes by its weights' size. A
// cache on a GPU is allocated at once, so the next model finds less. On the host it takes memory only as it
// fills.
std::map<std::string, double> divide_memory(const Settings& settings) {
  std::vector<Source> sources = settings.models;
  std::erase_if(sources, [](const Source& source) { return kind_of(source.path) != ModelKind::kLanguage; });
  if (sources.size() == 1) return {{sources[0].name, 1}};

  LanguageOptions outline;
  outline.model.allow_unsupported = true;
  std::map<std::string, double> shares;
  double total = 0;
  for (const Source& source : sources)
    total += shares[source.name] =
        static_cast<double>(LanguageModel::load(source.path, outline).info().weight_bytes + 1);

  for (const Source& source : sources) {
    const double bytes = shares[source.name];
    shares[source.name] /= total;
    if (settings.is_on_gpu()) total -= bytes;
  }
  return shares;
}

// A fifth of the free memory is left to requests and to other programs. A GPU's is not known here.
uint64_t choose_budget(const Settings& settings) {
  const uint64_t limit = settings.options.model.memory_limit;
  if (settings.is_on_gpu()) return limit;
  return limit != 0 ? std::min(limit, available_memory()) : available_memory() / 5 * 4;
}

void wait_a_while(std::unique_lock<std::mutex>& lock, const Models::Poll& poll) {
  lock.unlock();
  std::this_thread::sleep_for(kLoadPollInterval);
  lock.lock();
  poll();
}

}  // namespace

Models::Models(const Settings& settings) : settings_(settings), budget_(choose_budget(settings)) {
  for (const Source& source : settings.models) cards_.push_back(&entries_.emplace_back(source).card);
  if (settings.folder.empty()) {
    load_all();
    return;
  }
  for (Entry& entry : entries_) {
    try {
      entry.card.outline();
    } catch (const Error& error) {
      settings.options.model.notice(error.what());
    }
    entry.bytes = entry.card.can(kCompletes) ? entry.card.weight_bytes + 1 : estimate_bytes(entry.card);
  }
  return_free_memory();
}

void Models::load_all() {
  std::map<std::string, double> shares = divide_memory(settings_);
  LanguageOptions options = settings_.options;
  for (Entry& entry : entries_) {
    options.memory_share = shares[entry.card.source.name];
    entry.card.measure_files();
    const auto model = std::make_shared<ServedModel>(ServedModel{entry.card});
    model->bytes = model->open(settings_, options);
    model->warm_up();
    if (model->language) entry.card.describe(*model->language);
    model->update(entry.card);
    entry.loaded = model;
  }
}

const ModelCard& Models::named(std::string_view name) const {
  constexpr std::string_view kTag = ":latest";  // Ollama's clients add it.
  for (const std::string_view wanted :
       {name, name.substr(0, name.size() - (name.ends_with(kTag) ? kTag.size() : 0))}) {
    for (const ModelCard* card : cards_) {
      if (card->source.name == wanted) return *card;
    }
  }
  std::string names;
  for (const ModelCard* card : cards_)
    names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", card->source.name);
  throw Refusal(kNotFound, fmt::format("there is no model \"{}\"; the models are: {}", name, names), "model",
                "model_not_found");
}

Models::Entry& Models::entry_of(const ModelCard& card) {
  return *std::find_if(entries_.begin(), entries_.end(),
                       [&](const Entry& entry) { return &entry.card == &card; });
}

Lease Models::acquire(const ModelCard& card, const Poll& poll) {
  Entry& entry = entry_of(card);
  if (settings_.folder.empty()) return entry.loaded;

  Lock lock(mutex_);
  Lease model = entry.loaded;
  while (!model) model = entry.loading ? await_load(lock, entry, poll) : start_load(lock, entry, poll);
  ++entry.users;
  entry.keep_alive = kForever;
  lock.unlock();
  return {model.get(), [this, &entry, model](const ServedModel*) { release(entry); }};
}

void Models::release(Entry& entry) {
  Lock lock(mutex_);
  --entry.users;
  entry.last_use = Clock::now();
  if (entry.has_expired()) unload(lock, entry);
}

// Null if the request that began the load has left.
Lease Models::await_load(Lock& lock, const Entry& entry, const Poll& poll) {
  const std::shared_ptr<const Loading> loading = entry.loading;
  while (entry.loading == loading) wait_a_while(lock, poll);
  if (loading->failure) throw Refusal(kServerError, *loading->failure, "model", "model_not_loaded");
  return loading->model;
}

Lease Models::start_load(Lock& lock, Entry& entry, const Poll& poll) {
  const auto loading = entry.loading = std::make_shared<Loading>();
  lock.unlock();
  try {
    loading->model = load(entry, poll);
  } catch (const Refusal&) {
    lock.lock();
    entry.loading = nullptr;
    throw;
  } catch (const std::exception& error) {
    loading->failure = fmt::format("the model cannot be loaded: {}", without_path(error.what()));
  }
  lock.lock();
  entry.loading = nullptr;
  entry.loaded = loading->model;
  if (loading->failure) throw Refusal(kServerError, *loading->failure, "model", "model_not_loaded");
  return loading->model;
}

// What a language model takes is known only once it is open, and its cache is cut to the memory that was free
// then. So if it takes more than there is room for, it is opened again when there is.
Lease Models::load(Entry& entry, const Poll& poll) {
  if (budget_ != 0 && entry.card.weight_bytes > budget_) {
    throw std::runtime_error(fmt::format("{} has {} bytes of weights, but the memory budget is {}",
                                         entry.card.source.name, entry.card.weight_bytes, budget_));
  }
  for (uint64_t bytes = entry.bytes;;) {
    const std::shared_ptr<ServedModel> model(new ServedModel{entry.card}, [this](const ServedModel* old) {
      const uint64_t freed = old->bytes;
      delete old;
      return_free_memory();
      used_ -= freed;
    });
    make_room(*model, bytes, poll);
    try {
      bytes = open_within_budget(*model);
    } catch (const Error& error) {
      if (error.status() != DOPPIO_ERROR_LIMIT || bytes >= budget_) throw;
      bytes = budget_;
      continue;
    }
    if (const Lock lock(mutex_); !try_to_reserve(*model, bytes)) continue;
    entry.bytes = bytes;
    model->warm_up();
    model->update(entry.card);
    return model;
  }
}

// A cache leaves other models half of what its weights leave, unless its context needs more.
uint64_t Models::open_within_budget(ServedModel& model) const {
  LanguageOptions options = settings_.options;
  options.model.memory_limit = budget_ == 0 ? 0 : (budget_ + model.card.weight_bytes) / 2;
  try {
    return model.open(settings_, options);
  } catch (const Error& error) {
    if (error.status() != DOPPIO_ERROR_LIMIT) throw;
  }
  options.model.memory_limit = budget_;
  return model.open(settings_, options);
}

// A model that is alone always has room.
bool Models::try_to_reserve(ServedModel& model, uint64_t bytes) {
  const uint64_t others = used_ - model.bytes;
  if (others != 0 && others + bytes > budget_) return false;
  used_ += bytes - std::exchange(model.bytes, bytes);
  return true;
}

// Loads take turns at this, so that small models cannot keep a large one out.
void Models::make_room(ServedModel& model, uint64_t bytes, const Poll& poll) {
  Lock lock(mutex_);
  const auto turn = awaiting_room_.insert(awaiting_room_.end(), &model);
  try {
    while (turn != awaiting_room_.begin()) wait_a_while(lock, poll);
    while (!try_to_reserve(model, bytes)) {
      if (Entry* victim = choose_victim(bytes)) {
        unload(lock, *victim);
      } else {
        wait_a_while(lock, poll);
      }
    }
  } catch (const Refusal&) {
    awaiting_room_.erase(turn);
    throw;
  }
  awaiting_room_.erase(turn);
}

// The one that has been idle longest; but a busy one, if unloading all the idle ones would not do. Null if
// enough are on their way out already.
Models::Entry* Models::choose_victim(uint64_t bytes) {
  for (const bool is_busy : {true, false}) {
    Entry* oldest = nullptr;
    for (Entry& entry : entries_) {
      if (!entry.loaded || (entry.users > 0) != is_busy) continue;
      bytes += entry.loaded->bytes;
      if (oldest == nullptr || entry.last_use < oldest->last_use) oldest = &entry;
    }
    if (oldest != nullptr && bytes > budget_) return oldest;
  }
  return nullptr;
}

// It takes no more requests, and its memory is freed with the last that it has.
void Models::unload(Lock& lock, Entry& entry) {
  Lease model = std::move(entry.loaded);
  lock.unlock();
  model = nullptr;
  lock.lock();
}

void Models::keep_for(const ModelCard& card, Clock::duration time) {
  if (settings_.folder.empty()) return;
  Entry& entry = entry_of(card);
  Lock lock(mutex_);
  entry.keep_alive = time;
  if (entry.has_expired()) unload(lock, entry);
}

void Models::unload_expired() {
  Lock lock(mutex_);
  for (Entry& entry : entries_) {
    if (entry.has_expired()) unload(lock, entry);
  }
}

std::vector<Models::Resident> Models::residents() const {
  std::vector<Resident> list;
  const Lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (!entry.loaded) continue;
    const Clock::duration idle = entry.users > 0 ? Clock::duration() : Clock::now() - entry.last_use;
    list.push_back({entry.loaded, entry.keep_alive == kForever ? kForever : entry.keep_alive - idle});
  }
  return list;
}

std::string Models::without_path(std::string message) const {
  for (const ModelCard* card : cards_) {
    const auto& [name, path] = card->source;
    if (message.starts_with(path + ": ")) message.replace(0, path.size(), name);
  }
  if (settings_.folder.empty()) return message;
  const std::string folder = settings_.folder + '/';
  for (size_t start = message.find(folder); start != std::string::npos; start = message.find(folder, start))
    message.erase(start, folder.size());
  return message;
}

}  // namespace doppio::serve
