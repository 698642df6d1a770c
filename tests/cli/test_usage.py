import os
import re
import subprocess

import pytest

COMMANDS = [
    "info",
    "pull",
    "inspect",
    "run",
    "generate",
    "chat",
    "embed",
    "rerank",
    "classify",
    "compose",
    "transcribe",
    "speak",
    "tokenize",
    "perplexity",
    "bench",
    "build",
    "serve",
    "train",
    "verify",
    "quantize",
    "imatrix",
]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["frobnicate"], '"frobnicate" is not a command'),
        (["run"], "run needs MODEL"),
        (["inspect", "a.onnx", "b.onnx"], 'no use for "b.onnx"'),
        (["run", "m.onnx", "--runs", "3"], "run has no flag --runs"),
        (["run", "m.onnx", "--flagfile=x"], "run has no flag --flagfile"),
        (["run", "m.onnx", "--threads"], "--threads needs a value"),
        (["run", "m.onnx", "--output-dir", "--json"], "--output-dir needs a value"),
        (["run", "m.onnx", "--threads", "two"], '"two"'),
        (["run", "m.onnx", "--threads=-1"], '"-1"'),
        (["run", "m.onnx", "--threads=99999999999"], '"99999999999"'),
        (["run", "m.onnx", "--precision", "fp4"], "fp32 fp16"),
        (["verify", "d", "--rtol", "nan"], '"nan"'),
        (["verify", "d", "--rtol", "1", "--scaled-tol", "1"], "takes the place of"),
        (["inspect", "m.onnx", "--dot", "--json"], "exclude each other"),
    ],
)
def test_wrong_usage_exits_with_2_and_names_the_cause(doppio, arguments, cause):
    assert cause in doppio.error(*arguments, status=2)


def test_no_arguments_prints_help_as_an_error(doppio):
    assert doppio(status=2).stderr == doppio("--help").stdout


def test_help_lists_every_command(doppio):
    assert re.findall(r"^  (\w+) ", doppio("--help").stdout, re.MULTILINE) == COMMANDS


def test_two_dashes_end_the_flags(doppio, write_model):
    write_model("(float[1] x) => (float[1] y) { y = Relu(x) }", "--json")
    assert "Relu" in doppio("inspect", "--", "--json").stdout


def test_a_full_disk_under_standard_output_is_an_error(doppio):
    with open("/dev/full", "w") as full:
        result = subprocess.run([doppio.path, "info"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert "No space left" in result.stderr


def test_info_reports_the_switches_that_the_build_was_configured_with(doppio, build_dir):
    record = dict(re.findall(r'(\w+)="(.*)"', (build_dir / "package/build-config").read_text()))
    info = doppio.json("info")
    assert info["use"] == {word.lstrip("-"): word[0] != "-" for word in record["USE"].split()}
    assert info["cuda_archs"] == record["TORCH_CUDA_ARCH_LIST"].split()
    assert doppio("--version").stdout == f"doppio {record['VERSION']}\n"
    assert record["USE"] in doppio("info").stdout


def test_info_reports_a_capped_instruction_set(doppio):
    info = doppio.json("info", env=os.environ | {"DOPPIO_CPU_ISA": "baseline"})
    assert info["cpu"]["isa"] == "baseline"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_keeps_each_flag_apart_from_its_description(doppio, command):
    lines = re.findall(r"^  --.*", doppio(command, "--help").stdout, re.MULTILINE)
    assert all(re.match(r"  --[a-z-]+( [A-Z]+)?  +\S", line) for line in lines)


def flags_in_help(doppio, command):
    return re.findall(r"^  (--[a-z-]+)", doppio(command, "--help").stdout, re.MULTILINE)


@pytest.mark.parametrize("command", COMMANDS)
def test_manual_page_renders_cleanly_with_every_flag(doppio, build_dir, command):
    page = build_dir / f"manuals/doppio-{command}.1"
    result = subprocess.run(
        ["groff", "-man", "-ww", "-Tascii", "-P-cbou", page], capture_output=True, text=True
    )
    assert result.stderr == ""
    options = result.stdout.partition("OPTIONS")[2].partition("\nEXAMPLE")[0]
    assert re.findall(r"^ {5,7}(--[a-z-]+)", options, re.MULTILINE) == flags_in_help(doppio, command)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_docs_describe_every_flag(doppio, source_dir, command):
    names = ("cli.md", "language-models.md", "media.md", "server.md", "speech.md", "tasks.md", "training.md")
    names += ("compose.md", "speak.md")
    pages = [(source_dir / "docs" / name).read_text() for name in names]
    documented = re.findall(r"`(--[a-z-]+)", "".join(pages))
    assert set(flags_in_help(doppio, command)) <= set(documented)


def complete_in_bash(build_dir, *words):
    script = 'source "$0"; COMP_WORDS=(doppio "$@"); COMP_CWORD=$#; _doppio; echo "${COMPREPLY[@]}"'
    return subprocess.check_output(
        ["bash", "-c", script, build_dir / "manuals/doppio.bash", *words], text=True
    ).split()


def test_bash_completes_commands_flags_and_values(doppio, build_dir):
    assert complete_in_bash(build_dir, "in") == ["info", "inspect"]
    assert complete_in_bash(build_dir, "bench", "--") == [*flags_in_help(doppio, "bench"), "--help"]
    assert complete_in_bash(build_dir, "run", "--precision", "fp") == ["fp32", "fp16", "fp8"]
    assert complete_in_bash(build_dir, "run", "--device", "=", "cu") == ["cuda"]
    assert complete_in_bash(build_dir, "run", "mod") == []  # Left to bash's own completion of files.


@pytest.mark.parametrize(
    ("typed", "completed"),
    [("ver", "verify"), ("bench --prof", "--profile"), ("run --precision=bf", "--precision=bf16")],
)
def test_zsh_completes_commands_flags_and_values(build_dir, typed, completed):
    # Completion needs a terminal. Control-A and `echo` turn the completed line into output.
    script = r"""
        zmodload zsh/zpty
        zpty shell zsh -f -i
        zpty -w shell "bindkey -e; fpath=(${(q)0} \$fpath); autoload compinit; compinit -u -D; echo RE''ADY"
        zpty -r shell line '*READY*'
        zpty -w shell "doppio $1"$'\t\C-a'"echo LI''NE "$'\C-e'"; echo DO''NE"
        zpty -r shell line '*DONE*'
        print -r -- "${line##*LINE}"
    """
    command = ["zsh", "-f", "-c", script, build_dir / "manuals", typed]
    assert completed in subprocess.check_output(command, text=True, timeout=60).split()
