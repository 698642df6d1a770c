"""doppio chat, as someone at a terminal types to it."""

import fcntl
import json
import os
import pty
import select
import signal
import subprocess
import termios

import pytest
from model_files import SMOLLM, download
from tokenizers import Tokenizer

UP, LEFT, HOME, ALT_ENTER, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\x01", "\x1b\r", "\x03", "\x04"


class Terminal:
    """Standard input and standard error are a terminal, and the replies come through a pipe."""

    def __init__(self, doppio, *flags):
        self.tokenizer = Tokenizer.from_file(f"{download(SMOLLM)}/tokenizer.json")
        self.keyboard, self.device = pty.openpty()
        self.edits = doppio.json("info")["use"]["libedit"]
        self.chat = subprocess.Popen(
            [doppio.path, "chat", download(SMOLLM), "--json", "--context", "4096", *flags],
            stdin=self.device,
            stdout=subprocess.PIPE,
            stderr=self.device,
            env=os.environ | {"TERM": "xterm", "LC_ALL": "C", "HOME": str(doppio.cwd)},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self.await_output("> ")

    def await_output(self, text):
        seen = b""
        while text.encode() not in seen:
            assert select.select([self.keyboard], [], [], 120)[0], seen
            seen += os.read(self.keyboard, 1)
        # The prompt is drawn just before the terminal stops gathering whole lines.
        while self.edits and text.endswith(" ") and termios.tcgetattr(self.device)[3] & termios.ICANON:
            assert self.chat.poll() is None

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def send(self, *lines):
        """Types each line after its prompt, and gives the message that the model read."""
        for line in lines[:-1]:
            self.type(line + "\r")
            self.await_output("... ")
        self.type(lines[-1] + "\r")
        prompt = self.tokenizer.decode(self.reply()["prompt_tokens"], skip_special_tokens=False)
        return prompt.rpartition("<|im_start|>user\n")[2].partition("<|im_end|>")[0]

    def reply(self):
        assert select.select([self.chat.stdout], [], [], 120)[0]
        result = json.loads(self.chat.stdout.readline())
        self.await_output("\x1b[?2004h" if self.edits else "\n")
        self.await_output("> ")
        return result


@pytest.fixture
def start(doppio):
    terminals = []

    def open_terminal(*flags):
        terminals.append(Terminal(doppio, *flags))
        return terminals[-1]

    yield open_terminal
    for terminal in terminals:
        terminal.chat.kill()
        terminal.chat.communicate()
        os.close(terminal.keyboard)
        os.close(terminal.device)


@pytest.fixture
def editing(start):
    terminal = start("--max-tokens", "1")
    if not terminal.edits:
        pytest.skip("needs USE_LIBEDIT")
    return terminal


def test_a_message_can_have_several_lines(start):
    terminal = start("--max-tokens", "1")
    assert terminal.send("one\\", "two\\", "three") == "one\ntwo\nthree"
    assert terminal.send('"""', "a\\", "", '  b"""') == "a\\\n\n  b"
    assert terminal.send('"""short"""') == "short"
    terminal.type(CTRL_D)
    assert terminal.chat.wait(120) == 0


def test_lines_are_edited_and_recalled_and_leave_no_file(editing, tmp_path):
    assert editing.send(f"Grüße 世界{LEFT}新{HOME}¡") == "¡Grüße 世新界"
    assert editing.send(f"a{ALT_ENTER}b") == "a\nb"
    assert editing.send(f"{UP}{UP}!") == "¡Grüße 世新界!"
    editing.type(CTRL_D)
    assert editing.chat.wait(120) == 0
    assert not list(tmp_path.iterdir())


def test_pasted_lines_are_one_message(editing):
    assert editing.send("Fix: \x1b[200~if a:\r\tb()\r\rc\x1b[201~ please") == "Fix: if a:\n\tb()\n\nc please"


def test_ctrl_c_drops_what_was_typed_and_then_ends_the_program(editing):
    editing.type("never sent")
    editing.await_output("sent")
    editing.type(CTRL_C)
    editing.await_output("> ")
    assert editing.send("kept") == "kept"
    editing.type(CTRL_C)
    assert editing.chat.wait(120) == -signal.SIGINT
    assert termios.tcgetattr(editing.device)[3] & termios.ECHO
