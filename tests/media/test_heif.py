"""HEIC and AVIF photos, against the pixels that were encoded."""

import numpy as np
import pillow_heif
import pytest
from pictures import KEEP, PIXELS, assert_within, noise, on_white
from PIL import Image, ImageOps

LOSSLESS_HEIC = {"quality": -1, "chroma": 444, "matrix_coefficients": 0}
# Pillow's AVIF is always YCbCr, which rounds twice.
BEST_AVIF = {"quality": 100, "subsampling": "4:4:4"}
AVIF_LEVELS = 2


@pytest.fixture
def decode(input_of, switches):
    if not switches["heif"]:
        pytest.skip("the build has no USE_HEIF")
    return lambda name: input_of(PIXELS, name, *KEEP)[0]


def exif_of(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    return exif.tobytes()


def upright(image, orientation):
    turned = image.copy()
    turned.getexif()[0x112] = orientation
    return ImageOps.exif_transpose(turned)


def save_heic(path, image, is_deep=False, **options):
    """A deep one has 10 bits, which round to the image's 8."""
    pixels = np.asarray(image).astype(np.uint16) * 257 if is_deep else np.asarray(image)
    mode = f"{image.mode};16" if is_deep else image.mode
    pillow_heif.encode(mode, image.size, pixels.tobytes(), path, **LOSSLESS_HEIC | options)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["avif", "heic", "deep"])
def test_a_photo_is_turned_upright_once(decode, tmp_path, kind, orientation):
    stored = Image.fromarray(noise(67, 95, 4))
    if kind == "avif":
        stored.save(tmp_path / "photo", "AVIF", exif=exif_of(orientation), **BEST_AVIF)
    else:
        save_heic(tmp_path / "photo", stored, kind == "deep", exif=exif_of(orientation))
    assert_within(
        decode("photo"), on_white(upright(stored, orientation)), AVIF_LEVELS if kind == "avif" else 0
    )


@pytest.mark.parametrize("is_deep", [False, True])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB"])
def test_each_colour_mode_looks_as_it_does_on_a_white_page(decode, tmp_path, mode, is_deep):
    image = Image.fromarray(noise(64, 80, 4)).convert(mode)
    save_heic(tmp_path / "a.heic", image, is_deep)
    assert_within(decode("a.heic"), on_white(image), 0)


@pytest.mark.parametrize(
    "options", [{}, BEST_AVIF | {"range": "limited"}, BEST_AVIF | {"alpha_premultiplied": True}], ids=str
)
def test_a_usual_avif_agrees_with_pillow(decode, tmp_path, options):
    rows, columns = np.mgrid[:65, :99]
    smooth = np.stack([rows + 30, columns + 90, 220 - rows, 255 - columns], -1).astype(np.uint8)
    Image.fromarray(smooth).save(tmp_path / "a.avif", **{"quality": 90} | options)
    assert_within(decode("a.avif"), on_white(Image.open(tmp_path / "a.avif")), 3)


def test_a_folder_may_hold_them(doppio, decode, write_model, tmp_path):
    write_model("(float[1,3,8,8] x) => (float[1,3] y) { p = GlobalAveragePool(x) y = Flatten(p) }")
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (64, 64), "red").save(tmp_path / "photos/a.avif")
    save_heic(tmp_path / "photos/b.HEIC", Image.new("RGB", (64, 64), "blue"))
    lines = doppio("run", "model.onnx", "photos", "--top", 1).stdout
    assert lines.index("a.avif") < lines.index("class 0") < lines.index("b.HEIC") < lines.index("class 2")


def test_the_memory_limit_holds_from_the_header(doppio, decode, echo, tmp_path):
    Image.new("RGB", (1000, 600)).save(tmp_path / "a.avif", speed=10)
    assert "600x1000, which needs" in doppio.error(
        "run", echo("uint8[1,3,2,2]"), "a.avif", "--memory-limit", 1
    )


@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
@pytest.mark.parametrize("name", ["a.avif", "a.heic"])
def test_a_photo_that_is_cut_short_is_refused(doppio, decode, echo, tmp_path, name, share):
    image, path = Image.fromarray(noise(64, 64)), tmp_path / name
    image.save(path) if name == "a.avif" else save_heic(path, image)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert f"{name}: libheif cannot read" in doppio.error("run", echo("uint8[1,3,2,2]"), name)


def test_without_the_switch_the_error_names_it(doppio, switches, echo, tmp_path):
    if switches["heif"]:
        pytest.skip("the build has USE_HEIF")
    Image.new("RGB", (8, 8)).save(tmp_path / "a.avif")
    assert "USE_HEIF" in doppio.error("run", echo("uint8[1,3,2,2]"), "a.avif")
