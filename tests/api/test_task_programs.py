"""Embedding and reranking from C and C++, against the stored results of sentence-transformers."""

import subprocess

import numpy as np
from expected_cases import expected


def test_c_reranks_and_embeds(compile_program):
    folder, (query, text, *_), ranked = expected("bert-encoder", "rerank")
    printed = subprocess.check_output([compile_program("tests/api/tasks_host.c"), folder, query, text])
    wanted = [ranked["scores"][0], *expected("bert-encoder", "embed")[2]["embeddings"][0]]
    np.testing.assert_allclose(np.array(printed.split(), float), wanted, atol=1e-4)


def test_the_search_example_prints_cosines(compile_program):
    folder, texts, result = expected("bert-encoder", "embed")
    printed = subprocess.check_output([compile_program("examples/search.cc"), folder, *texts[:4]], text=True)
    vectors = result["embeddings"] / np.linalg.norm(result["embeddings"], axis=1, keepdims=True)
    cosines = [float(line.split("\t")[0]) for line in printed.splitlines()]
    np.testing.assert_allclose(cosines, vectors[1:4] @ vectors[0], atol=1e-4)
