"""Speech recognition."""

from typing import Any

import torch
import transformers

from . import samples
from .exporters import BATCH, Exporter, Network, load, recipe
from .recipe import Feeds, Job
from .text import cache_names, from_cache, to_cache

WHISPER = "openai/whisper-tiny"
TRANSCRIBE_ENGLISH = [50258, 50259, 50359, 50363, 440, 32967, 1411, 264]


def spectrograms(batch: int) -> torch.Tensor:
    clips = [samples.voice(4 + row) for row in range(batch)]
    extractor: Any = transformers.WhisperFeatureExtractor()
    return torch.as_tensor(extractor(clips, sampling_rate=16000, return_tensors="pt").input_features)


def whisper_encoder(job: Job) -> Network:
    module = load(job, "WhisperForConditionalGeneration", WHISPER, {}).model.encoder
    data_sets = [{"features": spectrograms(batch).numpy()} for batch in (1, 2)]
    return Network(module, lambda x: module(x).last_hidden_state, data_sets, ["encoded"], {"features": BATCH})


def whisper_decoder(job: Job) -> Network:
    module = load(job, "WhisperForConditionalGeneration", WHISPER, {})
    layers = module.config.decoder_layers
    past_names = cache_names("past.decoder", layers)
    cross_names = cache_names("past.encoder", layers)

    def forward(ids: torch.Tensor, *past: torch.Tensor) -> Any:
        own, cross = past[: len(past_names)], past[len(past_names) :]
        cache = transformers.EncoderDecoderCache(to_cache(own), to_cache(cross))
        # With the cross-attention cache filled, the encoder's output is never read.
        unread = torch.zeros(1, 1, module.config.d_model)
        result = module.model.decoder(ids, encoder_hidden_states=unread, past_key_values=cache)
        return module.proj_out(result.last_hidden_state), *from_cache(cache.self_attention_cache)

    def step(batch: int, seen: int) -> Feeds:
        ids = torch.tensor([TRANSCRIBE_ENGLISH] * batch)
        with torch.no_grad():
            cache = module(spectrograms(batch), decoder_input_ids=ids[:, :seen]).past_key_values
        past = from_cache(cache.self_attention_cache) + from_cache(cache.cross_attention_cache)
        feeds = {"input_ids": ids[:, seen : seen + 1]}
        feeds.update(zip(past_names + cross_names, past, strict=True))
        return {name: tensor.contiguous().numpy() for name, tensor in feeds.items()}

    axes = dict.fromkeys(["input_ids", *cross_names], BATCH)
    axes |= {name: {0: "batch", 2: "past"} for name in past_names}
    return Network(
        module, forward, [step(1, 7), step(2, 4)], ["logits", *cache_names("present", layers)], axes
    )


def wav2vec2(job: Job) -> Network:
    module = load(job, "Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h", {})
    clips = [samples.voice(seconds) for seconds in (3, 1.3)]
    data_sets = [{"samples": (clip / clip.std())[None]} for clip in clips]
    return Network(module, lambda x: module(x).logits, data_sets, ["logits"], {"samples": {1: "time"}})


RECIPES = [
    recipe("whisper_encoder", "more", "Whisper-tiny's encoder", whisper_encoder, Exporter()),
    recipe("whisper_decoder", "more", "Whisper-tiny's decoder with past", whisper_decoder, Exporter()),
    recipe("wav2vec2", "more", "wav2vec2-base", wav2vec2, Exporter(False, 17)),
]
