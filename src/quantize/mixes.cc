#include "quantize/mixes.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "text/tokenizer/normalizers.h"

namespace doppio::quantize {
namespace {

constexpr Mix kMixes[] = {
    {"f16", FileType::kF16, Encoding::kF16},
    {"bf16", FileType::kBf16, Encoding::kBf16},
    {"q8_0", FileType::kQ8_0, Encoding::kQ8_0},
    {"q6_k", FileType::kQ6K, Encoding::kQ6K},
    {"q5_k_m", FileType::kQ5KM, Encoding::kQ5K},
    {"q5_k_s", FileType::kQ5KS, Encoding::kQ5K},
    {"q5_1", FileType::kQ5_1, Encoding::kQ5_1},
    {"q5_0", FileType::kQ5_0, Encoding::kQ5_0},
    {"q4_k_m", FileType::kQ4KM, Encoding::kQ4K},
    {"q4_k_s", FileType::kQ4KS, Encoding::kQ4K},
    {"q4_k", FileType::kQ4KS, Encoding::kQ4K, true},
    {"q4_1", FileType::kQ4_1, Encoding::kQ4_1},
    {"q4_0", FileType::kQ4_0, Encoding::kQ4_0},
    {"iq4_nl", FileType::kIq4Nl, Encoding::kIq4Nl},
    {"iq4_xs", FileType::kIq4Xs, Encoding::kIq4Xs},
    {"mxfp4_moe", FileType::kMxfp4Moe, Encoding::kMxfp4},
    {"q3_k_l", FileType::kQ3KL, Encoding::kQ3K},
    {"q3_k_m", FileType::kQ3KM, Encoding::kQ3K},
    {"q3_k_s", FileType::kQ3KS, Encoding::kQ3K},
    {"iq3_m", FileType::kIq3M, Encoding::kIq3S},
    {"iq3_s", FileType::kIq3S, Encoding::kIq3S},
    {"iq3_xs", FileType::kIq3Xs, Encoding::kIq3S},
    {"iq3_xxs", FileType::kIq3Xxs, Encoding::kIq3Xxs},
    {"q2_k", FileType::kQ2K, Encoding::kQ2K},
    {"q2_k_s", FileType::kQ2KS, Encoding::kQ2K},
    {"iq2_m", FileType::kIq2M, Encoding::kIq2S},
    {"iq2_s", FileType::kIq2S, Encoding::kIq2Xs},
    {"iq2_xs", FileType::kIq2Xs, Encoding::kIq2Xs},
    {"iq2_xxs", FileType::kIq2Xxs, Encoding::kIq2Xxs},
    {"iq1_m", FileType::kIq1M, Encoding::kIq1M},
    {"iq1_s", FileType::kIq1S, Encoding::kIq1S},
    {"tq2_0", FileType::kTq2_0, Encoding::kTq2_0},
    {"tq1_0", FileType::kTq1_0, Encoding::kTq1_0},
    {"adaptive", FileType::kNone, Encoding::kTernary1, true},
};

enum class Role { kExact, kOutput, kEmbedding, kQueries, kKeys, kValues, kMixing, kUp, kGate, kDown, kOther };

bool has_part(std::string_view name, std::string_view part) {
  return name.find(part) != std::string_view::npos;
}

Role role_of(std::string_view name, const Shape& shape) {
  // llama.cpp takes most of these only as floating-point numbers, and they are small.
  constexpr std::string_view kExactParts[] = {"norm.",      "ffn_gate_inp",        "conv1d",
                                              ".conv.",     "position_embd",       "token_types",
                                              "patch_embd", "per_layer_model_proj"};
  constexpr std::pair<std::string_view, Role> kRoles[] = {
      {"attn_q.", Role::kQueries},  {"attn_k.", Role::kKeys},      {"attn_v.", Role::kValues},
      {"attn_qkv.", Role::kValues}, {"attn_kv_b.", Role::kValues}, {"attn_output.", Role::kMixing},
      {"ffn_up", Role::kUp},        {"ffn_gate", Role::kGate},     {"ffn_down", Role::kDown}};
  if (element_count(shape) == shape.back() || !name.ends_with(".weight") ||
      std::ranges::any_of(kExactParts, [&](std::string_view part) { return has_part(name, part); }))
    return Role::kExact;
  if (name == "output.weight") return Role::kOutput;
  if (name == "token_embd.weight" || name == "per_layer_token_embd.weight") return Role::kEmbedding;
  for (const auto& [part, role] : kRoles) {
    if (has_part(name, part)) return role;
  }
  return Role::kOther;
}

// -1 outside the layers.
int64_t layer_of(std::string_view name) {
  int64_t layer = -1;
  if (name.starts_with("blk.")) std::from_chars(name.data() + 4, name.data() + name.size(), layer);
  return layer;
}

// `wanted` or, if rows of this length are not whole blocks of it, a type that is at least as exact.
Encoding fitting(Encoding wanted, int64_t length) {
  using enum Encoding;
  if (length % info_of(wanted).block_size == 0) return wanted;
  if (length % info_of(kQ8_0).block_size != 0) return kF16;
  if (info_of(wanted).levels != nullptr) return kIq4Nl;
  if (wanted == kQ6K || wanted == kTernary1) return kQ8_0;
  return wanted == kQ5K ? kQ5_1 : wanted == kQ4K ? kQ5_0 : kQ4_0;
}

// Where a matrix is among those of its role.
struct Place {
  int64_t index;
  int64_t count;

