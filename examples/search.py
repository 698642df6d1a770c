#!/usr/bin/env python3
"""Finds the sentences that are nearest in meaning to a question, by the cosine of their embeddings."""

import argparse

import doppio

QUESTION = "How do I make a strong coffee?"
SENTENCES = [
    "The train to Trieste leaves from platform nine.",
    "Green tea is best brewed below the boil.",
    "Grind the beans fine and pull a double espresso.",
    "A strong password has at least twelve characters.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    arguments = parser.parse_args()

    embedder = doppio.load_embedder(arguments.model)
    vectors = embedder.embed([arguments.question, *arguments.sentences], normalize=True)
    scores = vectors[1:] @ vectors[0]
    for score, sentence in sorted(zip(scores, arguments.sentences, strict=True), reverse=True):
        print(f"{score:7.3f}  {sentence}")


if __name__ == "__main__":
    main()
