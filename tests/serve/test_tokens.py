"""llama-server's /tokenize and /detokenize, against the tokenizers package."""

import pytest
import tokenizers

TEXT = "é</s> a"


@pytest.fixture(scope="module")
def tokenizer(served):
    return tokenizers.Tokenizer.from_file(str(served["llama"] / "tokenizer.json"))


def test_a_text_becomes_tokens_and_comes_back(server, tokenizer):
    tokens = tokenizer.encode(TEXT).ids
    assert server.request("/tokenize", {"content": TEXT}) == (200, {"tokens": tokens})
    assert server.request("/detokenize", {"tokens": tokens}) == (200, {"content": TEXT})
    assert len(server.request("/tokenize", {"content": TEXT, "parse_special": False})[1]["tokens"]) == len(
        TEXT.encode()
    )
    assert (server.request("/tokenize", {})[1], server.request("/detokenize", {})[1]) == (
        {"tokens": []},
        {"content": ""},
    )


def test_a_piece_that_is_no_whole_character_is_a_list_of_bytes(server, tokenizer):
    entries = server.request("/tokenize", {"content": TEXT, "with_pieces": True})[1]["tokens"]
    assert [entry["id"] for entry in entries] == tokenizer.encode(TEXT).ids
    assert [entry["piece"] for entry in entries] == [[0xC3], [0xA9], "</s>", " ", "a"]


def test_an_error_has_its_status_as_its_code(server):
    error = server.request("/detokenize", {"tokens": [257]})[1]["error"]
    assert (error["code"], error["type"]) == (400, "invalid_request_error")
    assert "too long" in server.request("/tokenize", {"content": "a" * (5 << 20)})[1]["error"]["message"]
