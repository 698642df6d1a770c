"""Text encoders and language models."""

from functools import partial
from typing import Any

import torch
import transformers

from . import samples
from .exporters import BATCH_AND_SEQUENCE, Exporter, Network, benchmark_recipes, load, recipe
from .recipe import Feeds, Job

BERT = "google-bert/bert-base-uncased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_SHAPE = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}


def sentence_batches(job: Job, repository: str) -> list[Feeds]:
    return [samples.sentences(job, repository, *shape) for shape in ((1, 128), (1, 9), (3, 37))]


def encoder(repository: str, shape: dict[str, int], job: Job, attention: str = "sdpa") -> Network:
    module = load(job, "BertModel", repository, shape, attn_implementation=attention)
    data_sets = sentence_batches(job, repository)

    def forward(ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> Any:
        return module(input_ids=ids, attention_mask=mask, token_type_ids=types).to_tuple()

    axes = dict.fromkeys(data_sets[0], BATCH_AND_SEQUENCE)
    return Network(module, forward, data_sets, ["last_hidden_state", "pooler_output"], axes)


def cache_names(prefix: str, layers: int) -> list[str]:
    return [f"{prefix}.{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]


def to_cache(tensors: tuple[torch.Tensor, ...]) -> Any:
    cache = transformers.DynamicCache()
    for layer, (key, value) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        cache.update(key, value, layer)
    return cache


def from_cache(cache: Any) -> list[torch.Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def gpt2(job: Job) -> Network:
    repository = "openai-community/gpt2"
    module = load(job, "GPT2LMHeadModel", repository, {})
    past_names = cache_names("past", module.config.n_layer)

    def forward(ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> Any:
        result = module(input_ids=ids, attention_mask=mask, past_key_values=to_cache(past))
        return result.logits, *from_cache(result.past_key_values)

    def step(batch: int, seen: int, new: int) -> Feeds:
        ids = torch.from_numpy(samples.token_ids(job, repository, batch, seen + new))
        with torch.no_grad():
            past = from_cache(module(ids[:, :seen]).past_key_values)
        feeds = {"input_ids": ids[:, seen:], "attention_mask": torch.ones_like(ids)}
        feeds.update(zip(past_names, past, strict=True))
        return {name: tensor.contiguous().numpy() for name, tensor in feeds.items()}

    axes = {"input_ids": BATCH_AND_SEQUENCE, "attention_mask": {0: "batch", 1: "total"}}
    axes |= {name: {0: "batch", 2: "past"} for name in past_names}
    outputs = ["logits", *cache_names("present", module.config.n_layer)]
    return Network(module, forward, [step(1, 127, 1), step(2, 7, 5)], outputs, axes)


def t5(job: Job) -> Network:
    repository = "google-t5/t5-small"
    module = load(job, "T5ForConditionalGeneration", repository, {}, attn_implementation="eager")

    def forward(ids: torch.Tensor, mask: torch.Tensor, decoder_ids: torch.Tensor) -> Any:
        return module(ids, attention_mask=mask, decoder_input_ids=decoder_ids, use_cache=False).logits

    def feeds(batch: int, source: int, target: int) -> Feeds:
        encoded = samples.sentences(job, repository, batch, source)
        del encoded["token_type_ids"]
        return encoded | {"decoder_input_ids": samples.token_ids(job, repository, batch, target)}

    axes = dict.fromkeys(["input_ids", "attention_mask"], BATCH_AND_SEQUENCE)
    axes["decoder_input_ids"] = {0: "batch", 1: "target"}
    return Network(module, forward, [feeds(1, 128, 32), feeds(2, 21, 5)], ["logits"], axes)


bert_base = partial(encoder, BERT, {})
minilm = partial(encoder, MINILM, MINILM_SHAPE)

RECIPES = [
    *benchmark_recipes("bert_base", "BERT-base", bert_base, [Exporter(False, 14), Exporter(False, 17)]),
    *benchmark_recipes(
        "minilm",
        "all-MiniLM-L6-v2",
        minilm,
        [Exporter(False, 20), Exporter(True, 18, False), Exporter(True, 23), Exporter(True, 25)],
    ),
    recipe(
        "minilm-eager-script14",
        "variants",
        "all-MiniLM-L6-v2 with attention spelled out",
        partial(minilm, attention="eager"),
        Exporter(False, 14),
    ),
    recipe("gpt2", "more", "GPT-2 with past", gpt2, Exporter()),
    recipe("t5_small", "more", "T5-small, encoder and decoder", t5, Exporter()),
]
