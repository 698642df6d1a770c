"""Converts tiny models with llama.cpp's converter: llama_cpp_conversion.py SOURCE FOLDER...

Each becomes FOLDER.gguf, with no tokeniser, since the converter knows only published ones.
"""

import json
import runpy
import sys

source, *folders = sys.argv[1:]
sys.path[:0] = [source, f"{source}/gguf-py"]

from conversion.base import ModelBase, TextModel  # noqa: E402

load_hparams = ModelBase.load_hparams
prepare_metadata = TextModel.prepare_metadata


def without_vocabulary(model, *arguments, **options):
    model.set_vocab = lambda: None
    prepare_metadata(model, *arguments, **options)


def with_older_names(*arguments, **options):
    """transformers 5.27 renames the sparse layers. The converter pins a version that does not."""
    text = json.dumps(load_hparams(*arguments, **options))
    return json.loads(text.replace("indexed_attention", "full_attention"))


ModelBase.load_hparams = staticmethod(with_older_names)
TextModel.prepare_metadata = without_vocabulary
for folder in folders:
    # Qwen's converter expects a multi-token head, which transformers does not save.
    flags = ["--no-mtp"] if any(name in folder for name in ("qwen3.5", "qwen3-next", "flash-next")) else []
    sys.argv = ["convert", folder, "--outtype", "f32", "--outfile", f"{folder}.gguf", *flags]
    runpy.run_path(f"{source}/convert_hf_to_gguf.py", run_name="__main__")
