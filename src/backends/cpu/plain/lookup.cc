// Keys: finding, counting and hashing them, and maps.
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/plain/families.h"

namespace doppio::cpu::plain {
namespace {

bool comes_before(int64_t left, int64_t right) { return left < right; }
bool comes_before(double left, double right) {
  return left < right || (std::isnan(right) && !std::isnan(left));
}
bool comes_before(const StringView* left, const StringView* right) {
  return std::string_view(left->data, left->size) < std::string_view(right->data, right->size);
}

struct KeySearch {
  int64_t key_count;
  int64_t missing;
};

template <typename Key>
void find_keys(const KeySearch& search, const Frame& frame, int64_t begin, int64_t end) {
  const Key* keys = frame.input<Key>(1);
  for (int64_t index = begin; index < end; ++index) {
    const Key wanted = frame.input<Key>(0)[index];
    const Key* found = std::partition_point(keys, keys + search.key_count,
                                            [&](Key key) { return comes_before(key, wanted); });
    const bool is_there = found != keys + search.key_count && !comes_before(wanted, *found);
    frame.output<int64_t>()[index] = is_there ? frame.input<int64_t>(2)[found - keys] : search.missing;
  }
}

Kernel bind_lookup(const Binding& binding) {
  constexpr int64_t kCost = 64;
  const DType dtype = binding.input(1).dtype;
  binding.expect_dtype(dtype, inputs_at(0));
  binding.expect_dtype(DType::kInt64, inputs_at(2));
  const RangeFunction<KeySearch> function = dtype == DType::kString    ? find_keys<const StringView*>
                                            : dtype == DType::kInt64   ? find_keys<int64_t>
                                            : dtype == DType::kFloat64 ? find_keys<double>
                                                                       : nullptr;
  return over_ranges("lookup", function,
                     KeySearch{binding.input(1).size(), binding.attributes().integer("missing")},
                     binding.output().size(), kCost);
}

struct OneHotRows {
  int64_t width;
  bool may_miss;
};

void write_one_hot(const OneHotRows& rows, const Frame& frame, int64_t begin, int64_t end) {
  std::fill(frame.output<float>() + begin * rows.width, frame.output<float>() + end * rows.width, 0.0F);
  for (int64_t row = begin; row < end; ++row) {
    const int64_t position = frame.input<int64_t>(0)[row];
    if (position >= 0 && position < rows.width) {
      frame.output<float>()[row * rows.width + position] = 1;
    } else if (!rows.may_miss) {
      reject("element {} is of no known category", row);
    }
  }
}

Kernel bind_one_hot_rows(const Binding& binding) {
  binding.expect_dtype(DType::kInt64);
  const OneHotRows rows = {binding.output().shape.back(), binding.attributes().flag("may_miss")};
  return over_ranges("one hot", write_one_hot, rows, binding.input(0).size(), rows.width);
}

struct GramCounter {
  struct Edge {
    int64_t node;
    int64_t token;
    int64_t next;
    int64_t column;
  };

  int64_t length;
  int64_t width;
  int64_t edge_count;
  int64_t shortest;
  int64_t longest;
  int64_t most_skipped;

