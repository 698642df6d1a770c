"""Frames, against FFmpeg's command."""

import json
import os
import struct
import subprocess

import numpy as np
import pytest
from pictures import KEEP, assert_within

FRAMES = "uint8[n,h,w,3]"
SOURCE = "-f lavfi -i testsrc2=s=50x38:r=10:d=1.1"
MEANS = "(float[n,3,16,16] x) => (float[n,3,1,1] y) { y = GlobalAveragePool(x) }"


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def expect_ffmpegs_frames(ffmpeg, results, name):
    assert [(r["frame"], round(r["seconds"], 6)) for r in results] == [
        (index, index / 10) for index in range(11)
    ]
    frames = np.array([r["outputs"][0]["values"] for r in results])
    raw = ffmpeg(f"-i {name} -sws_flags bicubic+accurate_rnd+full_chroma_int -pix_fmt rgb24 -f rawvideo -")
    assert_within(frames, np.frombuffer(raw, np.uint8).reshape(11, -1), 0)


@pytest.mark.parametrize(
    "encoding",
    [
        "-c:v mpeg4 -bf 2 a.mp4",
        "-c:v ffv1 -colorspace bt709 a.mkv",
        "-c:v ffv1 -pix_fmt yuv444p10le -color_range pc a.mkv",
        "-c:v mjpeg a.avi",
        "a.gif",
    ],
)
def test_every_frame_comes_in_order_and_in_its_colours(ffmpeg, doppio, echo, encoding):
    ffmpeg(f"{SOURCE} {encoding}")
    name = encoding.split()[-1]
    expect_ffmpegs_frames(ffmpeg, records(doppio("run", echo(FRAMES), name, *KEEP)), name)


@pytest.mark.parametrize(
    "matrix", [(0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0), (-1, 0, 0, 1), (0, 1, 1, 0)]
)
def test_frames_are_turned_as_the_phone_was_held(ffmpeg, doppio, echo, tmp_path, matrix):
    ffmpeg(f"{SOURCE} -c:v png a.mov")
    contents = bytearray((tmp_path / "a.mov").read_bytes())
    struct.pack_into(">2i4x2i", contents, contents.rindex(b"tkhd") + 44, *(entry << 16 for entry in matrix))
    (tmp_path / "a.mov").write_bytes(contents)
    results = records(doppio("run", echo(FRAMES), "a.mov", *KEEP))
    assert results[0]["outputs"][0]["shape"] == ([1, 38, 50, 3] if matrix[0] else [1, 50, 38, 3])
    expect_ffmpegs_frames(ffmpeg, results, "a.mov")


def test_frames_are_saved_by_number(ffmpeg, doppio, write_model, tmp_path):
    ffmpeg(f"{SOURCE} a.mkv")
    values = records(doppio("run", write_model(MEANS), "a.mkv"))[10]["outputs"][0]["values"]
    saved = records(doppio("run", write_model(MEANS), "a.mkv", "--output-dir", "out"))[10]["outputs"][0]
    assert saved["file"] == "out/000010/y.npy"
    assert np.load(tmp_path / saved["file"]).ravel().tolist() == values


def test_memory_does_not_grow_with_the_length(ffmpeg, doppio, write_model, tmp_path):
    def peak_kib(repeats):
        ffmpeg(f"-stream_loop {repeats - 1} -i part.mkv -c copy -y a.mkv")
        command = [doppio.path, "run", write_model(MEANS), tmp_path / "a.mkv", "--threads", "1"]
        # A sanitiser would hold on to what is freed.
        environment = os.environ | {"ASAN_OPTIONS": "quarantine_size_mb=0"}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
            # Until the last lines are read it is alive, since they are more than a pipe holds.
            for _ in range(100 * repeats - 700):
                assert process.stdout.readline()
            with open(f"/proc/{process.pid}/status") as status:
                peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
            assert len(process.stdout.readlines()) == 700
        return peak

    ffmpeg("-f lavfi -i testsrc2=s=96x96:r=100:d=1 -c:v mpeg4 part.mkv")
    # 2000 more frames have 54000 KiB of pixels, and 6000 KiB of inputs.
    assert peak_kib(28) - peak_kib(8) < 3000


def test_a_video_that_is_cut_short_gives_its_first_frames_and_says_so(ffmpeg, doppio, write_model, tmp_path):
    ffmpeg(f"{SOURCE} -c:v mjpeg -movflags faststart a.mp4")
    whole = (tmp_path / "a.mp4").read_bytes()
    (tmp_path / "a.mp4").write_bytes(whole[: len(whole) * 2 // 3])
    result = doppio("run", write_model(MEANS), "a.mp4", status=1)
    assert 3 <= len(records(result)) < 11
    assert "a.mp4: it is cut short" in result.stderr


def test_sound_alone_is_no_video(ffmpeg, doppio, echo):
    ffmpeg("-f lavfi -i sine=d=0.1 a.wav")
    assert "a.wav: it has no video" in doppio.error("run", echo(FRAMES), "a.wav")


def test_the_example_names_each_change_of_scene(ffmpeg, write_model, write_json, build_dir, tmp_path):
    ffmpeg("-f lavfi -i color=red:s=16x16:r=4:d=1[a];color=blue:s=16x16:r=4:d=1[b];[a][b]concat a.mkv")
    write_json("config.json", {"id2label": {"0": "red", "1": "green", "2": "blue"}})
    command = [build_dir / "bin/watch_example", write_model(MEANS), tmp_path / "a.mkv"]
    assert subprocess.check_output(command, text=True) == "0.00 s: red\n1.00 s: blue\n"


def test_the_child_of_a_fork_gets_an_error_from_an_open_video(ffmpeg, compile_program, tmp_path):
    ffmpeg(f"{SOURCE} -c:v mpeg4 a.mp4")
    subprocess.run([compile_program("tests/media/forked_video.c"), tmp_path / "a.mp4"], check=True)
