"""Writes the cases of the causal language models, from transformers."""

import numpy as np
import torch
import transformers
from case import Case
from random_weights import randomize
from tiny_models import CASES, SIZES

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
        settings["layer_types"] = settings["layer_types"][:2]
    if "head_dim" in settings:
        settings["head_dim"] = 8
    if model_type == "gpt2":
        del settings["num_key_value_heads"]
        settings |= {"n_inner": settings.pop("intermediate_size"), "max_position_embeddings": 80}
    config = transformers.AutoConfig.for_model(model_type, **settings)
    torch.manual_seed(0)
    model = randomize(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))

    case = Case(name)
    case.save_model(model)
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=70, dtype=np.int32)
    np.save(case.folder / "tokens.npy", tokens)
    with torch.no_grad():
        logits = model(torch.tensor(tokens[None])).logits[0]
    case.check(
        "run", "model", "tokens.npy", "--precision=fp32", "--output-dir", "$OUT", files={"logits.npy": logits}
    )