  bool is_early() const { return index < count / 8; }
  bool is_late() const { return index >= 7 * count / 8; }
  bool is_favoured() const { return is_early() || is_late() || (index - count / 8) % 3 == 2; }
};

class MixRules {
 public:
  MixRules(const Mix& mix, const models::CheckpointIndex& index, bool has_importance)
      : mix_(mix), is_tied_(!index.tensors.contains("output.weight")), has_importance_(has_importance) {
    const gguf::Metadata& keys = index.header.metadata;
    const auto first_of = [&](const char* key) -> int64_t {
      const std::string full = keys.string("general.architecture", "") + '.' + key;
      const Integers all =
          keys.has(full) && keys.is_array(full) ? keys.integers(full) : Integers{keys.integer(full, 0)};
      return all.empty() ? 0 : std::clamp<int64_t>(all[0], 0, INT32_MAX);
    };
    layers_ = first_of("block_count");
    running_layers_ = layers_ - first_of("nextn_predict_layers");
    experts_ = first_of("expert_count");
    const int64_t kv_heads = first_of("attention.head_count_kv");
    sharing_ = kv_heads != 0 ? first_of("attention.head_count") / kv_heads : 0;
    for (const auto& [name, tensor] : index.tensors)
      value_count_ += role_of(name, tensor.shape) == Role::kValues ? 1 : 0;
  }

  // It counts the matrices, so it must be asked in the order of the layers.
  TensorType next(const std::string& name, const models::PendingTensor& tensor) {
    const Role role = role_of(name, tensor.shape);
    const Encoding wanted =
        role == Role::kExact ? exact(name, tensor) : wanted_for(name, role, tensor.shape.back());
    ++seen_[role];
    const Encoding encoding = fitting(wanted, tensor.shape.back());
    const bool is_coarse = (info_of(encoding).grid != nullptr && encoding != Encoding::kIq3S) ||
                           (encoding == Encoding::kQ2K && is({FileType::kQ2KS}));
    // No text reaches the layers that predict further tokens.
    const bool is_run = running_layers_ == layers_ || layer_of(name) < running_layers_;
    return {wanted, encoding, is_coarse && is_run && role != Role::kEmbedding && role != Role::kOutput};
  }

 private:
  using enum FileType;

