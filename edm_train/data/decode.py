"""From an encoded file to the RGB picture that an image viewer would show."""

import io
import warnings
from contextlib import suppress

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from edm_train.errors import InputError

MAX_PIXELS = 150_000_000
# By content, whatever the file's name says. Left open, Pillow would run Ghostscript on some files.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
)
TOO_LARGE = f"more than the limit of {MAX_PIXELS:,} pixels"

# MAX_PIXELS takes the place of this warning.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UndecodableError(InputError):
    """Gives the reason alone, for the caller to add the file's name."""


def reason(error: UndecodableError | OSError) -> str:
    """Why a file could not be read or decoded, without its name."""
    return getattr(error, "strerror", None) or str(error)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def decode(encoded: bytes) -> Image.Image:
    """The first frame, upright, in 8-bit RGB, with transparent areas white."""
    if not encoded:
        raise UndecodableError("the file is empty")
    try:
        image = Image.open(io.BytesIO(encoded), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        with suppress(Exception):  # Viewers, too, show a picture whose EXIF data is damaged.
            ImageOps.exif_transpose(image, in_place=True)
        return _to_rgb(image)
    except Image.DecompressionBombError as error:
        raise UndecodableError(TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise UndecodableError(f"not an image in a known format ({', '.join(FORMATS)})") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged data.
        raise UndecodableError(f"truncated or damaged ({error})") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Rescale deep grey, which Pillow's own conversion would clip to nearly all white."""
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"grey levels outside 0 to {white}")
    grey = Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey
