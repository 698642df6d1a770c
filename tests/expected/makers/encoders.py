"""Writes the cases of the encoders of text and images, from sentence-transformers and transformers."""

import numpy as np
import references
import torch
from case import Case
from tiny_encoders import (
    IMAGE_FAMILIES,
    TEXT_FAMILIES,
    TEXTS,
    write_image_model,
    write_images,
    write_text_model,
)

EXACT = "--precision=fp32"
QUERY = "the cat sat"
LABELS = ["a cat", "the dog on a mat"]
SOME_TEXTS = [text for text in TEXTS if text]


def best_classes(scores):
    return {"results": [{"classes": [{"index": row.argmax(), "score": row.max()}]} for row in scores]}


def write_text_case(family):
    case = Case(f"{family}-encoder")
    folder = case.save_model(
        write_text_model(family, case.folder / "model", "AutoModelForSequenceClassification", num_labels=1)
    )
    case.check(
        "embed", "model", *TEXTS, EXACT, result={"embeddings": references.embeddings_of(folder, TEXTS)}
    )
    scores = references.relevance_of(folder, QUERY, SOME_TEXTS)
    case.check("rerank", "model", "--query", QUERY, *SOME_TEXTS, EXACT, result={"scores": scores})


def write_classifier_case():
    case = Case("text-classifier")
    names = {0: "no", 1: "maybe", 2: "yes"}
    model = write_text_model(
        "bert", case.folder / "model", "AutoModelForSequenceClassification", id2label=names
    )
    scores = references.text_scores_of(case.save_model(model), TEXTS)
    case.check("classify", "model", *TEXTS, "--top=1", EXACT, result=best_classes(scores))


def write_modules_case():
    case = Case("sentence-modules")
    folder = case.save_model(write_text_model("bert", case.folder / "model"))
    modes = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
    references.add_modules(
        folder, modes, False, [{"out_features": 6}], True, 20, prompts={"query": "the dog: "}
    )
    for flags, options in [([], {}), (["--prompt-name=query"], {"prompt_name": "query"})]:
        embeddings = references.embeddings_of(folder, SOME_TEXTS, **options)
        case.check("embed", "model", *SOME_TEXTS, *flags, EXACT, result={"embeddings": embeddings})


def write_image_case(family):
    """A build that reads no images still checks the network."""
    case = Case(family)
    has_towers = family in ("clip", "siglip")
    head = "AutoModel" if has_towers else "AutoModelForImageClassification"
    model, processor, tokenizer = write_image_model(family, case.folder / "model", head)
    case.save_model(model)
    names = write_images(case.folder)
    images = references.open_images(case.folder, names)

    inputs = {"pixel_values": processor(images[:1], return_tensors="pt").pixel_values}
    if has_towers:
        tokens = tokenizer(LABELS, padding="max_length", return_tensors="pt")
        inputs["input_ids"] = tokens.input_ids
    if family == "clip":
        inputs["attention_mask"] = tokens.attention_mask
    for name, tensor in inputs.items():
        np.save(case.folder / f"{name}.npy", tensor)
    with torch.no_grad():
        outputs = model(**inputs)
    files = {
        f"{name}.npy": outputs[name]
        for name in (["image_embeds", "text_embeds"] if has_towers else ["logits"])
    }
    case.check(
        "run", "model", *(f"{name}={name}.npy" for name in inputs), EXACT, "--output-dir", "$OUT", files=files
    )

    embeddings = references.image_features_of(model, processor, images)
    case.check("embed", "model", *names, EXACT, result={"embeddings": embeddings}, needs="opencv")
    if has_towers:
        scores = references.label_scores_of(model, processor, tokenizer, images, LABELS)
    else:
        scores = references.image_scores_of(model, processor, images)
    flags = [f"--label={label}" for label in LABELS if has_towers]
    case.check(
        "classify", "model", *names, *flags, "--top=1", EXACT, result=best_classes(scores), needs="opencv"
    )


for name in TEXT_FAMILIES:
    write_text_case(name)
write_classifier_case()
write_modules_case()
for name in IMAGE_FAMILIES:
    write_image_case(name)
