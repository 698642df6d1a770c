#include "generate/prefix_cache.h"

#include "core/build.h"

namespace doppio::generate {
namespace {

constexpr int64_t kMostPieceBytes = 16 << 20;

// A node finds its state's rows through one of the step's tables.
std::optional<CacheTensor::Pool> pool_of(const Node& node) {
  for (const Value* input : node.inputs) {
    if (input == nullptr) continue;
    if (input->name == "block_table") return CacheTensor::kPages;
    if (input->name == "window_table") return CacheTensor::kWindowPages;
    if (input->name == "slots") return CacheTensor::kSlots;
  }
  return std::nullopt;
}

// By their names. Those that no plan has needed yet have no memory.
std::vector<CacheTensor> list_cache_tensors(const Session& session) {
  std::map<std::string, CacheTensor> tensors;
  for (const Node& node : session.graph().nodes()) {
    for (const Value* input : node.inputs) {
      if (node.is_dead || input == nullptr || !input->is_state) continue;
      const std::optional<CacheTensor::Pool> pool = pool_of(node);
      if (!pool) fail(Fault::kUnsupported, "\"{}\" is in neither pages nor slots", input->name);
      tensors[input->name] = {input->name, *pool, session.environment().find_state(*input)};
    }
  }
  std::vector<CacheTensor> list;
  list.reserve(tensors.size());
  for (auto& [name, tensor] : tensors) list.push_back(std::move(tensor));
  return list;
}

// A sequence that is never scheduled, and only holds pages and slots while steps are paused.
class Holder {
 public:
  Holder(Request prefix, Pools& pools, Mutex& mutex)
      : sequence_{std::move(prefix), {}}, pools_(pools), mutex_(mutex) {
    sequence_.tokens = sequence_.request.prompt;
    sequence_.request.logits_from = sequence_.size();  // So that it may share its last token too.
  }
  Holder(const Holder&) = delete;
  Holder& operator=(const Holder&) = delete;
  ~Holder() {
    const std::lock_guard lock(mutex_);
    sequence_.release(pools_);
  }

  int64_t share() {
    const std::lock_guard lock(mutex_);
    sequence_.share_prefix(pools_);
    return sequence_.cached;
  }

  // Shares the pages that the cache has already, and takes new rows for all the rest. False if it lacks any.
  bool take() {
    const std::lock_guard lock(mutex_);
    const int64_t count = sequence_.size() / kPageSize;
    for (; shared_pages_ < count; ++shared_pages_) {
      const PagePool::Page page = pools_.pages.share(sequence_.page_content(shared_pages_));
      if (page == PagePool::kNone) break;
      sequence_.pages.push_back(page);
    }
    const int64_t windows = pools_.windows.is_needed() ? count - pools_.first_in_window(sequence_.size()) : 0;
    if (pools_.pages.available() < count - shared_pages_ || pools_.windows.available() < windows ||
        (pools_.slots.is_needed() && pools_.slots.available() == 0))
      return false;

    while (std::ssize(sequence_.pages) < count) sequence_.pages.push_back(pools_.pages.take());
    if (pools_.windows.is_needed()) sequence_.window_pages.assign(count, SlotPool::kNone);
    for (int64_t index = count - windows; index < count; ++index)
      sequence_.window_pages[index] = pools_.windows.take();
    if (pools_.slots.is_needed()) sequence_.slot = pools_.slots.take();
    return true;
  }

  // Once the rows that it took are filled.
  void remember() {
    const std::lock_guard lock(mutex_);
    const std::vector<PagePool::Page>& pages = sequence_.pages;
    for (int64_t index = shared_pages_; index < std::ssize(pages); ++index)
      pools_.pages.remember(pages[index], sequence_.page_content(index));
    for (int64_t index = first_in_window(); index < std::ssize(sequence_.window_pages); ++index)
      pools_.windows.remember(sequence_.window_pages[index], pools_.pages.prefix_of(pages[index]));
    if (pools_.slots.is_needed()) pools_.slots.remember(sequence_.slot, pools_.pages.prefix_of(pages.back()));
  }