  // The grams that start at the first of `tokens`, and take every `step`th. Skipping repeats the single
  // tokens.
  void count_from(std::span<const Edge> edges, std::span<const int64_t> tokens, int64_t step,
                  float* counts) const {
    int64_t node = 0;
    for (int64_t size = 1, next = 0; size <= longest && next < std::ssize(tokens); ++size, next += step) {
      const std::pair wanted(node, tokens[next]);
      const auto edge = std::partition_point(edges.begin(), edges.end(), [&](const Edge& one) {
        return std::pair(one.node, one.token) < wanted;
      });
      if (edge == edges.end() || std::pair(edge->node, edge->token) != wanted) return;
      if (edge->column >= 0 && edge->column < width && size >= shortest && (step == 1 || size > 1))
        ++counts[edge->column];
      node = edge->next;
    }
  }
};

void count_grams(const GramCounter& counter, const Frame& frame, int64_t begin, int64_t end) {
  const std::span edges(frame.input<GramCounter::Edge>(1), counter.edge_count);
  for (int64_t row = begin; row < end; ++row) {
    const std::span tokens(frame.input<int64_t>(0) + row * counter.length, counter.length);
    float* counts = frame.output<float>() + row * counter.width;
    std::fill_n(counts, counter.width, 0.0F);
    for (int64_t step = 1; step <= std::min(counter.most_skipped, counter.length) + 1; ++step) {
      for (int64_t first = 0; first < counter.length; ++first)
        counter.count_from(edges, tokens.subspan(first), step, counts);
    }
  }
}

Kernel bind_count_grams(const Binding& binding) {
  constexpr int64_t kCostOfToken = 128;
  binding.expect_dtype(DType::kInt64);
  const Attributes& attributes = binding.attributes();
  const GramCounter counter = {binding.input(0).shape.back(), binding.output().shape.back(),
                               binding.input(1).shape[0],     attributes.integer("shortest"),
                               attributes.integer("longest"), attributes.integer("most_skipped")};
  return over_ranges("count grams", count_grams, counter, binding.output().size() / counter.width,
                     counter.width + kCostOfToken * counter.length);
}

// Appleby's MurmurHash3, for 32 bits.
uint32_t murmur_hash(std::string_view bytes, uint32_t hash) {
  for (size_t first = 0; first < bytes.size(); first += sizeof hash) {
    const std::string_view piece = bytes.substr(first, sizeof hash);
    uint32_t word = 0;
    std::memcpy(&word, piece.data(), piece.size());
    hash ^= std::rotl(word * 0xcc9e2d51U, 15) * 0x1b873593U;
    if (piece.size() == sizeof hash) hash = std::rotl(hash, 13) * 5 + 0xe6546b64U;
  }
  hash ^= static_cast<uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16) * 0x85ebca6bU;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35U;
  return hash ^ hash >> 16;
}

struct Hashing {
  DType dtype;
  uint32_t seed;
};

void hash_elements(const Hashing& hashing, const Frame& frame, int64_t begin, int64_t end) {
  const size_t bytes = element_size(hashing.dtype);
  for (int64_t index = begin; index < end; ++index) {
    const StringView element = hashing.dtype == DType::kString
                                   ? *frame.input<const StringView*>(0)[index]
                                   : StringView{frame.input<char>(0) + index * bytes, bytes};
    frame.output<uint32_t>()[index] = murmur_hash({element.data, element.size}, hashing.seed);
  }
}

Kernel bind_murmur_hash(const Binding& binding) {
  constexpr int64_t kCost = 32;
  const Hashing hashing = {binding.input(0).dtype,
                           static_cast<uint32_t>(binding.attributes().integer("seed", 0))};
  return over_ranges("hash", hash_elements, hashing, binding.output().size(), kCost);
}

Tensors split_map(const DynamicCall& call) {
  const Tensor& keys = call.input(0).keys();
  const Tensor& values = call.input(0).values();
  const DType wanted = dtype_from_onnx(call.attributes().integer("keys"));
  if (keys.dtype() != wanted) reject("the map's keys must be {}", name_of(wanted));
  if (wanted == DType::kString) return {keys, values};

  Integers order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  const int64_t* numbers = keys.data<int64_t>();
  std::sort(order.begin(), order.end(),
            [&](int64_t left, int64_t right) { return numbers[left] < numbers[right]; });
  Tensors sorted;
  for (const Tensor& source : {keys, values}) {
    const Tensor target = call.allocate(source.dtype(), source.shape());
    const size_t bytes = element_size(source.dtype());
    for (size_t index = 0; index < order.size(); ++index)
      std::copy_n(source.bytes() + order[index] * bytes, bytes, target.bytes() + index * bytes);
    sorted.push_back(own_strings(target, call.memory_limit));
  }
  return sorted;
}

// The maps share copies of the inputs, so they can be handed out as they are.
Tensors zip_rows(const DynamicCall& call) {
  const Tensor keys = call.input(1).clone();
  const Shape& shape = call.input(0).shape();
  if (shape.size() != 2 || shape[1] != keys.size())
    reject("each row must have a value for each of {} labels", keys.size());
  check_memory(shape[0] * kBytesPerItem, call.memory_limit, "the maps");
  const Tensor values = call.input(0).clone().reshaped({call.input(0).size()});
  Tensors maps;
  maps.reserve(shape[0]);
  for (int64_t row = 0; row < shape[0]; ++row)
    maps.push_back(Tensor::from_pairs(keys, values.rows(row * shape[1], (row + 1) * shape[1])));
  return {Tensor::sequence(maps)};
}

constexpr Entry kLookupEntries[] = {
    {"com.microsoft.MurmurHash3", bind_murmur_hash},
    {"doppio.CountGrams", bind_count_grams},
    {"doppio.Lookup", bind_lookup},
    {"doppio.MapItems", nullptr, split_map},
    {"doppio.OneHotRows", bind_one_hot_rows},
    {"doppio.ZipMap", nullptr, zip_rows},
};

}  // namespace

Family lookup() { return kLookupEntries; }

}  // namespace doppio::cpu::plain
