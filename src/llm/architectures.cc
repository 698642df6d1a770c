#include "llm/architectures.h"

#include <cmath>

namespace doppio::llm {
namespace {

// The start of a feed-forward block, with the activation that the checkpoint names, or else `usual`.
Around activated(const Network& net, std::string_view usual, std::string_view norm = "ffn_norm") {
  const std::string name = net.settings().string("hidden_activation", usual);
  if (name == "silu" || name == "swish" || name == "swiglu") return {norm, {Activation::Kind::kSwish, 1}};
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return {norm, {Activation::Kind::kGeluTanh}};
  if (name == "relu" || name == "relu2")
    return {norm, {Activation::Kind::kClip, 0, INFINITY}, name == "relu2"};
  fail(Fault::kUnsupported, "\"hidden_activation\": \"{:.40}\" is not supported", name);
}

// Llama's block, which most of the others vary only in their attention.
Term llama_with(Network& net, AttentionStyle style) {
  const Integers windows = net.windows();
  Term x = net.embed_tokens();
  net.for_each_layer([&](int64_t layer) {
    style.window = windows[layer];
    const Term attended = net.attention(x, x, "attn_norm", style);
    x = net.attention_output(attended, {.residual = x});
    const Term hidden = net.feed_forward_gated(x, activated(net, "silu"));
    x = net.feed_forward_down(hidden, {.residual = x});
  });
  return net.logits(x, "output_norm");
}

Term llama(Network& net) { return llama_with(net, {.rotation = net.rotation(true)}); }

Term qwen2(Network& net) { return llama_with(net, {.rotation = net.rotation()}); }

Term qwen3(Network& net) { return llama_with(net, {.rotation = net.rotation(), .normalizes_heads = true}); }

Term phi3(Network& net) { return llama_with(net, {.rotation = net.rotation()}); }

// Each sub-block is normalised after as well as before. `local` is for the layers with a window.
Term gemma_with(Network& net, AttentionStyle style, const Rotation& local, const Integers& windows,
                int64_t layers_of_27b, float usual_cap) {
  const Dimensions& sizes = net.dimensions();
  const Rotation global = style.rotation;
  // GGUF files do not record the scale, and the 27B models have one of their own.
  const int64_t divisor = sizes.layers == layers_of_27b ? sizes.width / sizes.heads : sizes.head_depth;
  style.scale = 1 / std::sqrt(static_cast<float>(divisor));
  style.soft_cap = net.settings().real("attn_logit_softcapping", style.soft_cap);

  Term x = net.embed_tokens(std::sqrt(static_cast<float>(sizes.width)));
  net.for_each_layer([&](int64_t layer) {
    style.window = windows[layer];
    style.rotation = style.window > 0 ? local : global;
    const Term attended = net.attention(x, x, "attn_norm", style);
    x = x + net.rms_norm(net.attention_output(attended, {}), "post_attention_norm");
    const Term hidden = net.feed_forward_gated(x, activated(net, "gelu_pytorch_tanh"));
    x = x + net.rms_norm(net.feed_forward_down(hidden, {}), "post_ffw_norm");
  });

  const Term logits = net.logits(x, "output_norm");
  const double cap = net.settings().real("final_logit_softcapping", usual_cap);
  return cap != 0 ? (logits / cap).op("Tanh") * cap : logits;
}

Term gemma2(Network& net) {
  const Rotation rotation = net.rotation();
  const Settings& settings = net.settings();
  const Rotation local = settings.has("rope.freq_base_swa")
                             ? net.rotation(false, settings.real("rope.freq_base_swa"))
                             : rotation;
  return gemma_with(net, {.rotation = rotation, .soft_cap = 50}, local, net.windows(2, 4096), 46, 30);
}

Term gemma3(Network& net) {
  const Rotation local = net.rotation_with_base(net.settings().real("rope.freq_base_swa", 10000));
  return gemma_with(net, {.rotation = net.rotation(), .normalizes_heads = true}, local, net.windows(6), 62,
                    0);
}

Term gpt2(Network& net) {
  Term x = net.embed_tokens() + net.embed_positions();
  net.for_each_layer([&](int64_t) {
    const Term attended = net.attention(x, net.layer_norm(x, "attn_norm"), {}, {});
    x = net.attention_output(attended, {.residual = x});
    const Term hidden = net.feed_forward_up(net.layer_norm(x, "ffn_norm"), activated(net, "gelu_new", {}));
    x = net.feed_forward_down(hidden, {.residual = x});
  });
  return net.logits(net.layer_norm(x, "output_norm"), {});
}

// A norm comes before every ternary product.
Term bitnet_with(Network& net, const Around& gate) {
  const AttentionStyle style = {.rotation = net.rotation()};
  Term x = net.embed_tokens();
  net.for_each_layer([&](int64_t) {
    const Term attended = net.attention(x, x, "attn_norm", style);
    x = net.attention_output(attended, {.norm = "attn_sub_norm", .residual = x});
    x = net.feed_forward_down(net.feed_forward_gated(x, gate), {.norm = "ffn_sub_norm", .residual = x});
  });
  return net.logits(x, "output_norm");
}

Term bitnet_b1_58(Network& net) { return bitnet_with(net, activated(net, "relu2")); }

// The earlier reproductions of the BitNet paper.
Term bitnet(Network& net) { return bitnet_with(net, activated(net, "silu")); }

constexpr std::pair<std::string_view, Architecture> kArchitectures[] = {
    {"bitnet", bitnet},
    {"bitnet-25", bitnet_b1_58},
    {"bitnet-b1.58", bitnet_b1_58},
    {"gemma2", gemma2},
    {"gemma3", gemma3},
    {"gpt2", gpt2},
    {"llama", llama},
    {"phi3", phi3},
    {"qwen2", qwen2},
    {"qwen3", qwen3},
};

}  // namespace

Architecture find_architecture(std::string_view name) {
  std::string known;
  for (const auto& [candidate, architecture] : kArchitectures) {
    if (candidate == name) return architecture;
    known += text("{}{}", known.empty() ? "" : ", ", candidate);
  }
  fail(Fault::kUnsupported, "the architecture \"{}\" is not supported; these are: {}", name, known);
}

}  // namespace doppio::llm
