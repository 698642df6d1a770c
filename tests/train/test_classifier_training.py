"""Classifiers from tables of texts: against transformers' losses, and as people save the tables."""

import csv
import io
import json
import shutil
import subprocess

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import onnx  # noqa: E402
import onnxruntime  # noqa: E402
import transformers  # noqa: E402
from tokenizers import Tokenizer, models, pre_tokenizers, processors  # noqa: E402

WORDS = ["[CLS]", "[PAD]", "[UNK]", "sun", "rain", "snow", "and", "é", ",", ";", '"']
ROWS = [
    ("sun and sun", "dry"),
    ('rain , and " rain', "wet"),
    ("snow ;\nsnow é", "Très froid"),
    ("sun", "dry"),
    ("and rain", "wet"),
    ("é snow and snow and snow", "Très froid"),
]
CLASSES = ["dry", "Très froid", "wet"]
SIZES = {"vocab_size": len(WORDS), "pad_token_id": 1, "max_position_embeddings": 32, "initializer_range": 0.2}
LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
FAMILIES = {
    "bert": LAYERS,
    "roberta": LAYERS,
    "mpnet": LAYERS,
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24},
    "modernbert": LAYERS
    | {"local_attention": 4, "bos_token_id": 1, "eos_token_id": 1, "cls_token_id": 1, "sep_token_id": 1},
}
STEPS = ["--optimizer=sgd", "--learning-rate=0.1", "--batch=3", "--epochs=2", "--no-shuffle"]


def write_encoder(folder, family="bert", kind=transformers.AutoModel, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family], **settings)
    model = kind.from_config(config, attn_implementation="eager").eval()
    model.save_pretrained(folder)
    tokenizer = Tokenizer(
        models.WordPiece({word: index for index, word in enumerate(WORDS)}, unk_token="[UNK]")
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 0)])
    tokenizer.save(str(folder / "tokenizer.json"))
    tokenizer.enable_padding(pad_id=1)
    encoded = tokenizer.encode_batch([text for text, _ in ROWS])
    ids = torch.tensor([one.ids for one in encoded])
    return model, {"input_ids": ids, "attention_mask": (ids != 1).long()}


def table(rows=ROWS, header=("text", "label"), **dialect):
    output = io.StringIO()
    csv.writer(output, **dialect).writerows([header, *rows])
    return output.getvalue()


@pytest.fixture(autouse=True)
def data(tmp_path):
    (tmp_path / "data.csv").write_bytes(table().encode())


