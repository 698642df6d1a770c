"""Writes the cases of the causal language models, from transformers."""

import numpy as np
import torch
from case import Case
from random_weights import randomize
from tiny_models import CASES, SIZES, build

VOCABULARY = 32
SMALL = {"vocab_size": VOCABULARY, "hidden_size": 32, "intermediate_size": 16, "num_attention_heads": 2}
RECURRENT = {"linear_key_head_dim": 8, "linear_value_head_dim": 4}
# Further families, and what keeps them small.
VARIANTS = {
    "granitemoe": {},
    "smollm3": {"no_rope_layer_interval": 2},
    "olmo3-yarn": {},
    "ministral3": {},
    "glm4": {},
    "glm4-moe": {},
    "mixtral": {},
    "qwen3-moe": {},
    "qwen3.5-moe": RECURRENT,
    "qwen3-next": RECURRENT,
    "gemma4-shared": {
        "num_hidden_layers": 4,
        "global_head_dim": 16,
        "vocab_size_per_layer_input": VOCABULARY,
    },
    "gemma4-moe": {"global_head_dim": 16},
    "gpt-oss-limited": {},
    "deepseek": {"num_key_value_heads": 2, "kv_lora_rank": 16, "qk_nope_head_dim": 8, "v_head_dim": 8},
    "muse-glimmer": {},
    "flash-next": RECURRENT
    | {"indexer_head_dim": 8, "hc_count": 2, "hc_lowrank": 4, "ngram_vocab_size_base": 20},
    "lfm2-moe": {},
    "nemotron-h-latent": {"mamba_head_dim": 4, "ssm_state_size": 8},
}

for name in [
    "llama",
    "llama-3",
    "llama-yarn",
    "mistral",
    "qwen2",
    "qwen3",
    "gemma2",
    "gemma3",
    "phi3-long",
    "gpt2",
    "bitnet",
    *VARIANTS,
]:
    model_type, settings = CASES[name]
    settings = SIZES | settings | SMALL | {"num_key_value_heads": 1, "num_hidden_layers": 2}
    settings |= VARIANTS.get(name, {})
    settings |= {key: 8 for key in settings if key.endswith("_intermediate_size")}
    if "layer_types" in settings:
        settings["layer_types"] = settings["layer_types"][: settings["num_hidden_layers"]]
    if "head_dim" in settings:
        settings["head_dim"] = 8
    if model_type == "gpt2":
        del settings["num_key_value_heads"]
        settings |= {"n_inner": settings.pop("intermediate_size"), "max_position_embeddings": 80}
    torch.manual_seed(0)
    model = randomize(build(model_type, settings))

    case = Case(name)
    case.save_model(model)
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=70, dtype=np.int32)
    np.save(case.folder / "tokens.npy", tokens)
    with torch.no_grad():
        logits = model(torch.tensor(tokens[None])).logits[0]
    case.check(
        "run", "model", "tokens.npy", "--precision=fp32", "--output-dir", "$OUT", files={"logits.npy": logits}
    )
