"""The tiny models that the server's tests serve."""

import json

import numpy as np
import onnx
import safetensors.numpy
import tokenizers

CONTEXT = 512
END = 256
TEMPLATE = (
    "{% for message in messages %}"
    "{% if message.content == 'forbidden' %}{{ raise_exception('not this word') }}{% endif %}"
    "<{{ message.role }}>{{ message.content }}</s>{% endfor %}<assistant>"
)
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "cat", "dog", "sat", "ran", "##s", "on", "mat", "."]
MOST_WORDS = 20
TYPES = {
    "BOOL": "bool",
    **{name.upper(): name for sign in ("u", "") for name in (f"{sign}int{bits}" for bits in (8, 16, 32, 64))},
    "FP16": "float16",
    "FP32": "float",
    "FP64": "double",
    "BYTES": "string",
}


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def write_llama_settings(folder, width, template, pieces=(), controls=()):
    """Its tokens are the bytes, the end, `controls`, and `pieces`, which no text is encoded as."""
    folder.mkdir(parents=True)
    bytewise = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    spellings = [*sorted(bytewise.alphabet()), "</s>", *controls]
    spellings += [bytewise.pre_tokenize_str(piece)[0][0] for piece in pieces]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(spellings)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["</s>", *controls])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"eos_token": "</s>", "chat_template": template})
    )
    sizes = {
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    config = {"model_type": "llama", "max_position_embeddings": CONTEXT, "eos_token_id": END, **sizes}
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": len(spellings)}))


def write_llama_weights(folder, layer, embeddings, head):
    matrices = [f"self_attn.{name}" for name in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]
    tensors = {f"model.layers.0.{name}_proj": w for name, w in zip(matrices, layer, strict=True)}
    tensors |= {f"model.{name}": np.ones(head.shape[1], np.float32) for name in norms}
    tensors |= {"model.embed_tokens": embeddings, "lm_head": head}
    safetensors.numpy.save_file({f"{k}.weight": v for k, v in tensors.items()}, folder / "model.safetensors")
    return folder


def write_language_model(folder, damaged_token=None, width=32, controls=()):
    """A random Llama with a token for each byte."""
    write_llama_settings(folder, width, TEMPLATE, controls=controls)
    embeddings, head = random(2, END + 1 + len(controls), width) / 3
    if damaged_token is not None:
        embeddings[damaged_token] = np.nan
    return write_llama_weights(folder, random(7, width, width) / 3, embeddings, head)


def write_graph(path, graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> test {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def write_encoder(folder, pooling=None, shape="batch, length", name="encoder.onnx", seen="is_seen", width=10):
    """One layer of attention, so that padding which is not masked changes the result."""
    graph = f"""(int64[{shape}] input_ids, int64[{shape}] attention_mask, int32[{shape}] token_type_ids)
        => (float[{shape}, {width}] last_hidden_state) {{
        words = Gather(table, input_ids)
        types = Gather(table, token_type_ids)
        x = Add(words, types)
        keys = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(x, keys)
        row = Unsqueeze(attention_mask, one)
        is_seen = Cast<to = 9>(row)
        is_any = GreaterOrEqual(row, row)
        masked = Where({seen}, scores, lowest)
        weights = Softmax(masked)
        last_hidden_state = MatMul(weights, x)
    }}"""
    table = random(len(WORDS), width) / 2
    path = write_graph(
        folder / name, graph, table=table, one=np.array([1]), lowest=np.array(-1e9, np.float32)
    )

    vocabulary = {word: index for index, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": MOST_WORDS}))
    if pooling:
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return path


def write_lookup(path, axis="batch", side=4):
    """A bad index fails it. Its time grows with the cube of `side`."""
    graph = f"""(int64[{axis}] index, float[{axis}, width] scale)
        => (float[{axis}, 4] row, float[{axis}, width] twice) {{
        matrix = Gather(table, index)
        square = MatMul(matrix, matrix)
        sums = ReduceSum<keepdims = 0>(square, one)
        row = MatMul(sums, narrow)
        twice = Add(scale, scale)
    }}"""
    return write_graph(path, graph, table=random(3, side, side), narrow=random(side, 4), one=np.array([1]))


def write_echo(path):
    """Gives back an input of each type."""
    inputs = ", ".join(f"{kind}[rows, 2] in_{name}" for name, kind in TYPES.items())
    outputs = ", ".join(f"{kind}[rows, 2] out_{name}" for name, kind in TYPES.items())
    nodes = "\n".join(f"out_{name} = Identity(in_{name})" for name in TYPES)
    return write_graph(path, f"({inputs}) => ({outputs}) {{ {nodes} }}")


def write_counter(path):
    """Takes as long as its input says."""
    graph = """(int64 count) => (float total) {
        total = Loop(count, yes, zero) <
            body = step (int64 turn, bool go, float sum) => (bool on, float next) {
                on = Identity(go)
                next = Add(sum, unit)
            }>
    }"""
    return write_graph(
        path, graph, yes=np.array(True), zero=np.array(0, np.float32), unit=np.array(1, np.float32)
    )
