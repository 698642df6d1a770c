"""Published models behind the server. A test skips unless its model has been downloaded."""

from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import pytest
import tokenizers
from test_embeddings import assert_vectors, embed


def downloaded(name, file):
    path = huggingface_hub.try_to_load_from_cache(name, file)
    if not isinstance(path, str):
        pytest.skip(f"{name} has not been downloaded")
    return Path(path)


def test_smollm_answers_a_question_and_stops(start):
    folder = downloaded("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors").parent
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    with start(f"smol={folder}", "--context=256") as server:
        client = server.openai()
        (choice,) = client.chat.completions.create(model="smol", messages=messages, temperature=0).choices
    assert "Paris" in choice.message.content
    assert choice.finish_reason == "stop"


def test_minilm_embeds_as_onnx_runtime_does(start):
    path = downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    tokenizer = tokenizers.Tokenizer.from_file(str(path.parent.parent / "tokenizer.json"))
    tokenizer.no_padding()
    session = onnxruntime.InferenceSession(path)
    texts = ["A man is eating food.", "Naïve café owners in 東京", "Why?", "The sky is blue. " * 20]

    def mean_of(text):
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return session.run(None, inputs)[0][0].mean(0)

    with start(path) as server:
        assert_vectors(embed(server, texts, "model"), list(map(mean_of, texts)))
        assert server.metric("doppio_runs_total") < len(texts)
