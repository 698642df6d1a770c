"""Has a release write one tiny file of each stored format, and records what it computes from them.

Run it once for a release, with that release's build: stored_files.py COMMAND INCLUDE_FOLDER FOLDER
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from abi import describe_abi

TRAIN = ["train", "classifier.onnx", "x.npy", "--targets", "y.npy", "--batch", 8, "--validation", 0.2]
ADAPT = ["train", "llama", "story.txt", "--context", 16, "--rank", 2, "--precision", "fp32"]


def runner(command, folder):
    def run(*arguments):
        words = [str(word) for word in (command, *arguments, "--json", "--threads", 1)]
        result = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
        assert result.returncode == 0, f"{words}\n{result.stderr}"
        return json.loads(result.stdout)

    return run


def compute_results(command, stored, scratch):
    """What a build makes of the stored files. It works on a copy, since resuming rewrites a checkpoint."""
    shutil.copytree(stored, scratch, dirs_exist_ok=True)
    np.save(scratch / "tokens.npy", np.arange(40, 60))
    run = runner(command, scratch)

    def logits(*arguments):
        return np.load(scratch / run("run", *arguments, "--output-dir", "out")["outputs"][0]["file"])

    def resume(arguments, checkpoint, output):
        report = run(*arguments, "--epochs", 4, "--checkpoint", checkpoint, "--resume", "--output", output)
        return np.array(report["step_losses"])

    language = ["adaptive.gguf", "tokens.npy", "--precision", "fp32"]
    return {
        "engine": logits("classifier.engine", "x.npy"),
        "checkpoint_losses": resume(TRAIN, "classifier.checkpoint", "resumed.onnx"),
        "checkpoint": logits("resumed.onnx", "x.npy"),
        "adaptive": logits(*language),
        "adapter": logits(*language, "--adapter", "adapter"),
        "adapter_checkpoint_losses": resume(ADAPT, "adapter.checkpoint", "resumed"),
        "adapter_checkpoint": logits(*language, "--adapter", "resumed"),
    }


def write_classifier(folder):
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
        classifier (float[batch,3,4,4] pixels) => (float[batch,5] logits) {
            features = Conv(pixels, filters)
            active = Relu(features)
            flat = Flatten(active)
            logits = Gemm(flat, head, bias)
        }""")
    for name, shape in {"filters": (16, 3, 3, 3), "head": (64, 5), "bias": (5,)}.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(random.normal(0, 0.2, shape).astype("f"), name)
        )
    onnx.save(model, folder / "classifier.onnx", save_as_external_data=True, location="classifier.data")
    np.save(folder / "x.npy", random.standard_normal((20, 3, 4, 4), np.float32))
    np.save(folder / "y.npy", random.integers(0, 5, 20))


def write_language_model(folder):
    sys.path.append(str(Path(__file__).parent.parent / "models"))
    import tiny_models

    sizes = {"vocab_size": 256, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 16}
    tiny_models.write_model("llama-tied", folder, **sizes).bfloat16().save_pretrained(folder)
    template = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    (folder / "chat_template.jinja").write_text(template)


def write_files(command, folder):
    run = runner(command, folder)
    write_classifier(folder)
    shutil.move(
        folder / run("build", "classifier.onnx", "--engine-dir", "made")["path"], folder / "classifier.engine"
    )
    run(*TRAIN, "--epochs", 2, "--checkpoint", "classifier.checkpoint", "--output", "made/trained.onnx")

    write_language_model(folder / "llama")
    run("quantize", "llama", "adaptive.gguf", "--type", "adaptive", "--bits", 4)
    (folder / "story.txt").write_text("A doppio is a double espresso, pulled into one cup.\n")
    run(*ADAPT, "--epochs", 2, "--checkpoint", "adapter.checkpoint", "--output", "adapter")
    shutil.rmtree(folder / "made")


def main(command, include, folder):
    with tempfile.TemporaryDirectory() as stored, tempfile.TemporaryDirectory() as scratch:
        write_files(command, Path(stored))
        np.savez_compressed(Path(stored, "results.npz"), **compute_results(command, stored, Path(scratch)))
        shutil.copytree(stored, folder, dirs_exist_ok=True)
        (folder / "abi.txt").write_text("".join(line + "\n" for line in describe_abi(include, Path(scratch))))


if __name__ == "__main__":
    main(*(Path(word).resolve() for word in sys.argv[1:]))
