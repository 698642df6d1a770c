"""What sentence-transformers and transformers make of a model's folder."""

import numpy as np
import torch
import transformers
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer

EXACT = {"dtype": torch.float32}


def add_modules(
    folder, pooling="mean", include_prompt=True, dense=(), normalizes=False, max_tokens=None, **settings
):
    """Makes a transformer's folder one of sentence-transformers'. `dense` has each Dense's arguments."""
    transformer = Transformer(str(folder), max_seq_length=max_tokens)
    modules = [
        transformer,
        Pooling(transformer.get_embedding_dimension(), pooling, include_prompt=include_prompt),
    ]
    torch.manual_seed(0)
    for arguments in dense:
        modules.append(Dense(modules[-1].get_embedding_dimension(), **arguments))
    modules += [Normalize()] * normalizes
    SentenceTransformer(modules=modules, device="cpu", **settings).save(str(folder), create_model_card=False)


def embeddings_of(folder, texts, **options):
    return SentenceTransformer(str(folder), device="cpu", model_kwargs=EXACT).encode(texts, **options)


def relevance_of(folder, query, texts):
    return CrossEncoder(str(folder), device="cpu", model_kwargs=EXACT).predict(
        [(query, text) for text in texts]
    )


def in_order(rows, labels):
    return np.array(
        [[{entry["label"]: entry["score"] for entry in row}[label] for label in labels] for row in rows]
    )


def text_scores_of(folder, texts):
    classify = transformers.pipeline("text-classification", str(folder), device="cpu", **EXACT)
    return in_order(classify(texts, top_k=None, truncation=True), classify.model.config.id2label.values())


def open_images(folder, names):
    return [Image.open(folder / name) for name in names]


def image_scores_of(model, processor, images):
    classify = transformers.pipeline("image-classification", model, image_processor=processor, device="cpu")
    return in_order(classify(images, top_k=model.config.num_labels), model.config.id2label.values())


def label_scores_of(model, processor, tokenizer, images, labels, **options):
    compare = transformers.pipeline(
        "zero-shot-image-classification", model, image_processor=processor, tokenizer=tokenizer, device="cpu"
    )
    return in_order(compare(images, candidate_labels=labels, **options), labels)


@torch.no_grad()
def image_features_of(model, processor, images):
    pixels = processor(images, return_tensors="pt")
    outputs = (
        model.get_image_features(**pixels)
        if hasattr(model, "get_image_features")
        else model.base_model(**pixels)
    )
    pooled = outputs.pooler_output
    return (outputs.last_hidden_state[:, 0] if pooled is None else pooled).flatten(1).numpy()


@torch.no_grad()
def text_features_of(model, tokenizer, texts):
    tokens = tokenizer(texts, padding="max_length", truncation=True, return_tensors="pt")
    return model.get_text_features(**tokens).pooler_output.numpy()
