"""Tiny random models of each architecture, as transformers builds and saves them."""

import numpy as np
import tokenizers
import torch
import transformers

VOCABULARY = 300
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
WINDOW = {"sliding_window": 37}
MIXED = {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"], **WINDOW}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 20, **MIXED}
GRANITE = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.2,
    "logits_scaling": 2.0,
}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
SHARED_EXPERT = {"shared_expert_intermediate_size": 64, **EXPERTS}
GROUPED_EXPERTS = {
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 1.7,
}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 32,
    "linear_key_head_dim": 24,
    "linear_value_head_dim": 40,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
STREAMS = {
    **DELTA_NET,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "hc_count": 3,
    "hc_lowrank": 16,
    "indexer_n_heads": 16,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 24,
    "indexer_compress_ratio": 4,
}
NGRAMS = {"ngram_vocab_size_base": 50, "heads_per_ngram": 2, "split_ngram_parts": 4, "eos_token_id": 7}
SHORT_CONVOLUTIONS = {"layer_types": ["conv", "full_attention", "conv"]}
MAMBA = {
    "head_dim": 16,
    "ssm_state_size": 24,
    "mamba_num_heads": 8,
    "mamba_head_dim": 16,
    "n_groups": 2,
    "chunk_size": 16,
}
LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 24,
    "kv_lora_rank": 32,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 24,
    "v_head_dim": 16,
    "first_k_dense_replace": 1,
    **GROUPED_EXPERTS,
}
GEMMA4 = {
    "head_dim": 16,
    "global_head_dim": 32,
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "vocab_size_per_layer_input": VOCABULARY,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 5.0,
    **WINDOW,
}


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5000.0, **settings}}


def long_rope(original):
    factors = {"short_factor": np.linspace(1, 2, 6).tolist(), "long_factor": np.linspace(1, 9, 6).tolist()}
    settings = {"original_max_position_embeddings": original}
    return rope("longrope", partial_rotary_factor=0.75, **factors, **settings) | settings


