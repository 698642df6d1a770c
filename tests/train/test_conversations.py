"""Adapters from conversations: the loss is transformers' on the assistant's replies alone."""

import json

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import transformers  # noqa: E402
from model_files import llama_cpp  # noqa: E402
from tiny_models import write_model  # noqa: E402

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
ENDS = ["<|im_end|>", "<|eot_id|>", "<|eom_id|>", "</s>", "<|user|>", "<|observation|>"]
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Café?"},
    {"role": "assistant", "content": "Oui."},
    {"role": "user", "content": "And tea?"},
    {"role": "assistant", "content": "No, thanks."},
]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name"}}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Tells it", "parameters": SCHEMA}}
]
CALL = {"id": "call00001", "type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
AGENT = [
    {"role": "user", "content": "Rain?"},
    {"role": "assistant", "content": "", "reasoning_content": "Look.", "tool_calls": [CALL]},
    {"role": "tool", "content": "Dry", "tool_call_id": "call00001"},
    {"role": "assistant", "content": "No.", "reasoning_content": "So."},
    {"role": "user", "content": "Sure?"},
    {"role": "assistant", "content": "Yes.", "reasoning_content": "Quite."},
]


class Student:
    """A tiny model with a chat template, and transformers' losses for it."""

    def __init__(self, doppio, template, ends=ENDS[:1]):
        self.doppio = doppio
        folder = doppio.cwd / "model"
        ids = list(range(256, 256 + len(ends)))
        self.model = write_model(
            "llama", folder, vocab_size=300, max_position_embeddings=4096, eos_token_id=ids
        )
        self.tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
        self.tokenizer.add_tokens(ends, special_tokens=True)
        self.tokenizer.add_special_tokens({"eos_token": ends[0], "bos_token": "<s>"})
        self.tokenizer.chat_template = template
        self.tokenizer.save_pretrained(folder)

    def loss(self, pairs):
        """The mean over the replies' tokens, each after its prompt."""
        losses = []
        for prompt, reply in pairs:
            start = len(self.tokenizer.encode(prompt, add_special_tokens=False))
            tokens = torch.tensor(self.tokenizer.encode(prompt + reply, add_special_tokens=False))
            logits = self.model.eval()(tokens[None]).logits[0, start - 1 : -1]
            losses += torch.nn.functional.cross_entropy(logits, tokens[start:], reduction="none").tolist()
        return pytest.approx(np.mean(losses), rel=1e-4)

    def prompt(self, messages, **options):
        return self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, **options
        )

    def train(self, contents, *flags, name="data.jsonl", run=None):
        """One step with every sample, which the new adapter does not change yet."""
        contents = (
            contents if isinstance(contents, str) else "".join(json.dumps(one) + "\n" for one in contents)
        )
        (self.doppio.cwd / name).write_bytes(contents.encode())
        arguments = ["train", "model", name, "--output=adapter", "--batch=100", "--precision=fp32", *flags]
        return run(*arguments) if run else self.doppio.json(*arguments)["step_losses"][0]


@pytest.fixture
def student(doppio):
    return Student(doppio, CHATML)


def chatml_pairs(student, messages, replies):
    return [(student.prompt(messages[:index]), messages[index]["content"] + ENDS[0]) for index in replies]


def test_only_the_replies_and_their_ends_count(student):
    short = CHAT[1:3]
    expected = student.loss(chatml_pairs(student, CHAT, [2, 4]) + chatml_pairs(student, short, [1]))
    assert student.train([{"messages": CHAT}, {"messages": short}]) == expected
    assert len(student.train([{"messages": CHAT}], "--batch=1", run=student.doppio.json)["step_losses"]) == 1

    last_only = student.loss(chatml_pairs(student, CHAT, [4]))
    assert student.train([{"messages": [*CHAT[:2], CHAT[2] | {"weight": 0}, *CHAT[3:]]}]) == last_only
    assert student.train([{"prompt": CHAT[:4], "completion": CHAT[4:]}]) == last_only