  bool is(std::initializer_list<FileType> types) const {
    return std::ranges::count(types, mix_.file_type) != 0;
  }
  bool has_two_bits_or_fewer() const { return is({kIq1S, kIq1M, kIq2Xxs, kIq2Xs, kIq2S, kIq2M}); }
  bool has_eight_experts() const { return experts_ == 8; }
  bool shares_values() const { return sharing_ >= 4; }

  // What those mixes have where they need more.
  Encoding step_up() const { return is({kIq2S, kIq2M}) ? Encoding::kIq3S : Encoding::kQ2K; }

  // The one large matrix among them keeps its 16 bits.
  static Encoding exact(const std::string& name, const models::PendingTensor& tensor) {
    if (name != "per_layer_model_proj.weight") return Encoding::kF32;
    const Encoding own = tensor.read().encoding;
    return own == Encoding::kF16 || own == Encoding::kBf16 ? own : Encoding::kF32;
  }

  Encoding wanted_for(const std::string& name, Role role, int64_t length) {
    if (info_of(mix_.usual).is_float()) return mix_.usual;
    if (is({kMxfp4Moe})) return has_part(name, "_exps.") ? mix_.usual : Encoding::kQ8_0;
    if (role == Role::kOutput || (role == Role::kEmbedding && is_tied_)) return output(length);
    if (role == Role::kEmbedding) return embedding();
    if (mix_.is_uniform) return mix_.usual;
    if (has_two_bits_or_fewer()) return among_fewest_bits(role);

    const Place place = {experts_ > 1 ? layer_of(name) : seen_[role], layers_};
    switch (role) {
      case Role::kValues:
        return values({seen_[role], value_count_});
      case Role::kKeys:
        return has_eight_experts() ? Encoding::kQ8_0 : queries();
      case Role::kQueries:
        return queries();
      case Role::kMixing:
        return mixing();
      case Role::kDown:
        return down(place);
      case Role::kUp:
      case Role::kGate:
        return is({kIq3Xs}) && !place.is_early() && !place.is_late() ? Encoding::kIq3Xxs : mix_.usual;
      default:
        return mix_.usual;
    }
  }

  Encoding output(int64_t length) const {
    if (is({kQ8_0}) || length % info_of(mix_.usual).block_size != 0) return Encoding::kQ8_0;
    return has_two_bits_or_fewer() || is({kIq3Xxs}) ? Encoding::kQ5K : Encoding::kQ6K;
  }

  Encoding embedding() const {
    if (has_two_bits_or_fewer()) return step_up();
    if (is({kIq3Xxs})) return Encoding::kIq3S;
    return is({kTq1_0, kTq2_0, kNone}) ? Encoding::kQ4K : mix_.usual;
  }

  Encoding among_fewest_bits(Role role) {
    if (role == Role::kValues) return shares_values() || experts_ >= 4 ? Encoding::kQ4K : step_up();
    if (role == Role::kKeys && has_eight_experts()) return Encoding::kQ4K;
    if (role == Role::kDown && Place{seen_[role], layers_}.is_early()) return step_up();
    if (role != Role::kMixing) return mix_.usual;
    if (has_eight_experts()) return Encoding::kQ5K;
    if (is({kIq1S, kIq1M})) return Encoding::kIq2Xxs;
    return is({kIq2S, kIq2M}) ? Encoding::kIq3S : mix_.usual;
  }

  Encoding queries() const {
    return is({kIq3Xs}) ? Encoding::kIq3Xxs : is({kIq3Xxs}) ? Encoding::kIq2S : mix_.usual;
  }

  // Where many heads share them, or experts make most of the model, more bits for the values cost little.
  Encoding values(Place place) const {
    constexpr int64_t kLayersOf70B = 80;
    if (has_eight_experts()) return Encoding::kQ8_0;
    const Encoding encoding = usual_values(place);
    const bool is_70b = layers_ == kLayersOf70B && sharing_ > 1 && experts_ == 0;
    return is_70b && (encoding == Encoding::kQ3K || encoding == Encoding::kQ4K) ? Encoding::kQ5K : encoding;
  }

