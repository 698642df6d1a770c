"""ONNX files that others exported, as the hub serves them."""

import json
import shutil
from functools import partial
from pathlib import Path

import huggingface_hub
import numpy as np

from .recipe import Feeds, Job, Recipe
from .samples import noise
from .text import MINILM, sentence_batches

PIPER = "rhasspy/piper-voices"
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PHONEMES = "ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚ bɪfˌoːɹ dˈɔːn."  # noqa: RUF001 (IPA, not look-alikes)


def download(job: Job, repository: str, file: str) -> Path:
    if job.offline:
        raise RuntimeError(f"{repository}/{file} is a download, so --offline cannot make it")
    return Path(huggingface_hub.hf_hub_download(repository, file))


def minilm(file: str, job: Job) -> list[Feeds]:
    shutil.copyfile(download(job, "Xenova/all-MiniLM-L6-v2", file), job.model)
    return sentence_batches(job, MINILM)


def piper_feeds(settings: Path) -> Feeds:
    table = json.loads(settings.read_text())["phoneme_id_map"]
    ids = np.array([[table[symbol][0] for symbol in "_".join(f"^{PHONEMES}$")]], np.int64)
    # Both noise scales are 0, so that the model's random operators do not reach its output.
    scales = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([ids.size], np.int64), "scales": scales}


def kokoro_feeds(tokenizer: Path, phonemes: str) -> Feeds:
    table = json.loads(tokenizer.read_text())["model"]["vocab"]
    ids = np.array([[table[symbol] for symbol in f"${phonemes}$"]], np.int64)
    return {"input_ids": ids, "style": np.float32(0.1) * noise(1, 256), "speed": np.ones(1, np.float32)}


def piper(job: Job) -> list[Feeds]:
    shutil.copyfile(download(job, PIPER, PIPER_VOICE), job.model)
    return [piper_feeds(download(job, PIPER, f"{PIPER_VOICE}.json"))]


def kokoro(job: Job) -> list[Feeds]:
    shutil.copyfile(download(job, KOKORO, "onnx/model.onnx"), job.model)
    return [kokoro_feeds(download(job, KOKORO, "tokenizer.json"), PHONEMES)]


RECIPES = [
    Recipe("minilm-hub", "variants", "all-MiniLM-L6-v2, opset 11", partial(minilm, "onnx/model.onnx")),
    Recipe(
        "minilm-hub-int8",
        "quantized",
        "all-MiniLM-L6-v2, dynamically quantised",
        partial(minilm, "onnx/model_quantized.onnx"),
    ),
    Recipe("piper", "more", "The Piper voice en_US-ljspeech-medium", piper),
    Recipe("kokoro", "more", "Kokoro-82M, with a random style vector", kokoro),
]
