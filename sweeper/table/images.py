"""Decoding images of any size and mode into one uint8 array."""

import io
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from sweeper import limits
from sweeper.errors import BadInput
from sweeper.table.cells import Column
from trainers.arrays import Array

type Namer = Callable[[int], str]
DEFAULT_LONGEST_SIDE = 224
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
FORMAT_NAMES = f"{', '.join(FORMATS[:-1])} or {FORMATS[-1]}"
# Pillow's modes for grey images of more than 8 bits, and the kind of number that each holds.
DEEP_MODES = dict.fromkeys(("I", "I;16", "I;16B", "I;16L", "I;16N"), "integer") | {"F": "float"}
SIDEWAYS = (5, 6, 7, 8)  # The EXIF orientations that swap height and width.
# The grey levels that may go behind transparent pixels, by preference, and how far a shape should lie from one.
BACKGROUNDS = (0, 255, 128, 64, 192)
ENOUGH_CONTRAST = 64
CORNERS_SAMPLED = 64
# An image's most extreme pixels, up to this share at each end, are faults if they widen the range this many times.
STRAY_SHARE, STRAY_WIDENING = 0.01, 8


@dataclass(frozen=True)
class Reading:
    """How images become pixels. It is stored with a router, so no image depends on the others that come with it.

    The defaults are what a router that stores only a shape was trained with, and must never change.
    """

    shape: Sequence[int]  # Height, width and channels.
    # By kind of deep image, the values that become black and white. None: the top 8 of 16 bits, and others clipped.
    ranges: Mapping[str, Sequence[float]] | None = None
    # The grey level behind transparent pixels. None: transparency is ignored.
    background: int | None = None


def encoded_images(column: Column) -> tuple[list[bytes], Namer]:
    """A column's images, and what to call each in a message."""
    return column.images(), lambda index: f"{column.source}, row {column.rows[index] + 1}"


def is_image_file(path: Path) -> bool:
    """Whether it begins as an image that can be decoded does, whatever its name."""
    try:
        with _opened(path, str(path)):
            return True
    except BadInput:
        return False


def learn_reading(encoded: Sequence[bytes], name: Namer, side: int | None = None) -> Reading:
    """The reading that suits these images: their commonest size unless `side` is given, and grey only if all are."""
    sizes: Counter[tuple[int, int]] = Counter()
    colour = False
    extremes: dict[str, list[Array]] = {}
    contrasts: list[Array] = []
    brightest_of_cut: dict[int, int] = {}
    for index, content in enumerate(encoded):
        with _opened(content, name(index)) as image:
            sizes[_upright_size(image)] += 1
            colour |= Image.getmodebase(image.mode) != "L"
            if image.mode in DEEP_MODES:
                values = _deep_values(image)
                if (finite := values[np.isfinite(values)]).size:
                    ends = np.quantile(finite, [0, STRAY_SHARE, 1 - STRAY_SHARE, 1])
                    extremes.setdefault(DEEP_MODES[image.mode], []).append(ends)
                continue
            if _is_cut_to_8_bits(image, content):
                brightest_of_cut[index] = int(np.asarray(image.convert("RGB")).max())
            if image.has_transparency_data and (contrast := _contrasts(image)) is not None:
                contrasts.append(contrast)
    _refuse_lost_bits(brightest_of_cut, name)

    width, height = sizes.most_common(1)[0][0]
    shrink = min(1, DEFAULT_LONGEST_SIDE / max(width, height))
    shape = side or max(1, round(height * shrink)), side or max(1, round(width * shrink)), 3 if colour else 1
    reading = Reading(shape, {kind: _range(np.array(ends)) for kind, ends in extremes.items()})
    if contrasts:
        return replace(reading, background=BACKGROUNDS[np.min(contrasts, 0).clip(max=ENOUGH_CONTRAST).argmax()])
    # Should a transparent image come later, it gets the background that these have.
    corners = decode(encoded[:CORNERS_SAMPLED], name, reading)[:, 0, 0]
    return replace(reading, background=int(np.median(corners)))


def decode(encoded: Sequence[bytes], name: Namer, reading: Reading) -> Array:
    """uint8 [images, height, width, channels]."""
    height, width, channels = reading.shape
    count = len(encoded) * height * width * channels
    limits.require(count, 4 * limits.CELLS, "pixel values", name(0), "Use fewer or smaller images.")
    mode, size = "RGB" if channels == 3 else "L", (width, height)
    images = np.empty((len(encoded), *reading.shape), np.uint8)
    for index, content in enumerate(encoded):
        place = name(index)
        with _opened(content, place) as image:
            ImageOps.exif_transpose(image, in_place=True)
            fitted = _flattened(image, reading, place)
            if (fitted.mode, fitted.size) != (mode, size):
                fitted = fitted.convert(mode).resize(size, Image.Resampling.BILINEAR)
            images[index] = np.asarray(fitted).reshape(reading.shape)
    return images


