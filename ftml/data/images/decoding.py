"""From one picture of any size and mode to a small square of bytes."""

import io
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ftml.data.images.index import FULL_WHITE
from ftml.errors import InputError

MAX_PIXELS = 64_000_000
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
# Cameras and scanners save 8, 10, 12 or 14 bits in a file of 16.
WHITES = (255, 1_023, 4_095, 16_383, FULL_WHITE)
# Nothing darker than this is left of light ink that is laid on white.
FAINTEST = 224
_DAMAGE = (OSError, SyntaxError, ValueError, TypeError, EOFError, OverflowError, struct.error)


class Flat(NamedTuple):
    """An upright grey or RGB picture in 8 bits."""

    pixels: Image.Image
    white: int | None = None
    """If it had 16 bits, the value that became 255."""


def decode(name: str, content: bytes, size: int, white: int | None = None) -> Flat:
    """A file's picture, with at least the detail that `size` pixels a side need."""
    too_large = f"{name!r} has more than the limit of {MAX_PIXELS:,} pixels"
    try:
        picture = Image.open(io.BytesIO(content), formats=FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise InputError("files", too_large)
        picture.draft(None, (2 * size, 2 * size))
        deep = picture.mode == "RGB" and "'RGB;16" in str(picture.tile[:1])
        picture.load()
        if deep and (white or 256 * int(np.asarray(picture).max())) <= WHITES[-2]:
            return _in_eight_bits(name, _with_low_bytes(picture, content), white)
        flat = flatten(picture, white, name)
        return flat._replace(white=FULL_WHITE) if deep else flat
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError("files", too_large) from error
    except _DAMAGE as error:
        cause = f"{name!r} is damaged, or is not a picture in one of {', '.join(FORMATS)}"
        raise InputError("files", cause) from error


def flatten(picture: Image.Image, white: int | None = None, name: str = "a picture") -> Flat:
    """What is transparent is laid on white, or on black if nothing would show on white.

    In 16 bits, `white` defaults to the least of `WHITES` that no pixel exceeds.
    """
    picture = _upright(picture)
    if picture.mode.startswith(("I", "F")):
        return _in_eight_bits(name, np.asarray(picture), white)
    if not picture.has_transparency_data:
        return Flat(picture.convert("L" if picture.mode in ("1", "L") else "RGB"))
    picture = picture.convert("RGBA")
    flat = _laid_on("white", picture)
    ranges: Any = flat.getextrema(), picture.getextrema()
    colours, (*_, (clearest, densest)) = ranges
    if clearest < densest and min(darkest for darkest, _ in colours) >= FAINTEST:
        flat = _laid_on("black", picture)
    return Flat(flat)


def _upright(picture: Image.Image) -> Image.Image:
    turned = picture.format != "PNG" or "exif" in picture.info
    return ImageOps.exif_transpose(picture) if turned else picture


def _laid_on(colour: str, picture: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", picture.size, colour), picture).convert("RGB")


def _in_eight_bits(name: str, values: NDArray[Any], white: int | None) -> Flat:
    """Pillow's own conversion clips deep pixels at 255, rather than scaling them."""
    fractions, brightest = values.dtype.kind == "f", values.max()
    most = 1 if fractions else FULL_WHITE
    if not 0 <= values.min() <= brightest <= most:
        raise InputError("files", f"{name!r} has pixels outside the range from 0 to {most:,}")
    white = None if fractions else white or next(w for w in WHITES if brightest <= w)
    scaled = values.astype(np.float32)
    scaled /= white or 1
    scaled *= 255
    return Flat(Image.fromarray(np.rint(scaled, out=scaled).clip(0, 255).astype(np.uint8)), white)


def _with_low_bytes(high: Image.Image, content: bytes) -> Any:
    """Pillow keeps the high byte of 16-bit colour. In the other byte order, it keeps the low."""
    low = Image.open(io.BytesIO(content), formats=FORMATS)

    def swapped(arguments: Any) -> Any:
        if isinstance(arguments, str):
            return "RGB;16L" if arguments == "RGB;16B" else "RGB;16B"
        return swapped(arguments[0]), *arguments[1:]

    low.tile = [tile._replace(args=swapped(tile.args)) for tile in low.tile]
    low.load()
    return np.asarray(_upright(high), np.uint16) << 8 | np.asarray(_upright(low))


def squared(picture: Image.Image, size: int) -> NDArray[np.uint8]:
    """`[channel, row, column]`, stretched to a square, with one channel if the picture is grey."""
    pixels = np.asarray(picture.resize((size, size), Image.Resampling.BILINEAR))
    if pixels.ndim == 2:
        return pixels[None]
    planes = pixels.transpose(2, 0, 1)
    return planes[:1].copy() if (planes[1:] == planes[0]).all() else planes
