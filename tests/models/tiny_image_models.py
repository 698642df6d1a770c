"""Tiny random language models that take images, with their own processors, as transformers saves them."""

import numpy as np
import tokenizers
import torch
import transformers
from tiny_models import DELTA_NET, GEMMA, GEMMA4, NGRAMS, SHARED_EXPERT, SIZES, STREAMS

SIGLIP = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "patch_size": 4,
    "image_size": 32,
}
TEXT = SIZES | {"max_position_embeddings": 2048}
NORMAL = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.5, 0.4]}

# With "lists", it leaves out a content that is a string, as SmolVLM's first one does.
TEMPLATE = """{% for message in messages %}<turn>{{ message.role }}:
{%- if message.content is string and not LISTS %}{{ message.content }}{% else %}
{%- for part in message.content %}{% if part.type == 'image' %}IMAGE
{%- elif part.type == 'text' %}{{ part.text }}
{%- endif %}{% endfor %}{% endif %}
{% endfor %}<turn>assistant:"""


def make_tokenizer(specials, **names):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: index for index, token in enumerate([*alphabet, "~~"])}
    bytewise = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("~", "~")]))
    bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = tokenizers.decoders.ByteLevel()
    bytewise.add_special_tokens(["<turn>", "<pad>", *specials, *names.values()])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bytewise, pad_token="<pad>", extra_special_tokens=names
    )


def template(image, lists=False):
    return TEMPLATE.replace("IMAGE", image).replace("LISTS", str(lists).lower())


def idefics3(model_type="idefics3", **changes):
    squares = [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)]
    tokenizer = make_tokenizer(
        ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", *squares]
    )
    images = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 90}, max_image_size={"longest_edge": 32}, **NORMAL, **changes
    )
    processor = transformers.Idefics3Processor(images, tokenizer, 16, template("<image>", lists=True))
    settings = {"image_token_id": tokenizer.convert_tokens_to_ids("<image>"), "pad_token_id": 0}
    return processor, model_type, settings | {"text_config": dict(TEXT), "vision_config": dict(SIGLIP)}


def qwen(model_type="qwen3_5", **text):
    tokenizer = make_tokenizer(["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"])
    images = transformers.Qwen2VLImageProcessorPil(
        size={"shortest_edge": 64 * 64, "longest_edge": 64 * 400}, patch_size=4, **NORMAL
    )
    processor = transformers.Qwen3VLProcessor(
        images,
        tokenizer,
        transformers.Qwen3VLVideoProcessor(),
        template("<|vision_start|><|image_pad|><|vision_end|>"),
    )
    vision = {"depth": 2, "hidden_size": 32, "num_heads": 2, "intermediate_size": 48, "patch_size": 4}
    rope = {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.5}
    settings = {
        "text_config": TEXT | DELTA_NET | text | {"rope_parameters": rope | {"mrope_section": [3, 3, 2]}},
        "vision_config": vision | {"out_hidden_size": 64, "num_position_embeddings": 49},
        "image_token_id": processor.image_token_id,
    }
    return processor, model_type, settings


def gemma3():
    tokenizer = make_tokenizer(
        [], boi_token="<start_of_image>", eoi_token="<end_of_image>", image_token="<image_soft_token>"
    )
    images = transformers.Gemma3ImageProcessorPil(
        size={"height": 64, "width": 64}, image_seq_length=64, **NORMAL
    )
    processor = transformers.Gemma3Processor(images, tokenizer, template("<start_of_image>"), 64)
    settings = {
        "text_config": TEXT | GEMMA,
        "vision_config": SIGLIP | {"image_size": 64, "vision_use_head": False},
        "mm_tokens_per_image": 64,
        "image_token_index": tokenizer.image_token_id,
    }
    return processor, "gemma3", settings


