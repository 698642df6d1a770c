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
}


def write_byte_tokenizer(folder):
    """A token for each byte."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))


def write_model(case, folder, **changes):
    """Its norms and biases are random too, and its weights large enough for attention to be sharp."""
    model_type, settings = CASES[case]
    sizes = dict(SIZES)
    if model_type == "gpt2":
        del sizes["num_key_value_heads"], sizes["intermediate_size"]
    config = transformers.AutoConfig.for_model(model_type, **(sizes | settings | changes))
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += torch.randn_like(weight) * (0.3 if weight.dim() == 1 else 1.2 / config.hidden_size**0.5)
    model.save_pretrained(folder)
    write_byte_tokenizer(folder)
    return model


def logits_of(model, tokens):
    with torch.no_grad():
        return model(torch.tensor(np.array([tokens]))).logits[0].numpy()
