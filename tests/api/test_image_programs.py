"""A conversation with an image from C, against the stored result of transformers."""

import json
import subprocess


def test_c_answers_about_an_image(compile_program, source_dir):
    case = source_dir / "tests/expected/cases/idefics3-images"
    program = compile_program("tests/api/images_host.c")
    printed = subprocess.check_output([program, case / "model", case / "image.npy", "Why?"])
    (check,) = json.loads((case / "checks.json").read_text())["checks"]
    assert list(map(int, printed.split())) == check["json"]["tokens"]
