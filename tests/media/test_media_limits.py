"""A small file cannot ask for a lot of memory."""

import struct
import wave
import zlib

import numpy as np
import pytest
from pictures import KEEP, PIXELS
from PIL import Image

LIMIT = ("--memory-limit", "1")
REFUSAL = "but the memory limit is 1048576"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.png", {}),
        ("a.jpg", {}),
        ("a.jpg", {"progressive": True}),
        ("a.webp", {}),
        ("a.webp", {"lossless": True}),
        ("a.webp", {"exif": b"Exif\0\0II*\0\x08\0\0\0\0\0"}),
        ("a.tif", {"compression": "tiff_lzw"}),
        ("a.tif", {"big_tiff": True}),
        ("a.bmp", {}),
        ("a.jp2", {}),
        ("a.j2k", {}),
        ("a.ppm", {}),
    ],
)
def test_an_images_size_is_read_from_its_header(doppio, opencv, echo, tmp_path, name, options):
    Image.new("RGB", (901, 702)).save(tmp_path / name, **options)
    message = doppio.error("run", echo("uint8[1,8,8,3]"), name, *LIMIT)
    assert "the image is 702x901" in message and REFUSAL in message
    Image.new("RGB", (90, 70)).save(tmp_path / name, **options)
    assert "[1,70,90,3]" in doppio("run", echo(PIXELS), name, *KEEP, *LIMIT).stdout


def test_by_default_a_gigapixel_is_refused_and_the_other_images_still_run(doppio, opencv, echo, tmp_path):
    Image.new("1", (8, 8)).save(tmp_path / "b.png")
    data = (tmp_path / "b.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 32000, 32000) + data[24:29]
    (tmp_path / "a.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    result = doppio("run", echo("uint8[1,8,8,3]"), "a.png", "b.png", status=1)
    assert "a.png: the image is 32000x32000" in result.stderr and "b.png" in result.stdout


def test_a_thin_image_cannot_be_resized_past_the_limit(doppio, opencv, echo, tmp_path):
    Image.new("RGB", (1, 9000)).save(tmp_path / "a.png")
    assert REFUSAL in doppio.error("run", echo("float[1,3,h,64]"), "a.png", *LIMIT)
    assert REFUSAL in doppio.error("run", echo("float[1,3,64,64]"), "a.png", "--fit=stretch", *LIMIT)


def test_training_holds_its_images_to_the_limit(doppio, opencv, source_dir, tmp_path):
    for name, side in (("a", 8), ("b", 900)):
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (side, side)).save(tmp_path / "photos" / name / "a.png")
    model = source_dir / "tests/release/0.1.0/classifier.onnx"
    assert REFUSAL in doppio.error("train", model, "photos", "--output=o", *LIMIT)


def test_sound_is_counted_after_it_is_resampled(doppio, ffmpeg, echo, tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 1, 0, "NONE", ""))
        file.writeframes(np.zeros(100_000, np.int16).tobytes())
    command = ["run", echo("float[1,t]"), "--sample-rate=16000"]
    assert "the sound needs at least 6400000000 bytes" in doppio.error(*command, "a.wav")
    ffmpeg("-f lavfi -i anullsrc=r=8000:cl=mono:d=60 a.aac")  # It does not say how long it is.
    assert REFUSAL in doppio.error(*command, "a.aac", *LIMIT)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.gif", "a.flv", "a.h264"])
def test_a_videos_frames_are_held_to_the_limit(doppio, ffmpeg, echo, name):
    ffmpeg(f"-f lavfi -i color=s=1024x768:d=0.1 {name}")
    assert "memory limit" in doppio.error("run", echo("uint8[1,8,8,3]"), name, *LIMIT)
