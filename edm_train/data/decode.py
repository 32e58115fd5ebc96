"""From an encoded file to the RGB picture that an image viewer would show."""

import io
import re
import sys
import warnings
from typing import Any

import numpy as np
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from edm_train.data.levels import Levels, PixelRange, eight_bits, measure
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
UNKNOWN_TIFF = (
    "a TIFF that is cut short, or of a kind that cannot be read, such as float colour or more "
    "than four bands"
)
DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

# NumPy's default float, which Pillow can unpack but does not list for TIFF.
for order, raw_mode in (TiffImagePlugin.II, "F;64F"), (TiffImagePlugin.MM, "F;64BF"):
    TiffImagePlugin.OPEN_INFO.setdefault((order, 1, (3,), 1, (64,), ()), ("F", raw_mode))
# MAX_PIXELS takes the place of this warning.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UndecodableError(InputError):
    """Gives the reason alone, for the caller to add the file's name."""


def reason(error: UndecodableError | OSError) -> str:
    """Why a file could not be read or decoded, without its name."""
    return getattr(error, "strerror", None) or str(error)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def decode(encoded: bytes, pixel_range: PixelRange | None = None) -> Image.Image:
    """The first frame, upright, in 8-bit RGB, with transparent areas white."""
    return decode_with_levels(encoded, pixel_range)[0]


def decode_with_levels(
    encoded: bytes, pixel_range: PixelRange | None = None
) -> tuple[Image.Image, Levels]:
    image, packing = _load(encoded)
    levels = Levels()
    if image.mode.startswith(("I", "F")):
        image, levels = _deep_grey(image, packing, pixel_range)
    elif DEEP_COLOUR.search(str(packing)):
        image, levels = _deep_colour(image, encoded, pixel_range)
    try:
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB"), levels
    except (ValueError, TypeError) as error:
        raise UndecodableError(f"its colours cannot be converted to RGB ({error})") from error


def _load(encoded: bytes, low_bytes: bool = False) -> tuple[Image.Image, Any]:
    """The upright image, and Pillow's description of how its pixels were packed."""
    if not encoded:
        raise UndecodableError("the file is empty")
    try:
        image = Image.open(io.BytesIO(encoded), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        packing = image.tile[0].args if image.tile else None
        if low_bytes:
            _swap_bytes(image)
        image.load()
    except Image.DecompressionBombError as error:
        raise UndecodableError(TOO_LARGE) from error
    except UnidentifiedImageError as error:
        if encoded.startswith(tuple(TiffImagePlugin.PREFIXES)):
            raise UndecodableError(UNKNOWN_TIFF) from error
        raise UndecodableError(f"not an image in a known format ({', '.join(FORMATS)})") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged data.
        if "too large" in str(error).lower() or "too much" in str(error).lower():
            raise UndecodableError(f"its metadata is over Pillow's limit ({error})") from error
        raise UndecodableError(f"truncated or damaged ({error})") from error
    try:
        ImageOps.exif_transpose(image, in_place=True)
    except MemoryError:
        raise
    except Exception:  # Viewers, too, show a picture whose EXIF data is damaged.
        pass
    return image, packing


def _swap_bytes(image: ImageFile.ImageFile) -> None:
    """Pillow keeps each 16-bit colour's high byte; told the other byte order, it keeps the low."""

    def swapped(args: Any) -> Any:
        if isinstance(args, tuple):
            return swapped(args[0]), *args[1:]
        return DEEP_COLOUR.sub(lambda match: match[1] + OTHER_BYTE[match[2]], args)

    image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]


def _deep_colour(
    image: Image.Image, encoded: bytes, pixel_range: PixelRange | None
) -> tuple[Image.Image, Levels]:
    pixels = np.array(image)
    values = pixels[..., :3].astype(np.uint16) << 8
    if not pixel_range:
        return image, measure(values, (0, 65535))
    values |= np.asarray(_load(encoded, low_bytes=True)[0])[..., :3]
    levels = measure(values, pixel_range)
    pixels[..., :3] = eight_bits(values, levels)
    return Image.fromarray(pixels), levels


def _deep_grey(
    image: Image.Image, packing: Any, pixel_range: PixelRange | None
) -> tuple[Image.Image, Levels]:
    """Pillow's own conversion would clip it to nearly all white."""
    values = np.asarray(image)
    if pixel_range and (image.format, image.mode) == ("PPM", "I") and isinstance(packing, tuple):
        values = np.rint(values * (packing[-1] / 65535))  # Pillow stretched it from its maximum.
    levels = measure(values, pixel_range or (0, 1 if image.mode == "F" else 65535))
    if not pixel_range and (levels.least < levels.black or levels.greatest > levels.white):
        raise UndecodableError(
            f"its values run from {levels.least:g} to {levels.greatest:g}, outside 0 to "
            f"{levels.white}, so `fit` needs --pixel-range LOW HIGH"
        )
    grey = Image.fromarray(eight_bits(values, levels))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey, levels
