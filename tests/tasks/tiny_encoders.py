"""Tiny random encoders of text and images, with tokenisers and processors, as transformers saves them."""

import string

import numpy as np
import tokenizers
import torch
import transformers
from PIL import Image
from random_weights import randomize
from tokenizers import models, pre_tokenizers, processors

TEXTS = [
    "The cat sat on the mat.",
    "dog",
    "",
    " A Dog ran, and the cats ran on! ",
    "Thé cat\tand\nthe 猫 <pad> [SEP]",
    "the cat and the dog sat on a mat, " * 12,
]
WORDS = ["the", "cat", "dog", "sat", "on", "mat", "and", "ran"]
LETTERS = string.ascii_lowercase + ".,!"
POSITIONS = 48
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
PICTURE = {"image_size": 16, "patch_size": 4, **SIZES}


def numbered(tokens):
    return {token: index for index, token in enumerate(dict.fromkeys(tokens))}


def word_pieces(*special):
    return numbered([*special, *WORDS, *LETTERS, *(f"##{letter}" for letter in LETTERS)])


def byte_pairs(*special, last=(), suffix=""):
    letters = [*LETTERS, "A", "D", "T", "Ġ"]
    merges = [("t", "h"), ("th", f"e{suffix}"), ("a", f"t{suffix}"), ("Ġ", "c")]
    tokens = [*special, *letters, *(letter + suffix for letter in letters), *map("".join, merges), *last]
    return {"vocab": numbered(tokens), "merges": merges}


def plain_tokenizer(single, pair=None, **settings):
    """One with no class of its own."""
    vocabulary = byte_pairs("[CLS]", "[SEP]", "[PAD]")
    tokenizer = tokenizers.Tokenizer(models.BPE(**vocabulary))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.TemplateProcessing(single, pair, [("[CLS]", 0), ("[SEP]", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, cls_token="[CLS]", sep_token="[SEP]", pad_token="[PAD]", **settings
    )


def unigrams():
    pieces = [*(f"▁{word}" for word in WORDS), "▁", *LETTERS]
    special = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
    return [*special, *((piece, -2.0 - index / 7) for index, piece in enumerate(pieces)), ("<mask>", 0.0)]


BERT_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
ROBERTA_TOKENS = ("<s>", "<pad>", "</s>", "<unk>")
OFFSET = {"max_position_embeddings": POSITIONS + 2}
ENDS = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}

# By family: its tokeniser, and what its configuration has beside the usual sizes.
TEXT_FAMILIES = {
    "bert": (lambda: transformers.BertTokenizer(word_pieces(*BERT_TOKENS)), {}),
    "roberta": (
        lambda: transformers.RobertaTokenizer(**byte_pairs(*ROBERTA_TOKENS, last=["<mask>"])),
        {"type_vocab_size": 1, **OFFSET},
    ),
    "xlm-roberta": (lambda: transformers.XLMRobertaTokenizer(unigrams()), {"type_vocab_size": 1, **OFFSET}),
    "distilbert": (lambda: transformers.DistilBertTokenizer(word_pieces(*BERT_TOKENS)), {"hidden_dim": 24}),
    "mpnet": (
        lambda: transformers.MPNetTokenizer(word_pieces(*ROBERTA_TOKENS[:3], "[UNK]", "<mask>")),
        OFFSET,
    ),
    "modernbert": (
        lambda: plain_tokenizer("[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]"),
        {
            "num_hidden_layers": 3,
            "local_attention": 6,
            "global_attn_every_n_layers": 2,
            "cls_token_id": 0,
            "sep_token_id": 1,
            **ENDS,
        },
    ),
    "qwen3": (
        lambda: plain_tokenizer("$A [SEP]", "$A $B [SEP]"),
        {"num_key_value_heads": 1, "head_dim": 16, **ENDS},
    ),
}


def write_text_model(family, folder, head="AutoModel", tokenizer=None, **changes):
    make_tokenizer, settings = TEXT_FAMILIES[family]
    tokenizer = tokenizer or make_tokenizer()
    tokenizer.model_max_length = POSITIONS
    usual = SIZES | {"vocab_size": len(tokenizer), "max_position_embeddings": POSITIONS}
    config = transformers.AutoConfig.for_model(family, **usual | settings | changes)
    torch.manual_seed(0)
    model = randomize(getattr(transformers, head).from_config(config))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def square(processor):
    return lambda: processor(size={"height": 16, "width": 16})


def cropped(processor, side):
    return lambda: processor(size={"shortest_edge": side + 2}, crop_size={"height": side, "width": side})


CLIP_PIECES = byte_pairs(suffix="</w>", last=["<|startoftext|>", "<|endoftext|>"])
TOWER = {"max_position_embeddings": 32, "vocab_size": len(CLIP_PIECES["vocab"]), "bos_token_id": 0, **SIZES}

# By family: its processor, and its configuration.
IMAGE_FAMILIES = {
    "vit": (square(transformers.ViTImageProcessorPil), PICTURE),
    "dinov2": (cropped(transformers.BitImageProcessorPil, 12), {**PICTURE, "mlp_ratio": 2}),
    "resnet": (
        lambda: transformers.ConvNextImageProcessorPil(size={"shortest_edge": 40}),
        {"embedding_size": 4, "hidden_sizes": [8, 16], "depths": [1, 2]},
    ),
    "clip": (
        cropped(transformers.CLIPImageProcessorPil, 16),
        {
            "vision_config": PICTURE,
            "text_config": TOWER | {"eos_token_id": TOWER["vocab_size"] - 1},
            "projection_dim": 8,
        },
    ),
    "siglip": (
        square(transformers.SiglipImageProcessorPil),
        {"vision_config": PICTURE, "text_config": TOWER | {"max_position_embeddings": 64, "eos_token_id": 1}},
    ),
}


def write_image_model(family, folder, head="AutoModel", **changes):
    """Gives the model, its processor, and its tokeniser if it has one."""
    make_processor, settings = IMAGE_FAMILIES[family]
    torch.manual_seed(0)
    model = randomize(
        getattr(transformers, head).from_config(
            transformers.AutoConfig.for_model(family, **settings | changes)
        )
    )
    tokenizer = None
    if family == "clip":
        tokenizer = transformers.CLIPTokenizer(**CLIP_PIECES, model_max_length=32)
    if family == "siglip":
        tokenizer = plain_tokenizer("$A [SEP]", model_max_length=64, model_input_names=["input_ids"])
    processor = make_processor()
    for part in filter(None, (model, processor, tokenizer)):
        part.save_pretrained(folder)
    return model, processor, tokenizer


def write_images(folder):
    """Gives the files' names."""
    random = np.random.default_rng(0)
    for name, size in {"a.png": (21, 30), "b.png": (25, 18)}.items():
        Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8)).save(folder / name)
    return ["a.png", "b.png"]
