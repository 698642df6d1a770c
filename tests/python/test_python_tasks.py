"""Tasks, tokenisers and media in Python, against stored results, tokenizers and Pillow."""

import threading
import wave
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers
from expected_cases import best_of, expected
from PIL import Image

doppio = pytest.importorskip("doppio")


def assert_close(found, wanted):
    np.testing.assert_allclose(found, np.array(wanted, np.float32), atol=1e-4, strict=True)


def assert_best(scores, result):
    np.testing.assert_allclose(np.c_[scores.argmax(1), scores.max(1)], best_of(result), atol=1e-4)


def needs(flag):
    return pytest.mark.skipif(not doppio.info().use[flag], reason=f"the build has no {flag}")


def test_texts_are_embedded_and_the_caller_hears_of_a_cut():
    folder, texts, result = expected("sentence-modules", "embed", 1)
    embedder = doppio.load_embedder(folder, precision="fp32")
    assert (embedder.takes_text, embedder.takes_images, embedder.max_tokens) == (True, False, 20)
    done = []
    with pytest.warns(doppio.TruncationWarning, match="cut to 20 tokens") as caught:
        assert_close(
            embedder.embed(iter(texts), prompt_name="query", progress=done.append), result["embeddings"]
        )
    assert 4 in caught[0].message.lengths
    assert 0 not in caught[0].message.lengths
    assert done[-1] == len(texts)

    wanted = np.array(result["embeddings"][0])
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: embedder.embed(texts[0], prompt="the dog: "), range(16)):
            assert_close(found, wanted)
    found = embedder.embed(texts[0], prompt_name="query", dimensions=2, normalize=True)
    assert_close(found, wanted[:2] / np.linalg.norm(wanted[:2]))
    assert len(embedder.embed([])) == 0


@pytest.mark.filterwarnings("ignore::doppio.TruncationWarning")
def test_texts_are_classified_and_reranked():
    folder, texts, result = expected("text-classifier", "classify")
    classifier = doppio.load_classifier(folder, precision="fp32")
    assert classifier.labels == ("no", "maybe", "yes")
    assert_best(classifier.classify(texts), result)

    folder, (query, *texts), result = expected("bert-encoder", "rerank")
    ranker = doppio.load_classifier(folder, precision="fp32")
    assert_close(ranker.rerank(query, texts), result["scores"])
    assert_close(ranker.classify([query] * len(texts), texts)[:, 0], result["scores"])
    assert_close(ranker.rerank(query, texts[0]), result["scores"][:1])


def test_many_texts_run_side_by_side_and_only_the_caller_is_called_back():
    folder, texts, result = expected("bert-encoder", "embed")
    embedder = doppio.load_embedder(folder, threads=3)
    reports = []
    many = [texts[0], texts[1]] * 2000
    found = embedder.embed(many, progress=lambda done: reports.append((threading.get_ident(), done)))
    assert_close(found, result["embeddings"][:2] * 2000)
    assert reports == sorted(reports)
    assert {thread for thread, _ in reports} == {threading.get_ident()}
    assert reports[-1][1] == len(many)
    with pytest.raises(ZeroDivisionError):
        embedder.embed(many, progress=lambda done: done / 0)


def test_mistakes_are_named():
    folder, _, _ = expected("bert-encoder", "embed")
    embedder = doppio.load_embedder(folder)
    with pytest.raises(TypeError, match="batch_size"):
        embedder.embed("a", batch_size=2)
    with pytest.raises(doppio.Error, match="images"):
        embedder.embed_images(np.zeros((4, 4, 3), np.uint8))
    with pytest.raises(ZeroDivisionError):
        embedder.embed("a", progress=lambda done: done / 0)
    with pytest.raises(ValueError, match="2 texts, but 1"):
        doppio.load_classifier(folder).classify(["a", "b"], ["c"])


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(lambda path: path, marks=needs("opencv")),
        Image.open,
        lambda path: np.array(Image.open(path)),
    ],
)
def test_an_image_is_a_path_an_array_or_pillows(form):
    folder, names, result = expected("clip", "embed")
    images = [form(folder.parent / name) for name in names]
    embedder = doppio.load_embedder(folder, precision="fp32")
    assert_close(embedder.embed_images(images * 20), result["embeddings"] * 20)
    assert_close(embedder.embed_images(images[1]), result["embeddings"][1])
    classifier = doppio.load_classifier(folder, labels=["a cat", "the dog on a mat"], precision="fp32")
    assert_best(classifier.classify_images(images), expected("clip", "classify")[2])


def test_a_preprocessor_makes_the_models_input():
    folder, names, _ = expected("vit", "embed")
    port = doppio.load(folder).inputs[0]
    image = np.array(Image.open(folder.parent / names[0]))
    assert_close(
        doppio.load_preprocessor(folder).image(image, port), np.load(folder.parent / "pixel_values.npy")
    )
    plain = doppio.load_preprocessor(folder, filter="nearest", rescale=1, mean=[0] * 3, std=[1] * 3)
    wanted = np.array(Image.fromarray(image).resize((16, 16), Image.Resampling.NEAREST))
    assert_close(plain.image(image, port)[0], wanted.transpose(2, 0, 1))


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_a_tokenizer_agrees_with_hugging_faces(family):
    folder, texts, _ = expected(f"{family}-encoder", "embed")
    ours, theirs = (
        doppio.load_tokenizer(folder),
        tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")),
    )
    assert (ours.vocabulary_size, ours.max_tokens) == (theirs.get_vocab_size(), 48)
    for pair in [*zip(texts), (texts[0], texts[1])]:
        found, wanted = ours.encode(*pair), theirs.encode(*pair)
        assert (found.tokens.tolist(), found.types.tolist()) == (wanted.ids, wanted.type_ids)
        assert ours.decode(found.tokens) == theirs.decode(wanted.ids)


@needs("opencv")
def test_an_image_is_saved_and_loaded(tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    doppio.save_image(tmp_path / "a.png", image)
    np.testing.assert_array_equal(Image.open(tmp_path / "a.png"), image)
    np.testing.assert_array_equal(doppio.load_image(tmp_path / "a.png"), image)
    with pytest.raises(doppio.Error, match="limit"):
        doppio.load_image(tmp_path / "a.png", memory_limit=10)


@needs("ffmpeg")
def test_sound_is_saved_and_loaded_and_a_video_gives_its_frames(tmp_path):
    samples = np.arange(-400, 400, dtype=np.int16) * 64
    doppio.save_audio(tmp_path / "a.wav", samples / np.float32(32768), 8000)
    with wave.open(str(tmp_path / "a.wav")) as file:
        assert (file.getframerate(), file.readframes(1000)) == (8000, samples.tobytes())
    assert_close(doppio.load_audio(tmp_path / "a.wav", 8000), [samples / 32768])

    first, *rest = (Image.new("RGB", (4, 2), (level, 0, 0)) for level in (0, 100, 200))
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=500)
    frames = [(frame.seconds, frame.image[0, 0, 0]) for frame in doppio.read_video(tmp_path / "a.gif")]
    assert frames == [(0, 0), (0.5, 100), (1, 200)]
