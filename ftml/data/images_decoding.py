"""From one picture of any size and mode to a small square of bytes."""

import io
import struct

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ftml.errors import InputError

MAX_PIXELS = 64_000_000
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_DAMAGE = (OSError, SyntaxError, ValueError, TypeError, EOFError, OverflowError, struct.error)


def decode(name: str, content: bytes, size: int) -> Image.Image:
    """An upright grey or RGB picture, with at least the detail that `size` pixels a side need."""
    too_large = f"{name!r} has more than the limit of {MAX_PIXELS:,} pixels"
    try:
        picture = Image.open(io.BytesIO(content), formats=FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise InputError("files", too_large)
        picture.draft(None, (2 * size, 2 * size))
        picture.load()
        return flatten(picture)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError("files", too_large) from error
    except _DAMAGE as error:
        cause = f"{name!r} is damaged, or is not a picture in one of {', '.join(FORMATS)}"
        raise InputError("files", cause) from error


def flatten(picture: Image.Image) -> Image.Image:
    """Turned upright, in 8 bits, and with what is transparent laid on white."""
    if picture.format != "PNG" or "exif" in picture.info:
        picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):
        # Pillow's own conversion clips these at 255 rather than scaling them.
        full = 1 if picture.mode == "F" else 65_535
        values = np.asarray(picture, np.float32) / full
        if not 0 <= values.min() <= values.max() <= 1:
            raise ValueError(f"pixel values lie outside 0 to {full}")
        return Image.fromarray(np.rint(values * 255).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")
    return picture.convert("L" if picture.mode in ("1", "L") else "RGB")


def squared(picture: Image.Image, size: int) -> NDArray[np.uint8]:
    """`[channel, row, column]`, stretched to a square, with one channel if the picture is grey."""
    pixels = np.asarray(picture.resize((size, size), Image.Resampling.BILINEAR))
    if pixels.ndim == 2:
        return pixels[None]
    planes = pixels.transpose(2, 0, 1)
    return planes[:1].copy() if (planes[1:] == planes[0]).all() else planes
