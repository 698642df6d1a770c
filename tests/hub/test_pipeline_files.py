"""Which of the files in Stable Audio 3's repository are its pipeline."""

import pytest

ENCODER = "onnx/t5gemma/encoder.onnx"
TOKENIZER = "tensorRT/sm_90/t5gemma/tokenizer.json"
DENOISERS = [
    f"onnx/sa3-{size}/dit_{kind}.onnx" for size in ("m", "sm-music", "sm-sfx") for kind in ("fp16", "fp8")
]
AUTOENCODERS = [
    f"onnx/same-{size}/{name.format(kind)}.onnx"
    for size, half in (("l", "fp16"), ("s", "bf16"))
    for kind in (half, "fp8")
    for name in ("enc_{}", "dec_{}", "dec_{}_limiter", "legacy/dec_{}")
]
FILES = [
    ENCODER,
    TOKENIZER,
    *DENOISERS,
    *AUTOENCODERS,
    "tokenizer.model",
    "tensorRT/sm_90/sa3-m/dit_fp16.trt",
]


@pytest.mark.parametrize(
    ("kind", "denoiser", "decoder"),
    [
        ("", "sa3-sm-music/dit_fp16", "same-s/dec_bf16_limiter"),
        (":sm-sfx", "sa3-sm-sfx/dit_fp16", "same-s/dec_bf16_limiter"),
        (":medium", "sa3-m/dit_fp16", "same-l/dec_fp16_limiter"),
        (":sa3-m+same-s", "sa3-m/dit_fp16", "same-s/dec_bf16_limiter"),
        (":dit_fp8+same-l/dec_fp16", "sa3-sm-music/dit_fp8", "same-l/dec_fp16"),
    ],
)
def test_one_file_of_each_part_is_downloaded(doppio, hub, kind, denoiser, decoder):
    hub.publish("acme/audio", FILES)
    doppio("pull", f"acme/audio{kind}")
    wanted = [ENCODER, f"onnx/{denoiser}.onnx", f"onnx/{decoder}.onnx", TOKENIZER]
    assert sorted(hub.downloads) == sorted(wanted)
    # The files are stubs, so the first that is read is refused.
    assert TOKENIZER in doppio.error("compose", f"acme/audio{kind}", "", "--output", "a.wav")
    assert sorted(hub.downloads) == sorted(wanted)


def test_a_wrong_type_lists_the_choices(doppio, hub):
    hub.publish("acme/audio", FILES)
    message = doppio.error("compose", "acme/audio:large", "", "--output", "a.wav")
    assert 'no type "large"; the denoisers are sa3-m/dit_fp16, sa3-m/dit_fp8, sa3-sm-music/' in message
    assert not hub.downloads


def test_one_graph_can_still_be_pulled_by_its_name(doppio, hub):
    hub.publish("acme/audio", FILES)
    assert doppio.json("pull", "acme/audio:same-s/enc_bf16.onnx")["path"].endswith("same-s/enc_bf16.onnx")
