"""Small copies of images, as data URIs."""

from __future__ import annotations

import base64
import io
from importlib.util import find_spec
from typing import BinaryIO, NamedTuple

import filetype

#: In CSS pixels. The copy has twice as many, for dense screens.
SIDE = 96

_SIGNATURE_BYTES = 262
_DECODED = {
    "png": "PNG",
    "apng": "PNG",
    "jpg": "JPEG",
    "gif": "GIF",
    "webp": "WEBP",
    "bmp": "BMP",
    "tif": "TIFF",
}
_MOST_BYTES = 64 * 2**20
_MOST_PIXELS = 64 * 10**6
#: Without Pillow, a browser gets an image as it is, if it is no larger than this.
_MOST_EMBEDDED = 256 * 2**10


class Glance(NamedTuple):
    caption: str
    uri: str | None = None


def glance(file: BinaryIO, size: int) -> Glance:
    """Of anything but an image, only the first bytes are read."""
    start = file.read(_SIGNATURE_BYTES)
    kind = filetype.guess(start) if start else None
    if kind is None:
        return Glance(f"{size:,} bytes")
    caption = f"{kind.extension}, {size:,} bytes"
    if kind.extension not in _DECODED or size > _MOST_BYTES:
        return Glance(caption)
    if find_spec("PIL"):
        return _scaled(start + file.read(), _DECODED[kind.extension], caption)
    if size <= _MOST_EMBEDDED and kind.extension != "tif":
        return Glance(caption, _uri(kind.mime, start + file.read()))
    return Glance(f"{caption}; install Pillow for a thumbnail")


def _scaled(data: bytes, format: str, caption: str) -> Glance:
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(data), formats=[format]) as image:
            caption = f"{image.width} × {image.height} {caption}"
            if image.width * image.height > _MOST_PIXELS:
                return Glance(caption)
            image.draft("RGB", (2 * SIDE, 2 * SIDE))  # a JPEG need not be decoded at its full size
            small = ImageOps.exif_transpose(image).convert("RGBA")
            small.thumbnail((2 * SIDE, 2 * SIDE))
            out = io.BytesIO()
            small.save(out, "WEBP", quality=80)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return Glance(f"{caption}, which cannot be decoded")
    return Glance(caption, _uri("image/webp", out.getvalue()))


def _uri(mime: str, data: bytes) -> str:
    return f"data:{mime};base64,{base64.b64encode(data).decode()}"