  // Visits the rows of `tensor` that it holds, neighbours together, but for pages that take() shared.
  // `offset` counts the bytes of all the rows before them.
  void for_each_piece(const CacheTensor& tensor, FunctionRef<void(Tensor rows, int64_t offset)> visit) const {
    const std::span<const int32_t> rows = rows_in(tensor.pool);
    const int64_t longest = std::max<int64_t>(kMostPieceBytes / tensor.row_bytes(), 1);
    for (int64_t first = tensor.pool == CacheTensor::kPages ? shared_pages_ : 0; first < std::ssize(rows);) {
      int64_t count = 1;
      while (count < std::min(longest, std::ssize(rows) - first) &&
             rows[first + count] == rows[first] + count)
        ++count;
      visit(tensor.memory.rows(rows[first], rows[first] + count), first * tensor.row_bytes());
      first += count;
    }
  }

 private:
  int64_t first_in_window() const { return pools_.first_in_window(std::ssize(sequence_.pages) * kPageSize); }

  std::span<const int32_t> rows_in(CacheTensor::Pool pool) const {
    if (pool == CacheTensor::kPages) return sequence_.pages;
    if (pool == CacheTensor::kSlots) return {&sequence_.slot, 1};
    return std::span(sequence_.window_pages).subspan(first_in_window());
  }

  Sequence sequence_;
  Pools& pools_;
  Mutex& mutex_;
  int64_t shared_pages_ = 0;
};

}  // namespace

PrefixCache::PrefixCache(const Decoder& decoder, Scheduler& scheduler, const RunOptions& options)
    : decoder_(decoder),
      scheduler_(scheduler),
      options_(options),
      tensors_(list_cache_tensors(decoder.session())) {
  const auto has_memory = [](const CacheTensor& tensor) { return static_cast<bool>(tensor.memory); };
  if (std::ranges::all_of(tensors_, has_memory)) return;
  scheduler.token(scheduler.submit({.prompt = {0}, .max_tokens = 1, .is_remembered = false}), 0, options);
  tensors_ = list_cache_tensors(decoder.session());
  if (!std::ranges::all_of(tensors_, has_memory))
    fail(Fault::kInternal, "a step left a layer's state unused");
}

// A context beyond the usual one may change the rotation of every key.
std::string PrefixCache::describe_layout() const {
  const Environment& environment = decoder_.session().environment();
  const nn::CacheShape& shape = decoder_.budget().cache;
  std::string layout = text("{} {} {} {} {} {}", kBuildId, environment.cpu().tuned_for().architecture,
                            environment.options().reference, static_cast<int>(shape.dtype), shape.window,
                            shape.context > decoder_.dimensions().usual_context);
  for (const CacheTensor& tensor : tensors_) {
    const std::string device = tensor.memory.device() != nullptr ? tensor.memory.device()->name() : "cpu";
    layout += text("\n{} {} {} {}", tensor.name, static_cast<int>(tensor.pool), tensor.row_bytes(),
                   device.substr(0, device.find(':')));
  }
  return layout;
}

int64_t PrefixCache::count_bytes(const CacheTensor& tensor, int64_t tokens) const {
  if (tensor.pool == CacheTensor::kSlots) return tensor.row_bytes();
  const int64_t first = tensor.pool == CacheTensor::kPages ? 0 : pools_for(decoder_).first_in_window(tokens);
  return (tokens / kPageSize - first) * tensor.row_bytes();
}

int64_t PrefixCache::copy_out(Request prefix, FunctionRef<void(size_t, Bytes)> write) const {
  int64_t tokens = 0;
  scheduler_.between_steps(options_, [&](Pools& pools, Mutex& mutex) {
    Holder holder(std::move(prefix), pools, mutex);
    tokens = holder.share();
    for (size_t index = 0; tokens > 0 && index < tensors_.size(); ++index) {
      holder.for_each_piece(tensors_[index], [&](const Tensor& rows, int64_t) {
        const Tensor copy = on_host(rows);
        write(index, {copy.bytes(), copy.byte_count()});
      });
    }
  });
  return tokens;
}

bool PrefixCache::copy_in(Request prefix, std::span<const Bytes> rows, FunctionRef<void()> check) const {
  bool has_room = false;
  scheduler_.between_steps(options_, [&](Pools& pools, Mutex& mutex) {
    Holder holder(std::move(prefix), pools, mutex);
    has_room = holder.take();
    if (!has_room) return;
    for (size_t index = 0; index < tensors_.size(); ++index) {
      holder.for_each_piece(tensors_[index], [&](const Tensor& target, int64_t offset) {
        auto* source = const_cast<std::byte*>(rows[index].data() + offset);
        copy_elements(target, Tensor::wrap(target.dtype(), target.shape(), source));
      });
    }
    check();
    holder.remember();
  });
  return has_room;
}

}  // namespace doppio::generate