def encode(image: Array) -> bytes:
    content = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(content, "PNG", compress_level=1)
    return content.getvalue()


@contextmanager
def _opened(content: bytes | Path, name: str) -> Iterator[Image.Image]:
    try:
        with Image.open(content if isinstance(content, Path) else io.BytesIO(content), formats=FORMATS) as image:
            yield image
    except BadInput:
        raise
    except (OSError, ValueError, SyntaxError, RuntimeError, Image.DecompressionBombError) as error:
        cause = f"It is damaged, or not {FORMAT_NAMES}."
        if isinstance(content, bytes) and content.startswith((b"II*\0", b"MM\0*")):
            cause = "It is damaged, or a TIFF of 64-bit values, of floats in colour or of many channels."
        raise BadInput(f"{name}: not an image that can be decoded. {cause} Save it as PNG, or remove it.") from error


def _flattened(image: Image.Image, reading: Reading, name: str) -> Image.Image:
    """The image with 8 bits a channel, and with its background behind it."""
    if image.mode in DEEP_MODES and reading.ranges is not None:
        return Image.fromarray(_grey_levels(image, reading.ranges, name))
    if image.mode.startswith("I;16"):  # Pillow would clip these at 255.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data and reading.background is not None:
        behind = Image.new("L", image.size, reading.background).convert("RGBA")
        return Image.alpha_composite(behind, image.convert("RGBA"))
    return image.convert("RGBA") if image.mode == "P" else image


def _upright_size(image: Image.Image) -> tuple[int, int]:
    """Width and height as the image is shown. Pillow has already turned a TIFF's."""
    # A PNG's own getexif would decode the whole image.
    sideways = image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation) in SIDEWAYS
    return (image.height, image.width) if sideways else image.size


def _deep_values(image: Image.Image) -> Array:
    values = np.asarray(image)
    # Pillow reads a TIFF's unsigned 32-bit values as signed.
    if image.mode == "I" and image.format == "TIFF" and image.getexif().get(ExifTags.Base.SampleFormat, 1) == 1:
        values = values.view(np.uint32)
    return values.astype(np.float64)


def _range(extremes: Array) -> tuple[float, float]:
    """The values that become black and white, from each image's least, low, high and greatest.

    It is 0 to 1, or 0 to the most that some number of bits holds, if the images fill half of that. Else it is theirs.
    """
    least, low = extremes[:, :2].min(0).tolist()
    high, greatest = extremes[:, 2:].max(0).tolist()
    if not 0 < (high - low) * STRAY_WIDENING < greatest - least:
        low, high = least, greatest
    full = 2.0 ** max(1, int(high).bit_length()) - 1
    if low >= 0 and (high - low >= full / 2 or high == low):
        return 0.0, full
    return low, high if high > low else 0.0


def _grey_levels(image: Image.Image, ranges: Mapping[str, Sequence[float]], name: str) -> Array:
    """A deep image as uint8, with NaN as black."""
    values, kind = _deep_values(image), DEEP_MODES[image.mode]
    if kind in ranges:
        black, white = ranges[kind]
    elif image.mode.startswith("I;16") and values.max() >= 2**14:  # Too bright to be 10, 12 or 14 bits.
        black, white = 0, 2**16 - 1
    else:
        raise BadInput(
            f"{name}: holds {kind} values of more than 8 bits, and no training image did, so it is unknown "
            "which value is white. Save it as the training images were."
        )
    return np.nan_to_num((values - black) * 256 / (white - black)).clip(0, 255).astype(np.uint8)


def _contrasts(image: Image.Image) -> Array | None:
    """How far its visible pixels lie from each of the backgrounds. None if all or none of them are visible."""
    grey, alpha = image.convert("RGBA").convert("LA").split()
    weights = np.asarray(alpha).ravel()
    if weights.min() == 255 or weights.max() == 0:
        return None
    shares = np.bincount(np.asarray(grey).ravel(), weights, 256) / weights.sum()
    return np.abs(np.subtract.outer(BACKGROUNDS, np.arange(256))) @ shares


def _is_cut_to_8_bits(image: Image.Image, content: bytes) -> bool:
    """Whether it has several channels of 16 bits, of which Pillow gives only the top 8."""
    if image.format == "TIFF":
        return bool(np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 1)) == 16)
    return image.format == "PNG" and content[24] == 16  # The bit depth, in the header.


def _refuse_lost_bits(brightest: Mapping[int, int], name: Namer) -> None:
    """Stops if the images that are cut to their top 8 bits use at most 14 of the 16, and so would be nearly black."""
    if brightest and 0 < (most := max(brightest.values())) < 64:
        raise BadInput(
            f"{name(min(brightest))}: has several channels of 16 bits, of which only the top 8 can be read, and those "
            f"reach only {most} of 255. Scale such images to 8 bits or to all 16, or save them as plain grey."
        )
