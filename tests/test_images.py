import io
import json
import struct
import zlib

import numpy as np
import pyarrow as pa
import pytest
from PIL import ExifTags, Image

from sweeper import BadInput
from sweeper.features.encoder import Encoder
from sweeper.migrations.router_format_1 import upgrade_encoder
from sweeper.table import images
from sweeper.table.cells import Column
from tests.helpers import answers, planned, space, write

RAMP = np.linspace(0, 1, 256).reshape(16, 16)
LEVELS = np.arange(256).reshape(16, 16)
SQUARE = np.pad(np.ones((8, 8), bool), 4)


def saved(image, kind="PNG", **options):
    content = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(content, kind, **options)
    return content.getvalue()


def read(*encoded):
    return images.decode(encoded, str, images.learn_reading(encoded, str)).astype(int)


def deep(low, high, dtype, kind="TIFF"):
    return saved((low + RAMP * (high - low)).astype(dtype), kind)


def square(grey, mode="RGBA"):
    """One colour all over, so only transparency shows the shape."""
    if mode in ("P", "GIF"):
        image = Image.frombytes("P", (16, 16), SQUARE.astype(np.uint8).tobytes())
        image.putpalette([grey] * 6)
        return saved(image, "PNG" if mode == "P" else "GIF", transparency=0, optimize=False)
    return saved(np.dstack([np.full((16, 16), grey)] * (len(mode) - 1) + [SQUARE * 255]).astype(np.uint8))


@pytest.mark.parametrize(
    "content",
    [
        *(deep(0, 2**bits - 1, np.uint16, kind) for bits in (10, 12, 14, 16) for kind in ("PNG", "TIFF", "PPM")),
        deep(0, 4095, ">u2"),
        deep(30_000, 33_000, np.uint16),
        deep(0, 2**24 - 1, np.int32),
        deep(-1000, 3000, np.int32),
        deep(0, 1, np.float32),
        deep(0, 255, np.float32),
        deep(-3, 3, np.float32),
        deep(0, 1e-6, np.float32),
    ],
    ids=lambda _: "",
)
def test_a_deep_image_keeps_its_contrast(content):
    assert np.abs(read(content)[0, ..., 0] - LEVELS).max() <= 1


def test_unsigned_32_bit_values_do_not_wrap_around():
    signed, unsigned = (struct.pack("<HHIH", ExifTags.Base.SampleFormat, 3, 1, form) for form in (2, 1))
    content = saved((RAMP * (2**32 - 1)).astype(np.uint32).view(np.int32), "TIFF").replace(signed, unsigned)
    assert np.abs(read(content)[0, ..., 0] - LEVELS).max() <= 1


@pytest.mark.parametrize("fault", [np.nan, np.inf, -9999, 65535])
def test_a_faulty_pixel_does_not_set_the_range(fault):
    values = RAMP.astype(np.float32)
    values[8, 8] = fault
    assert np.median(np.abs(read(saved(values, "TIFF"))[0, ..., 0] - LEVELS)) <= 3


def test_a_dim_image_stays_dim_and_reads_the_same_alone():
    encoded = [deep(0, 1023, np.uint16), deep(0, 4095, np.uint16), square(0), square(255), deep(0, 1, np.float32)]
    reading = images.learn_reading(encoded, str)
    together = images.decode(encoded, str, reading)
    assert together[:2].max((1, 2, 3)).tolist() == [63, 255]
    assert np.array_equal(together, [images.decode([content], str, reading)[0] for content in encoded])


def test_a_depth_that_training_never_saw_is_read_only_if_it_is_clear():
    reading = images.learn_reading([saved(LEVELS.astype(np.uint8))], str)
    assert np.array_equal(images.decode([deep(0, 65535, np.uint16)], str, reading)[0, ..., 0], LEVELS)
    for content in (deep(0, 4095, np.uint16), deep(0, 1, np.float32)):
        with pytest.raises(BadInput, match="no training image did"):
            images.decode([content], str, reading)


def test_16_bit_colour_is_refused_where_its_top_bits_are_empty():
    def png(most):
        rows = np.repeat(RAMP * most, 3, 1).astype(">u2")
        header = b"IHDR" + struct.pack(">2I5B", 16, 16, 16, 2, 0, 0, 0)
        data = b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
        chunks = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in (header, data, b"IEND"))
        return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)

    assert np.abs(read(png(65535))[0, ..., 1] - LEVELS).max() <= 1
    with pytest.raises(BadInput, match="reach only 15 of 255"):
        read(png(4095))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "GIF"])
@pytest.mark.parametrize("greys", [[0], [255], [128], [30], [0, 255], [0, 128, 255]])
def test_a_shape_on_a_transparent_ground_survives(greys, mode):
    pixels = read(*(square(grey, mode) for grey in greys))[..., 0]
    assert pixels[:, 8, 8].tolist() == greys
    assert np.abs(pixels[:, 8, 8] - pixels[:, 0, 0]).min() >= 63


@pytest.mark.parametrize("ink", [0, 255])
def test_transparency_that_training_never_saw_gets_the_training_images_ground(ink):
    opaque = np.where(SQUARE, ink, 255 - ink).astype(np.uint8)
    reading = images.learn_reading([saved(opaque)], str)
    assert np.array_equal(images.decode([square(ink)], str, reading)[0, ..., 0], opaque)


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_cmyk_keeps_its_colours(kind):
    content = saved(Image.new("RGB", (8, 8), (200, 40, 90)).convert("CMYK"), kind)
    assert read(content)[0, 4, 4] == pytest.approx([200, 40, 90], abs=3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize(("orientation", "shape"), [(3, (16, 32)), (6, (32, 16)), (8, (32, 16))])
def test_the_shape_is_that_of_the_upright_image(kind, orientation, shape):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    assert read(saved(Image.new("RGB", (32, 16)), kind, exif=exif)).shape[1:3] == shape


def test_a_stored_router_reads_images_as_it_was_trained_to(tmp_path):
    encoded = [deep(0, 4095, np.uint16), square(0), deep(0, 1, np.float32)]
    columns = answers(600) | {"image": encoded * 200}
    spec = space(space={"router": "resnet4"})
    spec["data"]["features"] = ["image"]
    encoder = planned(write(tmp_path, columns, spec))[1].encoder
    described, arrays = encoder.stored()
    described = json.loads(json.dumps(described))
    given = {"image": Column("", "image", pa.array(encoded), np.arange(3))}
    assert np.array_equal(Encoder.restore(described, arrays).image.pixels(given["image"]), read(*encoded))

    features = [{"column": "image", "kind": "image"}]
    stored = {"features": features, "image_shape": encoder.image.reading.shape}
    upgraded = upgrade_encoder(described | stored)
    assert Encoder.restore(upgraded, arrays).image.pixels(given["image"]).max((1, 2, 3)).tolist() == [15, 0, 1]
