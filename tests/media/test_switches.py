"""What `run` says when a switch is off, or a flag is wrong or idle."""

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("switch", "name", "contents"),
    [("opencv", "a.ppm", b"P6 1 1 255 rgb"), ("ffmpeg", "a.y4m", b"YUV4MPEG2 W1 H1 F1:1 C444\nFRAME\nyuv")],
)
def test_a_file_is_read_or_the_error_names_the_switch(
    doppio, echo, switches, tmp_path, switch, name, contents
):
    (tmp_path / name).write_bytes(contents)
    if switches[switch]:
        assert "uint8" in doppio("run", echo("uint8[1,3,2,2]"), name).stdout
    else:
        assert switch in doppio.error("run", echo("uint8[1,3,2,2]"), name).lower()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--size 3x", "--size needs"),
        ("--size 0", "--size needs"),
        ("--mean 1,2", "--mean needs"),
        ("--std nan", "--std needs"),
        ("--fit squeeze", "stretch crop pad keep"),
        ("--crop 1.5", "--crop needs"),
        ("--crop 0.5 --fit pad", "--crop is of no use"),
        ("--bgr", "--bgr is of no use"),
        ("--draw a.jpg", "--draw is of no use"),
        ("--sample-rate 8000", "--sample-rate is of no use"),
        ("--text-pair b", "once for each --text"),
        ("--text a --similarity", "at least twice"),
    ],
)
def test_a_wrong_or_idle_flag_is_refused(doppio, echo, tmp_path, flags, cause):
    np.save(tmp_path / "x.npy", np.zeros((1, 3)))
    assert cause in doppio.error("run", echo("float[1,3]"), "x.npy", *flags.split(), status=2)


@pytest.mark.parametrize("config", ["not JSON", '{"id2label": {"0": "of another head"}}', "[]"])
def test_a_config_that_does_not_fit_does_not_stop_a_ranking(doppio, echo, tmp_path, config):
    np.save(tmp_path / "x.npy", np.array([[0.25, 0.75]]))
    (tmp_path / "config.json").write_text(config)
    assert doppio("run", echo("float[1,2]"), "x.npy", "--top", "1").stdout == " 75.0%  class 1\n"