def test_each_form_of_a_data_set_gives_the_same(student):
    user, reply = "Translate.\n\nCafé", "Coffee"
    messages = [{"role": "user", "content": user}, {"role": "assistant", "content": reply}]
    line = json.dumps({"messages": messages, "id": 7}, ensure_ascii=False)
    share_gpt = {"conversations": [{"from": "human", "value": user}, {"from": "gpt", "value": reply}]}
    forms = [
        f"\ufeff\r\n{line}\r\n\r\n{line}",
        json.dumps([share_gpt], indent=2),
        [{"messages": [{"role": "user", "content": [{"type": "text", "text": user}]}, messages[1]]}],
        [{"prompt": user, "completion": reply}],
        [{"instruction": "Translate.", "input": "Café", "output": reply}],
    ]
    expected = student.loss(chatml_pairs(student, messages, [1]))
    assert all(student.train(form) == expected for form in forms)
    assert student.train(line, name="data.txt") == expected


def test_a_model_without_a_template_learns_pairs(doppio):
    student = Student(doppio, None)
    assert student.train([{"prompt": "1 + 1 =", "completion": " 2"}]) == student.loss(
        [("1 + 1 =", " 2" + ENDS[0])]
    )
    assert "no chat template" in student.train([{"messages": CHAT}], run=doppio.error)


def published(name):
    return (llama_cpp("LLAMA_CPP_SOURCE") / f"models/templates/{name}.jinja").read_text()


@pytest.mark.parametrize(
    ("name", "ends"),
    [
        ("Qwen-Qwen3-0.6B", ENDS[:1]),
        ("Qwen-Qwen2.5-7B-Instruct", ENDS[:1]),
        ("meta-llama-Llama-3.1-8B-Instruct", ENDS[1:3]),
        ("GLM-4.6", ["<|endoftext|>", *ENDS[4:]]),
    ],
)
def test_each_reply_with_its_calls_and_reasoning_follows_its_own_prompt(doppio, name, ends):
    student = Student(doppio, published(name), ends)
    pairs = []
    for index in (1, 3, 5):
        prompt = student.prompt(AGENT[:index], tools=TOOLS)
        whole = student.tokenizer.apply_chat_template(AGENT[: index + 1], tools=TOOLS, tokenize=False)
        assert whole.startswith(prompt)
        ending = ENDS[5 if index == 1 else 4] if name == "GLM-4.6" else ""
        pairs.append((prompt, whole.removeprefix(prompt).rstrip("\n") + ending))
    assert student.train([{"messages": AGENT, "tools": TOOLS}]) == student.loss(pairs)


def test_a_system_message_that_moves_is_never_learnt(doppio):
    student = Student(doppio, published("mistralai-Mistral-Nemo-Instruct-2407"), ["</s>"])
    pairs = [(student.prompt(CHAT[:index]), CHAT[index]["content"] + "</s>") for index in (2, 4)]
    assert student.train([{"messages": CHAT}]) == student.loss(pairs)


def test_a_context_cuts_samples_and_says_so(student):
    lines = [{"messages": CHAT[1:3]}, {"messages": CHAT}]
    prompt = student.prompt(CHAT[1:2])
    context = f"--context={len(student.tokenizer.encode(prompt)) + 1}"
    assert student.train(lines, context) == student.loss([(prompt, "Ou")])
    assert (
        "cuts 1 of 2 samples short, and leaves no reply in 1"
        in student.train(lines, context, run=student.doppio).stderr
    )


def test_bad_data_is_refused_with_its_line(student):
    good = json.dumps({"messages": CHAT})
    image = {"role": "user", "content": [{"type": "image_url"}]}
    cases = {
        "line 3: the JSON is malformed": f"{good}\n\n{good[:-1]}",
        'line 1: expected an object with "messages"': [{"text": "a"}],
        "conversation 2: it has no reply": json.dumps([{"messages": CHAT}, {"messages": CHAT[:2]}]),
        'message 1: "robot" is not a known role': [{"messages": [{"role": "robot", "content": "a"}]}],
        'not "image_url"': [{"messages": [image, CHAT[2]]}],
        "function_call": [{"messages": [CHAT[1], CHAT[2] | {"function_call": {}}]}],
        "but the model takes 4096": [{"prompt": "a" * 5000, "completion": "b"}],
        "there are no conversations": "\n",
    }
    for message, contents in cases.items():
        assert message in student.train(contents, run=student.doppio.error)


def test_python_takes_dictionaries_or_a_path(student, tmp_path):
    module = pytest.importorskip("doppio")
    expected = student.train([{"messages": CHAT}])
    for data in ([{"messages": CHAT}], tmp_path / "data.jsonl"):
        report = module.train_adapter(tmp_path / "model", tmp_path / "python", data, precision="fp32")
        assert report.losses == pytest.approx([expected])