def expect_same_training(doppio, source, classes, parameters, logits_of, inputs):
    report = doppio.json("train", source, "data.csv", "--output=out/tuned.onnx", *STEPS)
    targets = torch.tensor([classes.index(label) for _, label in ROWS])
    optimizer = torch.optim.SGD(parameters, 0.1)
    losses = []
    for rows in [slice(0, 3), slice(3, 6)] * 2:
        loss = torch.nn.functional.cross_entropy(
            logits_of({k: v[rows] for k, v in inputs.items()}), targets[rows]
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    np.testing.assert_allclose(report["step_losses"], losses, rtol=1e-3)

    expected = logits_of(inputs).detach()
    session = onnxruntime.InferenceSession(doppio.cwd / "out/tuned.onnx")
    feeds = {
        port.name: inputs.get(port.name, 0 * inputs["input_ids"]).numpy() for port in session.get_inputs()
    }
    np.testing.assert_allclose(session.run(None, feeds)[0], expected, atol=1e-3)
    results = doppio.json("classify", "out/tuned.onnx", *(text for text, _ in ROWS), f"--top={len(classes)}")[
        "results"
    ]
    scores = [{one["label"]: one["score"] for one in result["classes"]} for result in results]
    found = [[row[name] for name in classes] for row in scores]
    np.testing.assert_allclose(found, expected.softmax(1), atol=1e-3)


def expect_new_head(doppio, source, model, inputs):
    (doppio.cwd / "out").mkdir()
    doppio("train", source, "data.csv", "--output=start.onnx", "--optimizer=sgd", "--learning-rate=1e-30")
    start = {
        one.name: onnx.numpy_helper.to_array(one)
        for one in onnx.load(doppio.cwd / "start.onnx").graph.initializer
    }
    head = [torch.tensor(start[f"classifier.{part}"], requires_grad=True) for part in ("weight", "bias")]

    def logits_of(batch):
        mask = batch["attention_mask"].unsqueeze(2)
        return torch.nn.functional.linear(
            (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1), *head
        )

    expect_same_training(doppio, source, CLASSES, [*model.parameters(), *head], logits_of, inputs)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_encoder_gets_a_head_and_follows_pytorchs_losses(doppio, tmp_path, family):
    expect_new_head(doppio, "model", *write_encoder(tmp_path / "model", family))


@pytest.mark.parametrize("opset", [11, 17])
def test_an_onnx_encoder_does_too(doppio, tmp_path, opset):
    model, inputs = write_encoder(tmp_path / "model")

    class States(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state

    axes = {name: {0: "batch", 1: "length"} for name in [*inputs, "last_hidden_state"]}
    torch.onnx.export(
        States().eval(),
        tuple(inputs.values()),
        tmp_path / "model/model.onnx",
        input_names=list(inputs),
        output_names=["last_hidden_state"],
        dynamic_axes=axes,
        opset_version=opset,
        dynamo=False,
    )
    expect_new_head(doppio, "model/model.onnx", model, inputs)


def test_a_classifier_keeps_its_head_for_labels_that_it_knows(doppio, tmp_path):
    classes = ["wet", "unused", "Très froid", "dry"]
    kind = transformers.AutoModelForSequenceClassification
    model, inputs = write_encoder(tmp_path / "model", kind=kind, id2label=dict(enumerate(classes)))
    (tmp_path / "out").mkdir()
    doppio("train", "model", "data.csv", "--output=same.onnx", "--optimizer=sgd", "--learning-rate=1e-30")
    expect_same_training(
        doppio, "same.onnx", classes, model.parameters(), lambda batch: model(**batch).logits, inputs
    )


def test_new_labels_replace_a_head_and_are_learnt(doppio, tmp_path):
    write_encoder(tmp_path / "model", kind=transformers.AutoModelForSequenceClassification)
    doppio("train", "model", "data.csv", "--output=tuned.onnx", "--epochs=40", "--learning-rate=0.005")
    shutil.rmtree(tmp_path / "model")
    results = doppio.json("classify", "tuned.onnx", *(text for text, _ in ROWS))["results"]
    assert [result["classes"][0]["label"] for result in results] == [label for _, label in ROWS]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    write_encoder(folder)
    return folder


def losses_of(doppio, encoder, *arguments):
    return doppio.json("train", encoder, *arguments, "--output=tuned.onnx", *STEPS)["step_losses"]


SAVED = {
    "a byte order mark": "\ufeff" + table(),
    "semicolons": table(delimiter=";"),
    "Excel's first line": "sep=;\r\n" + table(delimiter=";"),
    "tabs": table(delimiter="\t", lineterminator="\n"),
    "all quoted": table(quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "old line ends": table(lineterminator="\n").replace("\n", "\r"),
    "a title and blank rows": "Weather, 2024\n\n" + table(lineterminator=",,\n,,\n\n"),
    "an index and other names": table(
        [(n, b, a) for n, (a, b) in enumerate(ROWS)], ["", " Sentiment", "Review"]
    ),
    "a decomposed accent": table().replace("Très", "Tre\u0300s", 1),
    "two files joined": table(ROWS[:2]) + table(ROWS[2:]).rstrip(),
}


def test_a_table_gives_the_same_however_it_was_saved(doppio, tmp_path, encoder):
    expected = losses_of(doppio, encoder, "data.csv")
    for name, contents in SAVED.items():
        (tmp_path / "saved.CSV").write_bytes(contents.encode())
        assert losses_of(doppio, encoder, "saved.CSV") == expected, name
    (tmp_path / "named.txt").write_text(table([(a, "x", b) for a, b in ROWS], ["Was", "label", "Wie"]))
    assert losses_of(doppio, encoder, "named.txt", "--text-column=was", "--label-column=Wie") == expected


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"sun,dry\nrain,wet", 'no header has the columns "text" and "label"; it starts with "sun,dry"'),
        (b"text,class,topic\na,b,c", 'both "class" and "topic" could have the labels'),
        (b'text,label\n"a\nb",c\nsun, rain,wet', "line 4 has 3 cells, but the header has 2"),
        (b"text,label\nsun,dry\nrain", 'line 3 has nothing for "label"'),
        (b'text,label\n"sun,dry\nrain,wet', "line 2: a quoted cell does not end with its quote"),
        (b"text,label\nsun,dry\nrain,Dry.", 'the labels "dry" and "Dry." may be one class'),
        (b"text,label\nsun,dry", "needs two labels or more"),
        (table().encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(doppio, tmp_path, encoder, contents, message):
    (tmp_path / "data.csv").write_bytes(contents)
    assert message in doppio.error("train", encoder, "data.csv", "--output=tuned.onnx")


def test_cut_texts_are_counted_and_the_table_is_never_replaced(doppio, encoder):
    result = doppio("train", encoder, "data.csv", "--output=tuned.onnx", "--context=4")
    assert "3 of the 6 texts are cut to 4 tokens" in result.stderr
    assert "data.csv" in doppio.error("train", encoder, "data.csv", "--output=data.csv")


def test_python_and_cpp_train_as_the_command_does(doppio, tmp_path, encoder, compile_program):
    expected = pytest.approx(losses_of(doppio, encoder, "data.csv"))
    program = compile_program("tests/train/classifier_host.cc")
    cells = [cell for row in ROWS for cell in row]
    output = subprocess.run(
        [program, encoder, tmp_path / "cpp.onnx", *cells], check=True, capture_output=True
    )
    assert json.loads(output.stdout) == expected

    module = pytest.importorskip("doppio")
    options = {"optimizer": "sgd", "learning_rate": 0.1, "batch_size": 3, "epochs": 2, "in_order": True}
    for source in (tmp_path / "data.csv", iter(ROWS)):
        assert (
            module.train_classifier(encoder, tmp_path / "python.onnx", source, **options).losses == expected
        )