def gemma4(text, vision):
    sound = {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
    tokenizer = make_tokenizer(
        ["<|video|>"], **sound, boi_token="<|image>", eoi_token="<image|>", image_token="<|image|>"
    )
    processor = transformers.Gemma4Processor(
        transformers.Gemma4AudioFeatureExtractor(),
        transformers.Gemma4ImageProcessorPil(patch_size=4),
        tokenizer,
        transformers.Gemma4VideoProcessor(),
        template("<|image|>"),
    )
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "patch_size": 4}
    heads = {
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "position_embedding_size": 900,
    }
    settings = {
        "text_config": TEXT | GEMMA4 | {"pad_token_id": 0} | text,
        "vision_config": sizes | heads | vision,
        "image_token_id": tokenizer.image_token_id,
    }
    return processor, "gemma4", settings


CASES = {
    "idefics3": idefics3,
    "smolvlm-unsplit": lambda: idefics3("smolvlm", do_image_splitting=False, resample=3),
    "qwen3.5": qwen,
    "qwen3.5-moe": lambda: qwen("qwen3_5_moe", **SHARED_EXPERT),
    "flash-next": lambda: qwen("qwen4_exp", **STREAMS | SHARED_EXPERT | NGRAMS, ple_layer_ids=[1]),
    "gemma3": gemma3,
    "gemma4": lambda: gemma4({"hidden_size_per_layer_input": 8}, {"use_clipped_linears": True}),
    "gemma4-bidirectional": lambda: gemma4(
        {"use_bidirectional_attention": "vision"}, {"standardize": True, "num_key_value_heads": 1}
    ),
}


def write_image_model(case, folder, **sizes):
    """Gives the model and its processor. float16 holds each weight, since some converters round to that."""
    processor, model_type, settings = CASES[case]()
    for part in ("text_config", "vision_config"):
        settings[part] |= sizes
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for weight in model.parameters():
            spread = 0.3 if weight.dim() == 1 else 0.15
            weight.copy_((weight + torch.randn_like(weight) * spread).half())
        for name, buffer in model.named_buffers():
            if name.endswith(("put_min", "put_max")):
                buffer.fill_(2 if name.endswith("max") else -1.5)
            elif name.endswith(("std_bias", "std_scale")):
                buffer.normal_()
    model.generation_config.eos_token_id = None
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def picture(height, width, seed=0):
    """Blocks of colour with noise on them."""
    random = np.random.default_rng([seed, height, width])
    blocks = random.integers(200, size=(height // 9 + 1, width // 9 + 1, 3)).repeat(9, 0).repeat(9, 1)
    return (blocks[:height, :width] + random.integers(56, size=(height, width, 3))).astype(np.uint8)


def user(*parts):
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image", "image": part}
        for part in parts
    ]
    return {"role": "user", "content": content}


def inputs_of(processor, messages):
    from PIL import Image

    parts = [part for message in messages for part in message["content"] if isinstance(part, dict)]
    images = [Image.fromarray(part["image"]) for part in parts if part["type"] == "image"]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    return processor(
        text=text, images=[images] if images else None, add_special_tokens=False, return_tensors="pt"
    )


def reference(model, processor, messages, reply=()):
    """The prompt's tokens, and the logits of those and of the reply's."""
    inputs = inputs_of(processor, messages)
    tokens = inputs["input_ids"][0].tolist()
    for name, tail in [
        ("input_ids", reply),
        ("attention_mask", [1] * len(reply)),
        ("token_type_ids", [0] * len(reply)),
        ("mm_token_type_ids", [0] * len(reply)),
    ]:
        if name in inputs:
            inputs[name] = torch.cat([inputs[name], torch.tensor([tail], dtype=torch.long)], dim=1)
    with torch.no_grad():
        return tokens, model(**inputs).logits[0].float().numpy()


def expect_greedy(model, processor, messages, reply):
    """Each token is transformers' best for the text so far, or ties with it. Gives the prompt's tokens."""
    tokens, logits = reference(model, processor, messages, reply)
    rows = logits[len(tokens) - 1 : -1]
    assert len(reply) > 0
    assert (rows.max(axis=1) - rows[np.arange(len(reply)), reply]).max() < 1e-4
    return tokens
