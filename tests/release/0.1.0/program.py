"""Uses the Python module as this release's manual says, on the files beside it."""

import numpy as np
import onnx

import doppio
import doppio.backend
import doppio.compat as ort

pixels, labels = np.load("x.npy"), np.load("y.npy")

engine = doppio.build("classifier.onnx", [{"pixels": pixels}], force=False, progress=None)
model = doppio.load("classifier.onnx", device="cpu", threads=1, check_weights=True)
assert (model.engine, model.device, model.threads) == (engine, "cpu", 1)
assert (model.inputs[0].name, model.outputs[0].dtype) == ("pixels", np.float32)
logits = np.zeros((20, 5), np.float32)
model.run({"pixels": pixels}, into={"logits": logits}, cancelled=lambda: False)
np.save("logits.npy", logits)
try:
    model.run({})
    raise AssertionError("a missing input is an error")
except doppio.InvalidArgumentError as error:
    assert isinstance(error, ValueError)

doppio.quantize("classifier.onnx", "int8.onnx", [{"pixels": pixels}], type="int8")
session = ort.InferenceSession("classifier.onnx", ort.SessionOptions(), providers=["CPUExecutionProvider"])
assert np.allclose(session.run(None, {session.get_inputs()[0].name: pixels})[0], logits, atol=1e-5)
assert np.allclose(doppio.backend.run_model(onnx.load("classifier.onnx"), [pixels])[0], logits, atol=1e-5)

network = doppio.Network(seed=1)
x = network.input("pixels", ["batch", 3, 4, 4]) / 2
x = network.op("LeakyRelu", x.conv(4, 3, padding=1).batch_norm(), alpha=0.1).max_pool(2)
network.output("logits", x.flatten().dropout(0.25).linear(5))
report = doppio.train(network, "trained.onnx", {"pixels": "x.npy"}, labels, epochs=10, validation_share=0.1)
assert 0 <= report.epochs[-1].validation_accuracy <= 1
doppio.train("trained.onnx", "tuned.onnx", {"pixels": lambda row: pixels[row]}, labels, head_only=True)

llm = doppio.load_language_model("adaptive.gguf", context=None, batch=1, adapter="adapter", precision="fp32")
np.save("adapted.npy", llm.logits(range(40, 60), first=0))
assert llm.decode(llm.encode("espresso")) == "espresso"
messages = [{"role": "user", "content": "Why is the sky blue?"}]
reply = llm.chat(messages, max_tokens=3, temperature=0.5, seed=1, stops=["never"])
assert "".join(reply) == reply.text and reply.finish == "max_tokens"
assert len(llm.generate(llm.encode_chat(messages), max_tokens=3, ignore_end=True).read()) > 0
assert doppio.train_adapter("adaptive.gguf", "new", "A double espresso", rank=2, context=8).steps > 0
assert doppio.devices()[0].name == "cpu" and doppio.info().version
