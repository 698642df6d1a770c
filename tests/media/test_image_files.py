"""Decoding, against Pillow."""

import numpy as np
import pytest
from pictures import KEEP, PIXELS, assert_within, noise, on_white, save_noise
from PIL import Image, ImageOps

pytestmark = pytest.mark.usefixtures("opencv")


@pytest.fixture
def decode(input_of):
    return lambda name: input_of(PIXELS, name, *KEEP)[0]


@pytest.mark.parametrize(
    ("name", "orientation"),
    [
        *[("a.jpg", number) for number in range(1, 9)],
        ("a.png", 6),
        ("a.webp", 8),
        ("a.tiff", 3),
        ("a.tiff", 6),
    ],
)
def test_exif_turns_an_image_upright(decode, tmp_path, name, orientation):
    stored = Image.fromarray(noise(20, 31))
    exif = stored.getexif()
    exif[0x112] = orientation
    stored.save(tmp_path / name, exif=exif, lossless=True, subsampling=0)
    source = Image.open(tmp_path / name) if name == "a.jpg" else stored
    assert_within(decode(name), ImageOps.exif_transpose(source), 0)


@pytest.mark.parametrize(
    ("name", "mode", "levels"),
    [
        *[("a.png", mode, 0) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        *[("a.tiff", mode, 1) for mode in ("L", "RGBA", "CMYK")],
        ("a.jpg", "L", 0),
        ("a.jpg", "CMYK", 2),  # OpenCV divides by 256 where Pillow rounds a division by 255.
        ("a.webp", "RGBA", 0),
        ("a.bmp", "P", 0),
        ("a.ppm", "RGB", 0),
    ],
)
def test_each_colour_mode_looks_as_it_does_on_a_white_page(decode, tmp_path, name, mode, levels):
    channels = noise(20, 31, 4)
    image = Image.frombytes("CMYK" if mode == "CMYK" else "RGBA", (31, 20), channels.tobytes())
    (image.convert("RGB") if mode == "P" else image).convert(mode).save(tmp_path / name, lossless=True)
    assert_within(decode(name), on_white(Image.open(tmp_path / name)), levels)


@pytest.mark.parametrize("mode", ["P", "RGB"])
def test_one_colour_may_be_transparent(decode, tmp_path, mode):
    image = Image.fromarray(noise(20, 31)).quantize(8).convert(mode)
    image.save(tmp_path / "a.png", transparency=image.getpixel((0, 0)))
    assert_within(decode("a.png"), on_white(Image.open(tmp_path / "a.png")), 0)


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
def test_sixteen_bits_are_scaled_and_not_clipped(decode, tmp_path, name):
    deep = np.random.default_rng(0).integers(0, 65536, (20, 31), np.uint16)
    Image.fromarray(deep).save(tmp_path / name)
    assert_within(decode(name), np.dstack([np.rint(deep / 257)] * 3), 0)


@pytest.mark.parametrize(
    "contents",
    [
        b"P5 # 10 bits\n2 1 1023 \3\xff\0\xcd",
        b"P5 2 1\n# a\n# b\n15 \x0f\3",
        b"P2 2 1 15 15 3 ",
        b"P2 2 1 1000 1000 200 ",
    ],
)
def test_netpbm_says_what_is_white(decode, tmp_path, contents):
    (tmp_path / "a.pgm").write_bytes(contents)
    assert decode("a.pgm")[0, :, 0].tolist() == [255, 51]


def test_a_profile_that_libpng_dislikes_prints_nothing(doppio, echo, tmp_path):
    Image.fromarray(noise(4, 4)).save(tmp_path / "a.png", icc_profile=b"too short")
    assert doppio("run", echo(PIXELS), "a.png").stderr == ""


def test_a_progressive_jpeg_with_a_trailer_and_no_extension_is_read(decode, tmp_path):
    Image.fromarray(noise(40, 40)).save(tmp_path / "a", "JPEG", progressive=True, restart_marker_blocks=2)
    expected = np.asarray(Image.open(tmp_path / "a"))
    with open(tmp_path / "a", "ab") as file:
        file.write(b"a motion photo's video")
    assert_within(decode("a"), expected, 0)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("kept", [0.02, 0.6, 0.999])
def test_a_file_that_is_cut_short_is_an_error(doppio, echo, tmp_path, name, kept):
    save_noise(tmp_path / name, 64, 64)
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: int(kept * len(whole))])
    message = doppio.error("run", echo(PIXELS), name)
    assert f"{name}: " in message
    assert "cut short" in message


@pytest.mark.parametrize(
    ("contents", "cause"), [(b"", "an empty file"), (b"<html>404", "a web page"), (b"words" * 9, "damaged")]
)
def test_what_only_has_an_images_name_is_an_error(doppio, echo, tmp_path, contents, cause):
    (tmp_path / "a.jpg").write_bytes(contents)
    assert cause in doppio.error("run", echo(PIXELS), "a.jpg")
