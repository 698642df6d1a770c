"""Trains a small convolutional network on scikit-learn's handwritten digits: python digits.py digits.onnx"""

import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import doppio

digits = load_digits()
images = digits.images.astype(np.float32).reshape(-1, 1, 8, 8)
images, unseen_images, labels, unseen_labels = train_test_split(images, digits.target, random_state=0)

network = doppio.Network()
x = network.input("pixels", ["batch", 1, 8, 8]) / 16
x = x.conv(16, 3, padding=1).batch_norm().relu()
x = x.conv(32, 3, padding=1).batch_norm().relu().max_pool(2)
network.output("logits", x.flatten().dropout(0.25).linear(10))

report = doppio.train(network, sys.argv[1], {"pixels": images}, labels, epochs=10, schedule="cosine")
for number, epoch in enumerate(report.epochs, 1):
    print(f"epoch {number}: loss {epoch.loss:.3f}")

guesses = doppio.load(sys.argv[1]).run({"pixels": unseen_images})["logits"].argmax(1)
print(f"{np.mean(guesses == unseen_labels):.1%} of {len(guesses)} unseen digits are read correctly")
