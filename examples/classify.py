"""Classifies a grey image with the Python module: python classify.py resnet50.onnx"""

import sys

import numpy as np

import doppio

model = doppio.load(sys.argv[1])
pixels = np.full((1, 3, 224, 224), 0.5, np.float32)
outputs = model.run({model.inputs[0].name: pixels})
print("class", outputs[model.outputs[0].name].argmax())
