"""Asks grammar_probe about grammars, with a vocabulary whose tokens cross quotes and split characters."""

import json
import subprocess

import pytest
from model_files import write_gguf
from test_tokenizer import BYTES, SPECIAL, byte_level_keys
from text_samples import mixtures
from tokenizers import Tokenizer, models, trainers

JSON, SCHEMA, GBNF, REGEX, CHOICES = range(1, 6)
STRUCTURES = ['{"a": ["b", "c"], "name":"é", "n": [1,2,10.5,-3e7], "x": {"y": null}}', "<p=a></p><|q|>,"]


class Grammars:
    def __init__(self, process):
        self.process = process

    def ask(self, source, syntax=SCHEMA, **request):
        source = source if isinstance(source, str) else json.dumps(source)
        print(
            json.dumps({"syntax": syntax, "source": source, **request}), file=self.process.stdin, flush=True
        )
        return json.loads(self.process.stdout.readline())

    def answer(self, source, syntax=SCHEMA, **request):
        answer = self.ask(source, syntax, **request)
        assert "error" not in answer, (answer["error"], source)
        return answer

    def error(self, source, syntax=SCHEMA):
        return self.ask(source, syntax).get("error", "")

    def accepted(self, source, texts, syntax=SCHEMA, **request):
        """Those of `texts` that it accepts."""
        flags = self.answer(source, syntax, texts=texts, **request)["accepted"]
        return [text for text, flag in zip(texts, flags, strict=True) if flag]

    def samples(self, source, syntax=SCHEMA, count=30, **request):
        """Random texts that ended."""
        texts = self.answer(source, syntax, samples=count, **request)["samples"]
        ended = [text for text in texts if text is not None]
        assert ended, source
        return ended


@pytest.fixture(scope="module")
def grammars(build_dir, tmp_path_factory):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = BYTES
    trainer = trainers.BpeTrainer(
        vocab_size=700, special_tokens=SPECIAL, initial_alphabet=BYTES.alphabet(), max_token_length=5
    )
    tokenizer.train_from_iterator([*mixtures(200), *STRUCTURES * 100], trainer)

    def fill(writer):
        byte_level_keys(tokenizer, "gpt-2")(writer)
        writer.add_eos_token_id(SPECIAL.index("</s>"))

    path = write_gguf(tmp_path_factory.mktemp("grammar") / "vocabulary.gguf", fill=fill)
    command = [build_dir / "bin/grammar_probe", path]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as process:
        yield Grammars(process)