CASES = {
    "llama": ("llama", {"attention_bias": True}),
    "llama-mlp-bias": ("llama", {"mlp_bias": True}),
    "llama-tied": ("llama", {"tie_word_embeddings": True, "head_dim": 24}),
    "qwen3-deep": ("qwen3", {"head_dim": 64}),  # Deep enough for a GPU's tensor cores.
    "llama-linear": ("llama", rope("linear", factor=4.0)),
    "llama-3": (
        "llama",
        rope(
            "llama3",
            factor=8.0,
            low_freq_factor=1.0,
            high_freq_factor=4.0,
            original_max_position_embeddings=64,
        ),
    ),
    "llama-yarn": ("llama", rope("yarn", factor=4.0, original_max_position_embeddings=64)),
    "mistral": ("mistral", WINDOW),
    "qwen2": ("qwen2", {"use_sliding_window": True, **MIXED}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gemma2": ("gemma2", {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0, **GEMMA}),
    "gemma3": ("gemma3_text", GEMMA),
    "phi3": ("phi3", WINDOW),
    "phi3-short": ("phi3", long_rope(200)),
    "phi3-long": ("phi3", long_rope(64)),
    "gpt2": ("gpt2", {}),
    "bitnet": ("bitnet", {}),
    "granite": ("granite", {"attention_bias": True, **GRANITE}),
    "smollm3": ("smollm3", {"num_hidden_layers": 4}),
    "smollm3-listed": ("smollm3", {"no_rope_layers": [0, 1, 0], "use_sliding_window": True, **WINDOW}),
    "olmo2": ("olmo2", {}),
    "olmo3": ("olmo3", MIXED),
    "olmo3-yarn": (
        "olmo3",
        {
            "rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64},
            **MIXED,
        },
    ),
    "ministral3": (
        "ministral3",
        {"head_dim": 32}
        | rope(
            "yarn",
            factor=8.0,
            original_max_position_embeddings=32,
            mscale=1.0,
            mscale_all_dim=1.0,
            llama_4_scaling_beta=0.3,
        ),
    ),
    "glm4": ("glm4", {"head_dim": 32}),
    "mixtral": ("mixtral", {"num_local_experts": 4}),
    "granitemoe": ("granitemoe", {"num_local_experts": 6, "tie_word_embeddings": True, **GRANITE}),
    "qwen3-moe": ("qwen3_moe", {"head_dim": 32, "norm_topk_prob": True, **EXPERTS}),
    "qwen3-moe-sparse": ("qwen3_moe", {"mlp_only_layers": [1], **EXPERTS}),
    "glm4-moe": (
        "glm4_moe",
        {"head_dim": 32, "use_qk_norm": True, "attention_bias": True, **GROUPED_EXPERTS},
    ),
    "glm4-moe-unnormalized": (
        "glm4_moe",
        {"norm_topk_prob": False, "n_shared_experts": 2, **GROUPED_EXPERTS},
    ),
    "gemma4": ("gemma4_text", GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}),
    "gemma4-shared": (
        "gemma4_text",
        GEMMA4 | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "hidden_size_per_layer_input": 8},
    ),
    "gemma4-moe": (
        "gemma4_text",
        GEMMA4
        | {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 32},
    ),
    "gemma4-unified": ("gemma4_unified_text", GEMMA4),
    "gpt-oss": ("gpt_oss", {"head_dim": 16, "num_local_experts": 6, "num_experts_per_tok": 2, **WINDOW}),
    "gpt-oss-limited": (
        "gpt_oss",
        {
            "head_dim": 64,
            "num_local_experts": 4,
            "swiglu_limit": 0.8,
            "swiglu_alpha": 1.2,
            "attention_bias": False,
        }
        | MIXED
        | rope("yarn", factor=4.0, original_max_position_embeddings=64, beta_fast=8.0, beta_slow=2.0),
    ),
    "deepseek": (
        "deepseek_v3",
        LATENT
        | rope("yarn", factor=4.0, original_max_position_embeddings=64, mscale=0.7, mscale_all_dim=0.7),
    ),
    "deepseek-direct": (
        "deepseek_v3",
        LATENT
        | {"q_lora_rank": None, "rope_interleave": False, "attention_bias": True}
        | rope("yarn", factor=4.0, original_max_position_embeddings=64, mscale=1.0, mscale_all_dim=0.5),
    ),
    "glm4-flash": ("glm4_moe_lite", LATENT),
    "muse-glimmer": (
        "muse_glimmer",
        {"head_dim": 16, "num_hidden_layers": 4, "qk_scale_factor": 1.5, **WINDOW},
    ),
    "qwen3.5": ("qwen3_5_text", DELTA_NET),
    "qwen3.5-deep": (
        "qwen3_5_text",
        DELTA_NET | {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_conv_kernel_dim": 2},
    ),
    "qwen3.5-moe": ("qwen3_5_moe_text", DELTA_NET | SHARED_EXPERT),
    "qwen3-next": ("qwen3_next", DELTA_NET | SHARED_EXPERT),
    "flash-next": (
        "qwen4_exp_text",
        STREAMS | SHARED_EXPERT | NGRAMS | {"ple_layer_ids": [1], "output_gate_type": "sigmoid"},
    ),
    "flash-next-twice": (
        "qwen4_exp_text",
        STREAMS
        | SHARED_EXPERT
        | NGRAMS
        | {
            "ple_layer_ids": [1, 3],
            "ngram_size": 2,
            "indexer_compress_ratio": 3,
            "head_dim": 64,
            "indexer_head_dim": 64,
        },
    ),
    "qwen4": ("qwen4_text", STREAMS | {"indexer_compress_ratio": 1}),
    "lfm2": ("lfm2", {"block_multiple_of": 32, **SHORT_CONVOLUTIONS}),
    "lfm2-bias": ("lfm2", {"conv_bias": True, "block_auto_adjust_ff_dim": False, **SHORT_CONVOLUTIONS}),
    "lfm2-moe": ("lfm2_moe", {"num_dense_layers": 1, **SHORT_CONVOLUTIONS, **EXPERTS}),
    "nemotron-h": ("nemotron_h", {"hybrid_override_pattern": "M-*M", **MAMBA}),
    "nemotron-h-moe": (
        "nemotron_h",
        {"hybrid_override_pattern": "ME*E", "moe_shared_expert_intermediate_size": 64}
        | MAMBA
        | GROUPED_EXPERTS,
    ),
    "nemotron-h-latent": (
        "nemotron_h",
        {"hybrid_override_pattern": "*ME", "moe_shared_expert_intermediate_size": 64, "moe_latent_size": 32}
        | MAMBA
        | GROUPED_EXPERTS,
    ),
}


def write_byte_tokenizer(folder):
    """A token for each byte."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))


def build(model_type, settings):
    kind = transformers.AutoModelForCausalLM
    if model_type == "muse_glimmer":  # It has no class for text alone.
        kind = transformers.AutoModelForImageTextToText
        vision = {
            "num_hidden_layers": 1,
            "hidden_size": 16,
            "num_attention_heads": 2,
            "intermediate_size": 16,
        }
        settings = {
            "text_config": settings,
            "vision_config": vision,
            "out_hidden_size": 64,
            "projector_hidden_size": 8,
        }
    config = transformers.AutoConfig.for_model(model_type, **settings)
    return kind.from_config(config, attn_implementation="eager").eval()


def write_model(case, folder, **changes):
    """Its norms and biases are random too, and its weights large enough for attention to be sharp."""
    model_type, settings = CASES[case]
    sizes = dict(SIZES)
    if model_type == "gpt2":
        del sizes["num_key_value_heads"], sizes["intermediate_size"]
    torch.manual_seed(0)
    model = build(model_type, sizes | settings | changes)
    with torch.no_grad():
        for weight in model.parameters():
            weight += torch.randn_like(weight) * (
                0.3 if weight.dim() == 1 else 1.2 / model.config.get_text_config().hidden_size ** 0.5
            )
        for name, weight in model.named_parameters():
            if model_type.startswith("gemma4") and "q_norm" in name:  # Nothing else scales its scores.
                weight *= len(weight) ** -0.5
        for name, bias in model.named_buffers():
            if name.endswith(("expert_bias", "correction_bias", "layer_scalar")):
                bias += torch.randn_like(bias) * 0.1
    model.save_pretrained(folder)
    write_byte_tokenizer(folder)
    return model


def logits_of(model, tokens):
    with torch.no_grad():
        return model(torch.tensor(np.array([tokens]))).logits[0].float().numpy()
