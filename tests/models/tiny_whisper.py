"""Random Whisper models, sounds for them, and what transformers makes of a sound."""

import wave

import numpy as np
import torch
import transformers

LETTERS = [*"abcdefghijklmnopqrstuvwxyz<>&-{", "Ġ", "Ċ", "ě"]  # The last are a space, a line end and ESC.
CONTROLS = ["endoftext", "startoftranscript", "en", "fr", "de", "translate", "transcribe", "startofprev"]
ID = {name: len(LETTERS) + index for index, name in enumerate([*CONTROLS, "notimestamps"])}


def write(folder, seed=0, rate=16000, dtype=torch.float32, generation=None, **sizes):
    """Its window lasts one second."""
    ids = {"decoder_start_token_id": ID["startoftranscript"]}
    ids |= {f"{name}_token_id": ID["endoftext"] for name in ("bos", "eos", "pad")}
    usual = {"vocab_size": len(LETTERS) + len(ID) + 51, "d_model": 32, "num_mel_bins": 20}
    for side in "encoder", "decoder":
        usual |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 32}
    usual |= {"max_source_positions": 50, "max_target_positions": 40, "begin_suppress_tokens": None}
    config = transformers.WhisperConfig(**usual | ids | sizes)
    torch.manual_seed(seed)
    model = transformers.WhisperForConditionalGeneration(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight += torch.randn_like(weight) * (0.2 if weight.dim() < 2 else 1.5 / weight[0].numel() ** 0.5)
            # The choices must be sharp, or the many timestamps would always win together.
            weight *= 3 if name == "model.decoder.layer_norm.weight" else 1
    settings = {
        "lang_to_id": {f"<|{code}|>": ID[code] for code in ("en", "fr", "de")},
        "task_to_id": {task: ID[task] for task in ("translate", "transcribe")},
        "forced_decoder_ids": [[1, None], [2, ID["transcribe"]]],
        "no_timestamps_token_id": ID["notimestamps"],
        "suppress_tokens": [2, *(ID[name] for name in CONTROLS[1:])],
        "begin_suppress_tokens": [LETTERS.index("Ġ"), ID["endoftext"]],
        "max_initial_timestamp_index": 10,
        "max_length": config.max_target_positions,
    }
    given = {key: value for key, value in (settings | (generation or {})).items() if value is not None}
    model.generation_config = transformers.GenerationConfig(**ids, **given)
    model.to(dtype).save_pretrained(folder)

    tokenizer = transformers.WhisperTokenizer({letter: index for index, letter in enumerate(LETTERS)}, [])
    tokenizer.add_tokens([f"<|{name}|>" for name in ID], special_tokens=True)
    framing = {"sampling_rate": rate, "hop_length": rate // 100, "n_fft": rate // 40, "chunk_length": 1}
    extractor = transformers.WhisperFeatureExtractor(config.num_mel_bins, **framing)
    transformers.WhisperProcessor(extractor, tokenizer).save_pretrained(folder)
    return folder


def write_wav(path, samples, rate=16000):
    """Returns the samples as the file has them."""
    numbers = np.round(samples * 32767).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(numbers.tobytes())
    return np.float32(numbers) / 32768


def warble(seconds, rate=16000):
    """It grows louder, so that its start is under the floor that its end sets."""
    time = np.arange(round(seconds * rate)) / rate
    pitch = np.cumsum(900 + 700 * np.sin(9 * time) * np.cos(2 * time)) / rate
    return 0.9 * np.sin(2 * np.pi * pitch) * 0.01 ** (1 - time / seconds)


class Reference:
    def __init__(self, folder, dtype=torch.float32):
        self.model = transformers.WhisperForConditionalGeneration.from_pretrained(folder, dtype=dtype)
        self.processor = transformers.WhisperProcessor.from_pretrained(folder)

    def features(self, samples):
        extractor = self.processor.feature_extractor
        whole = {"truncation": False, "padding": "longest"} if len(samples) > extractor.n_samples else {}
        made = extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="pt", **whole)
        return made.input_features.to(self.model.dtype)

    def segments(self, samples, prompt=None, **options):
        """Those that have text."""
        if prompt is not None:
            options["prompt_ids"] = torch.as_tensor(self.processor.get_prompt_ids(prompt))
        found = self.model.generate(self.features(samples), return_segments=True, **options)["segments"][0]
        end = self.model.generation_config.eos_token_id
        texts = [
            self.processor.decode([token for token in one["tokens"].tolist() if token < end]) for one in found
        ]
        return [
            {"start": round(float(one["start"]), 2), "end": round(float(one["end"]), 2), "text": text}
            for one, text in zip(found, texts, strict=True)
            if text
        ]
