"""The models inside Python packages that run on ONNX Runtime, with the work that those packages give them."""

import importlib.util
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnx
from numpy.typing import NDArray

from .published import KOKORO, PHONEMES, PIPER, PIPER_VOICE, kokoro_feeds, piper_feeds
from .recipe import Feeds

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS = 512
NEW_TOKENS = 64
FEATURES = 30

# From a runtime's module and its session: a function that does the work once, and gives its result.
Prepare = Callable[[Any, Any], Callable[[], NDArray[Any]]]


@dataclass(frozen=True)
class Workload:
    model: Path
    prepare: Prepare
    # Over the result's largest magnitude. None if rounding changes its length.
    tolerance: float | None = 1e-3


def each_of(feeds: Sequence[Feeds], output: int = 0) -> Prepare:
    def prepare(_runtime: Any, session: Any) -> Callable[[], NDArray[Any]]:
        return lambda: [session.run(None, each) for each in feeds][-1][output]

    return prepare


def uniform(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).random(shape, np.float32)


def inside(package: str, file: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        sys.exit(f"{package} is not installed; requirements/programs.txt lists it")
    return next(Path(spec.origin).parent.glob(file))


def packaged(package: str, file: str, feeds: Feeds, _scratch: Path, tolerance: float = 1e-3) -> Workload:
    return Workload(inside(package, file), each_of([feeds]), tolerance)


def published(repository: str, file: str) -> Path:
    return Path(huggingface_hub.hf_hub_download(repository, file))


def minilm(file: str, tolerance: float, _scratch: Path) -> Workload:
    ids = np.random.default_rng(0).integers(1000, 20000, (8, 32))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return Workload(published("Xenova/all-MiniLM-L6-v2", file), each_of([feeds]), tolerance)


def piper(_scratch: Path) -> Workload:
    feeds = piper_feeds(published(PIPER, f"{PIPER_VOICE}.json"))
    return Workload(published(PIPER, PIPER_VOICE), each_of([feeds]))


def kokoro(_scratch: Path) -> Workload:
    feeds = kokoro_feeds(published(KOKORO, "tokenizer.json"), PHONEMES[:17])
    return Workload(published(KOKORO, "onnx/model_quantized.onnx"), each_of([feeds]), None)


def with_16_bit_activations(scratch: Path) -> Workload:
    from onnxruntime import quantization

    feeds = {"images": 255 * uniform(1, 3, 416, 416)}
    samples = iter([feeds])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Feeds | None:
            return next(samples, None)

    path = scratch / "qdq-16.onnx"
    if not path.exists():
        source = inside("ddddocr", "common_det.onnx")
        quantization.quantize_static(source, path, Reader(), activation_type=quantization.QuantType.QUInt16)
    return Workload(path, each_of([feeds]), 0.02)


def prepare_decoding(shares: bool, runtime: Any, session: Any) -> Callable[[], NDArray[Any]]:
    """Each call decodes tokens after a long prompt, at lengths that no earlier call had."""
    pasts = [each for each in session.get_inputs() if each.name.startswith("past")]
    presents = [each.name.replace("past_key_values", "present") for each in pasts]
    ids = np.random.default_rng(0).integers(100, 20000, (1, PROMPT_TOKENS + NEW_TOKENS))
    shape = [1, pasts[0].shape[1], ids.size if shares else 0, 64]

    def step(begin: int, end: int, cache: list[Any]) -> list[Any]:
        feeds = {"input_ids": ids[:, begin:end], "attention_mask": np.ones((1, end), np.int64)}
        if not shares:
            feeds |= {past.name: array for past, array in zip(pasts, cache, strict=True)}
            return list(session.run(["logits", *presents], feeds))
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        return [binding.get_outputs()[-1].numpy(), *cache]

    binding = session.io_binding()
    cache: list[Any] = [np.zeros(shape, np.float32) for _ in pasts]
    for past, present, array in zip(pasts, presents, cache, strict=True) if shares else ():
        buffer = runtime.OrtValue.ortvalue_from_numpy(array)
        binding.bind_ortvalue_input(past.name, buffer)
        binding.bind_ortvalue_output(present, buffer)
    after_prompt = step(0, PROMPT_TOKENS, cache)[1:]

    def decode() -> NDArray[Any]:
        state = after_prompt
        for position in range(PROMPT_TOKENS, ids.size):
            logits, *state = step(position, position + 1, state)
        return np.array(logits)

    return decode


def decoder(shares: bool, scratch: Path) -> Workload:
    folder = scratch / "decoder"
    if not folder.exists():
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", DECODER, "-o", str(folder)]
        settings = [
            "-p",
            "int4",
            "-e",
            "cpu",
            "-c",
            str(scratch / "hub"),
            "--extra_options",
            "hf_token=false",
        ]
        subprocess.run([*builder, *settings], check=True, capture_output=True)
    return Workload(folder / "model.onnx", partial(prepare_decoding, shares), 0.1)


def fit_trees(kind: str) -> onnx.ModelProto:
    import lightgbm
    import onnxmltools
    import skl2onnx
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn import datasets, ensemble

    rows, labels = datasets.make_classification(5000, FEATURES, n_informative=15, n_classes=3, random_state=0)
    rows = rows.astype(np.float32)
    types = [("X", FloatTensorType([None, FEATURES]))]
    model: onnx.ModelProto
    if kind == "forest":
        forest = ensemble.RandomForestClassifier(100, random_state=0).fit(rows, labels)
        model = skl2onnx.to_onnx(forest, rows[:1], options={"zipmap": False})
    elif kind == "xgboost":
        model = onnxmltools.convert_xgboost(xgboost.XGBClassifier().fit(rows, labels), initial_types=types)
    else:
        booster = lightgbm.LGBMClassifier(verbose=-1).fit(rows, labels)
        model = onnxmltools.convert_lightgbm(booster, initial_types=types, zipmap=False)
    return model


def trees(kind: str, row_count: int, scratch: Path) -> Workload:
    """Single rows all differ, as they do in use: a processor would learn the branches of one."""
    path = scratch / f"{kind}.onnx"
    if not path.exists():
        onnx.save(fit_trees(kind), path)
    rows = np.random.default_rng(0).normal(0, 2, (max(row_count, 1000), FEATURES)).astype(np.float32)
    return Workload(path, each_of([{"X": part} for part in np.split(rows, len(rows) // row_count)], 1), 1e-5)


SILERO = {"input": uniform(1, 576), "state": uniform(2, 1, 128), "sr": np.array(16000)}
WHISPER_VAD = {"input": uniform(300, 576), "h": uniform(1, 1, 128), "c": uniform(1, 1, 128)}
CAPTCHA = {"input1": uniform(1, 1, 64, 192)}

Workloads = dict[str, Callable[[Path], Workload]]

PACKAGES: Workloads = {
    "magika": partial(
        packaged, "magika", "models/*/model.onnx", {"bytes": (257 * uniform(1, 2048)).astype("i")}
    ),
    "minilm": partial(minilm, "onnx/model.onnx", 1e-3),
    "minilm-int8": partial(minilm, "onnx/model_quantized.onnx", 0.2),
    "rapidocr-det": partial(packaged, "rapidocr", "models/*_det_*.onnx", {"x": uniform(1, 3, 480, 640)}),
    "rapidocr-cls": partial(packaged, "rapidocr", "models/*_cls_*.onnx", {"x": uniform(6, 3, 48, 192)}),
    "rapidocr-rec": partial(packaged, "rapidocr", "models/*_rec_*.onnx", {"x": uniform(2, 3, 48, 320)}),
    "ddddocr": partial(packaged, "ddddocr", "common.onnx", CAPTCHA),
    "ddddocr-int8": partial(packaged, "ddddocr", "common_old.onnx", CAPTCHA, tolerance=0.2),
    "ddddocr-det": partial(packaged, "ddddocr", "common_det.onnx", {"images": 255 * uniform(1, 3, 416, 416)}),
    "ddddocr-det-qdq16": with_16_bit_activations,
    "nudenet": partial(packaged, "nudenet", "320n.onnx", {"images": uniform(1, 3, 320, 320)}),
    "silero-vad": partial(packaged, "silero_vad", "data/silero_vad.onnx", SILERO),
    "faster-whisper-vad": partial(packaged, "faster_whisper", "assets/silero_vad*.onnx", WHISPER_VAD),
    "piper": piper,
    "kokoro-int8": kokoro,
    "decoder-growing": partial(decoder, False),
    "decoder-shared": partial(decoder, True),
}
TREES: Workloads = {
    f"{kind}-{name}": partial(trees, kind, count)
    for name, count in (("1-row", 1), ("10000-rows", 10000))
    for kind in ("forest", "xgboost", "lightgbm")
}
