"""/v1/rerank, /v1/classify and /v1/embeddings on hub folders, against their libraries' stored results."""

import json
import shutil

import numpy as np
import pytest
from expected_cases import best_of, expected

RANKER, (QUERY, *DOCUMENTS), RANKED = expected("bert-encoder", "rerank")
CLASSIFIER, TEXTS, CLASSIFIED = expected("text-classifier", "classify")
MODULES, SENTENCES, EMBEDDED = expected("sentence-modules", "embed", 1)


@pytest.fixture(scope="module")
def server(start):
    with start(
        f"ranker={RANKER}", f"classes={CLASSIFIER}", f"modules={MODULES}", "--precision=fp32"
    ) as running:
        yield running


def post(server, path, body, status=200):
    found, answer = server.request(path, body)
    assert found == status, answer
    return answer


def test_documents_come_best_first(server):
    order = np.argsort(RANKED["scores"])[::-1]
    body = {"model": "ranker", "query": QUERY, "documents": DOCUMENTS}
    results = post(server, "/v1/rerank", body)["results"]
    assert [entry["index"] for entry in results] == order.tolist()
    np.testing.assert_allclose(
        [entry["relevance_score"] for entry in results], np.array(RANKED["scores"])[order], atol=1e-5
    )
    assert [entry["index"] for entry in results if entry.get("truncated")] == [4]

    body |= {"documents": [{"text": text} for text in DOCUMENTS], "top_n": 2, "return_documents": True}
    results = post(server, "/v1/rerank", body)["results"]
    assert [entry["document"]["text"] for entry in results] == [DOCUMENTS[index] for index in order[:2]]


@pytest.mark.parametrize("path", ["/rerank", "/v2/rerank"])
def test_reranking_has_the_other_servers_paths(server, path):
    body = {"model": "ranker", "query": QUERY, "documents": DOCUMENTS}
    assert post(server, path, body) == post(server, "/v1/rerank", body)
    assert post(server, path, body | {"top_n": 0}, 400)["error"]["param"] == "top_n"


def test_each_text_gets_its_label_and_every_probability(server):
    data = post(server, "/v1/classify", {"model": "classes", "input": TEXTS, "truncate": True})["data"]
    best = best_of(CLASSIFIED)
    assert [entry["label"] for entry in data] == [["no", "maybe", "yes"][index] for index, _ in best]
    np.testing.assert_allclose(
        [[np.argmax(entry["probs"]), max(entry["probs"])] for entry in data], best, atol=1e-5
    )


def test_a_folders_modules_and_prompts_are_followed(server):
    body = {"model": "modules", "input": SENTENCES, "truncate": True, "prompt_name": "query"}
    data = post(server, "/v1/embeddings", body)["data"]
    np.testing.assert_allclose([entry["embedding"] for entry in data], EMBEDDED["embeddings"], atol=1e-5)


def test_a_language_model_whose_folder_pools_is_served_for_embedding(start, tmp_path):
    folder, texts, result = expected("qwen3-encoder", "embed")
    shutil.copytree(folder, tmp_path / "qwen")
    (tmp_path / "qwen/1_Pooling").mkdir()
    (tmp_path / "qwen/1_Pooling/config.json").write_text('{"pooling_mode": "mean"}')
    modules = [
        {"type": f"sentence_transformers.models.{kind}", "path": path}
        for kind, path in {"Transformer": "", "Pooling": "1_Pooling"}.items()
    ]
    (tmp_path / "qwen/modules.json").write_text(json.dumps(modules))
    with start(tmp_path / "qwen", "--precision=fp32") as server:
        data = post(server, "/v1/embeddings", {"input": texts, "truncate": True})["data"]
    wanted = result["embeddings"] / np.linalg.norm(result["embeddings"], axis=1, keepdims=True)
    np.testing.assert_allclose([entry["embedding"] for entry in data], wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("classify", {"model": "classes", "input": TEXTS}, "input[5] is too long"),
        ("classify", {"model": "modules", "input": "a"}, "not a model that scores text"),
        ("rerank", {"model": "classes", "query": "a", "documents": ["b"]}, "it has 3 classes"),
        (
            "rerank",
            {"model": "ranker", "query": "a", "documents": DOCUMENTS, "truncate": False},
            "documents[4] is too long",
        ),
        ("rerank", {"model": "ranker", "documents": ["b"]}, "query"),
        ("rerank", {"model": "ranker", "query": "a", "documents": [1]}, "documents[0]"),
        ("embeddings", {"model": "modules", "input": "a", "prompt_name": "other"}, '"other"'),
    ],
)
def test_bad_input_is_refused(server, route, body, words):
    assert words in post(server, f"/v1/{route}", body, status=400)["error"]["message"]