  Encoding usual_values(Place place) const {
    if (is({kIq3M}) || (shares_values() && is({kQ2K, kQ2KS, kIq3Xxs, kIq3Xs, kIq3S}))) return Encoding::kQ4K;
    if (is({kQ2K})) return Encoding::kQ3K;
    if (is({kQ3KM})) return place.index < 2 ? Encoding::kQ5K : Encoding::kQ4K;
    if (is({kQ3KL}) || (is({kQ4KS}) && place.index < 4) || (is({kIq4Nl, kIq4Xs}) && shares_values()))
      return Encoding::kQ5K;
    return is({kQ4KM, kQ5KM}) && place.is_favoured() ? Encoding::kQ6K : mix_.usual;
  }

  Encoding mixing() const {
    if (has_eight_experts()) {
      const bool is_raised =
          is({kQ2K, kQ3KS, kQ3KM, kQ4KS, kQ4KM, kIq3Xxs, kIq3Xs, kIq3S, kIq3M, kIq4Nl, kIq4Xs});
      return is_raised ? Encoding::kQ5K : mix_.usual;
    }
    if (is({kQ2K})) return Encoding::kQ3K;
    if (is({kIq3Xxs})) return Encoding::kIq3S;
    if (is({kQ3KM, kIq3M})) return Encoding::kQ4K;
    return is({kQ3KL}) ? Encoding::kQ5K : mix_.usual;
  }

  Encoding down(Place place) const {
    if (is({kQ2K})) return Encoding::kQ3K;
    if (is({kQ3KM})) return place.index < place.count / 16 ? Encoding::kQ5K : Encoding::kQ4K;
    if (is({kQ3KL})) return Encoding::kQ5K;
    if (is({kQ4KM, kQ5KM}) && place.is_favoured()) return Encoding::kQ6K;
    if (is({kIq3M}) && has_eight_experts() && place.is_favoured()) return Encoding::kQ4K;
    if (!place.is_early()) return mix_.usual;
    if (is({kQ2KS, kIq3M})) return Encoding::kQ4K;
    if (is({kQ4KS}) || (is({kIq4Nl, kIq4Xs}) && !has_importance_)) return Encoding::kQ5K;
    if (is({kQ4_0}) && has_importance_) return Encoding::kQ4_1;
    return is({kQ5_0}) && has_importance_ ? Encoding::kQ5_1 : mix_.usual;
  }

  const Mix& mix_;
  bool is_tied_;
  bool has_importance_;
  int64_t layers_;
  int64_t running_layers_;
  int64_t experts_;
  int64_t sharing_;  // Query heads for each head of keys, in the first layer.
  int64_t value_count_ = 0;
  std::map<Role, int64_t> seen_;
};

}  // namespace

const Mix& find_mix(std::string_view name) {
  const Mix* mix = std::ranges::find(kMixes, tokenizers::to_lower_case(name), &Mix::name);
  if (mix != std::end(kMixes)) return *mix;
  std::string names;
  for (const Mix& known : kMixes) names.append(names.empty() ? "" : ", ").append(known.name);
  fail(Fault::kUnsupported, "a language model cannot be quantised to \"{}\"; the types are {}", name, names);
}

std::map<std::string, TensorType> choose_types(const Mix& mix, const models::CheckpointIndex& index,
                                               bool has_importance) {
  std::vector<std::string> names;
  for (const auto& entry : index.tensors) names.push_back(entry.first);
  std::ranges::stable_sort(names, {}, layer_of);
  MixRules rules(mix, index, has_importance);
  std::map<std::string, TensorType> types;
  for (const std::string& name : names) types[name] = rules.next(name, index.tensors.at(name));
  return types;
}

}  // namespace doppio::quantize
