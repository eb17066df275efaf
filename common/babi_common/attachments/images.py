"""Checks an image, and brings it within what every provider takes."""

import base64
import io
import re
import warnings
from typing import TYPE_CHECKING

from babi_common.errors import InputError
from babi_common.messages import Image

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MAX_IMAGES = 20
"""In one prompt or one tool result."""
MAX_PIXELS = 80_000_000
MAX_SIDE = 2000
MAX_SENT_BYTES = 2 * 2**20

_START = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a.{0,200}\0|RIFF....WEBP", re.DOTALL)
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")


def is_image(start: bytes) -> bool:
    return _START.match(start) is not None


def prepare_image(name: str, data: bytes) -> tuple[Image, str]:
    """The image as PNG or JPEG, and its size in words. A provider would refuse a damaged one."""
    from PIL import ExifTags, ImageOps
    from PIL import Image as Pillow

    too_large = InputError(f"{name}: larger than the limit of {MAX_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore", category=Pillow.DecompressionBombWarning):
            opened = Pillow.open(io.BytesIO(data), formats=_FORMATS)
        with opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise too_large
            size, kind = f"{opened.width}x{opened.height}", str(opened.format)
            is_large = max(opened.size) > MAX_SIDE
            opened.draft(None, (MAX_SIDE, MAX_SIDE))  # A large JPEG is decoded at a smaller scale.
            opened.load()
            is_turned = opened.getexif().get(ExifTags.Base.Orientation, 1) != 1
            if is_large or is_turned or len(data) > MAX_SENT_BYTES or kind not in ("PNG", "JPEG"):
                # Shrunk first where that is possible, since a copy at full size takes 320 MB.
                can_shrink = (
                    opened.mode in ("RGB", "RGBA", "L") and "transparency" not in opened.info
                )
                picture = opened if can_shrink else opened.convert("RGBA")
                picture.thumbnail((MAX_SIDE, MAX_SIDE))
                picture = ImageOps.exif_transpose(picture).convert("RGBA")
                kind, data = _encode(picture, is_photo=kind in ("JPEG", "MPO"))
                size += f", shown at {picture.width}x{picture.height}" if is_large else ""
    except Pillow.DecompressionBombError:
        raise too_large from None
    except MemoryError:
        raise InputError(f"{name}: there is not enough memory to read the image.") from None
    except (OSError, ValueError, SyntaxError):
        raise InputError(f"{name}: the image is damaged or incomplete.") from None
    return Image(f"image/{kind.lower()}", base64.b64encode(data).decode()), size


def _encode(picture: "Picture", *, is_photo: bool) -> tuple[str, bytes]:
    """PNG keeps a screenshot's text sharp, if it is small enough."""
    from PIL import Image as Pillow

    if not is_photo:
        picture.save(png := io.BytesIO(), "PNG", compress_level=3)
        if png.tell() <= MAX_SENT_BYTES:
            return "PNG", png.getvalue()
    on_white = Pillow.alpha_composite(Pillow.new("RGBA", picture.size, "white"), picture)
    on_white.convert("RGB").save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return "JPEG", jpeg.getvalue()
