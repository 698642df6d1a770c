"""Tiny models with the chat templates of the families that call tools."""

import json
import re

import numpy as np
import safetensors.numpy
import tokenizers
from model_files import download, llama_cpp

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
END = "</s>"

# The published templates of DeepSeek, and llama.cpp's of SmolLM3, do not list the tools.
LISTING = "{% if tools %}Tools: {{ tools | tojson }}\n{% endif %}"
COLLECTED = {
    "qwen2.5": "Qwen-Qwen2.5-7B-Instruct",
    "qwen3": "Qwen-Qwen3-0.6B",
    "qwen3.5": "Qwen3.5-4B",
    "qwen3-coder": "Qwen3-Coder",
    "nemotron3": "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
    "hermes": "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
    "granite3.3": "ibm-granite-granite-3.3-2B-Instruct",
    "granite4": "ibm-granite-granite-4.0",
    "gemma4": "google-gemma-4-31B-it",
    "harmony": "openai-gpt-oss-120b",
    "muse": "muse-glimmer",
    "glm4.6": "GLM-4.6",
    "glm4.7": "GLM-4.7-Flash",
    "deepseek3": "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "deepseek3.1": "deepseek-ai-DeepSeek-V3.1",
    "lfm2": "LFM2-8B-A1B",
    "lfm2.5": "LFM2.5-VL",
    "mistral3": "mistralai-Ministral-3-14B-Reasoning-2512",
    "mistral3.2": "Mistral-Small-3.2-24B-Instruct-2506",
    "nemo": "mistralai-Mistral-Nemo-Instruct-2407",
    "llama3.1": "meta-llama-Llama-3.1-8B-Instruct",
    "llama3.2": "meta-llama-Llama-3.2-3B-Instruct",
    "smollm3": "HuggingFaceTB-SmolLM3-3B",
}


def turns(calls, start=""):
    """A template of the tests' own, which writes a message's calls with `calls`."""
    return (
        LISTING + "{% for m in messages %}<|im_start|>{{ m.role + '\\n' }}"
        "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
        "{% if m.tool_calls %}" + calls + "{% endif %}</s>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n" + start + "{% endif %}"
    )


JSON_CALLS = (
    "{% for call in m.tool_calls %}{{ '\\n' if not loop.first }}<tool_call>\n"
    "{{ call.function | tojson }}\n</tool_call>{% endfor %}"
)
OWN = {
    "plain": turns(JSON_CALLS),
    "olmo3": turns(
        "<function_calls>{% for call in m.tool_calls %}{{ '\\n' if not loop.first }}{{ call.function.name }}("
        "{% for k, v in call.function.arguments.items() %}{{ ', ' if not loop.first }}"
        "{{ k }}={{ v | tojson }}{% endfor %}){% endfor %}</function_calls>"
    ),
}
FAMILIES = [*COLLECTED, *OWN, "granite3.1"]


def collected(name):
    return (llama_cpp("LLAMA_CPP_SOURCE") / "models/templates" / f"{name}.jinja").read_text()


def template_of(family):
    if family in OWN:
        return OWN[family]
    if family == "granite3.1":
        return json.loads((download(GRANITE, False) / "tokenizer_config.json").read_text())["chat_template"]
    source = collected(COLLECTED[family])
    if family == "smollm3":
        return LISTING + "Call them in <tool_call></tool_call>.\n" + source
    return LISTING + source if family.startswith("deepseek") else source


def markers_of(template):
    """What the family's vocabulary has a token for."""
    pattern = r"<\|[\w\"]+\|?>|<\w+\|>|<\uff5c[^\uff5c]+\uff5c>|\[/?[A-Z_]{4,}\]"
    pattern += r"|</?(?:think|tool_call|tool_response|arg_key|arg_value|function_calls)>"
    unwritten = ["<|tool_call_start|>", "<|tool_call_end|>", "<|python_tag|>", "<|constrain|>"]
    return sorted({*re.findall(pattern, template), *unwritten})


# A byte-level vocabulary's character for each byte.
_UNPRINTABLE = [byte for byte in range(256) if not chr(byte).isprintable() or byte == ord(" ")]
_CHARACTERS = [chr(256 + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte) for byte in range(256)]


def write_tokenizer(folder, template, words=(), special=(), added=()):
    """It has a token for each byte, and one for each of `words` that only a model makes. Gives the ids."""
    pieces = dict.fromkeys([*(bytes([byte]) for byte in range(256)), *words])
    vocabulary = {"".join(_CHARACTERS[byte] for byte in piece): index for index, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", END, *special])
    tokenizer.add_tokens([tokenizers.AddedToken(marker, normalized=False) for marker in added])
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": END, "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    markers = {token.content: index for index, token in tokenizer.get_added_tokens_decoder().items()}
    return {piece: index for index, piece in enumerate(pieces)} | markers


def write_weights(folder, ids, embedding, head):
    """A Llama whose next token depends only on the last one."""
    width = embedding.shape[1]
    sizes = {
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    config = {"model_type": "llama", "max_position_embeddings": 16384, "eos_token_id": ids[END], **sizes}
    (folder / "config.json").write_text(json.dumps(config | {"bos_token_id": ids["<s>"]}))
    matrices = [f"self_attn.{name}" for name in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]
    tensors = {f"model.layers.0.{name}_proj": np.zeros((width, width)) for name in matrices}
    tensors |= {f"model.{name}": np.ones(width) for name in norms}
    tensors |= {"model.embed_tokens": embedding, "lm_head": head}
    tensors = {f"{name}.weight": value.astype(np.float32) for name, value in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")


def write_random_model(folder, template, words=(), special=None, added=()):
    special = markers_of(template) if special is None else special
    ids = write_tokenizer(folder, template, words, special, added)
    write_weights(folder, ids, *np.random.default_rng(1).standard_normal((2, len(ids), 32)) / 6)
    return ids


def write_scripted_model(folder, template, reply, then=END):
    """Its reply to any prompt is `reply`, and `then` one more token. Bytes are a token of text, and a string
    is a marker. No two may be the same."""
    words = [piece for piece in reply if isinstance(piece, bytes)]
    ids = write_tokenizer(folder, template, words, markers_of(template))
    embedding, head = np.zeros((2, len(ids), 32))
    embedding[:, 0] = 1
    for place, piece in enumerate(reply):
        embedding[ids[piece]] = np.eye(32)[place + 1]
    for place, piece in enumerate([*reply, then]):
        head[ids[piece], place] = 10
    write_weights(folder, ids, embedding, head)
    return ids


def tool(name, required=None, /, **properties):
    parameters = {"type": "object", "properties": properties, "additionalProperties": False}
    parameters["required"] = list(properties) if required is None else required
    return {
        "type": "function",
        "function": {"name": name, "description": f"Does {name}.", "parameters": parameters},
    }


def call(identifier, name, /, **arguments):
    return {"id": identifier, "type": "function", "function": {"name": name, "arguments": arguments}}
