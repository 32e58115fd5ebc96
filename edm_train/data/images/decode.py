"""From an encoded file to the 8-bit RGB picture that a model is given.

A 16-bit file seldom says how many of its bits the camera filled. So a run measures the depths
that its domains use, and each image is then read at the least of those that holds its values. Its
pixels depend on the run and the file alone. Where that is a guess, `depths.check_levels` stops.
"""

import io
import struct
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from edm_train.base.errors import InputError, import_extra

MAX_PIXELS = 150_000_000
# By content, whatever the file's name says. Left open, Pillow would run Ghostscript on some files.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
COMMON_SUFFIXES = tuple(".jpg .jpeg .jfif .png .webp .bmp .gif .tif .tiff .ppm .pgm".split())  # noqa: SIM905
SUFFIXES = (*COMMON_SUFFIXES, ".avif", ".heic", ".heif", ".hif", ".jpe", ".pbm", ".pnm")
FOREIGN_SUFFIXES = (
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".raw", ".rw2", ".exr", ".hdr"),
    *(".czi", ".dcm", ".dicom", ".fits", ".lif", ".lsm", ".nd2", ".ndpi", ".nii", ".svs"),
    *(".eps", ".ico", ".j2k", ".jp2", ".jxl", ".pcx", ".psd", ".svg", ".tga"),
)
"""Of files that people call images, but that must be converted first."""
DAMAGED_EXIF = SyntaxError, ValueError, TypeError, LookupError, AttributeError, struct.error
WHITES = 255, 1023, 4095, 16383, 65535
USUAL_WHITES = 4095, 65535
UNSTATED = 0

PixelRange = tuple[float, float]
"""The values that become black and white."""
Depths = tuple[tuple[int, int], ...]
"""Each white in use, and the greatest value under which images are darker than the run's own."""

# MAX_PIXELS takes the place of this warning.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Scale(NamedTuple):
    """How the values of 16-bit, signed and float images become 0 to 255."""

    pixel_range: PixelRange | None = None
    depths: Depths | None = ()
    """None for runs of formats 1 and 2, which read all 16 bits and a TIFF's first page."""

    @property
    def takes_first_page(self) -> bool:
        """Whether a TIFF's other pages and channels are dropped, instead of being refused."""
        return self.depths is None

    @property
    def whites(self) -> tuple[int, ...]:
        return (65535,) if self.depths is None else tuple(dict(self.depths)) or USUAL_WHITES

    @property
    def key(self) -> tuple[object, ...]:
        """All that decides the pixels, for caches."""
        return self.pixel_range, self.depths is not None and self.whites


class Levels(NamedTuple):
    """An image's extreme values, and the white that its file states. NaN for an 8-bit image."""

    least: float = np.nan
    greatest: float = np.nan
    white: float = np.nan


class UndecodableError(InputError):
    """Gives the reason alone, for the caller to add the file's name."""


def reason(error: UndecodableError | OSError) -> str:
    """Why a file could not be read or decoded, without its name."""
    return getattr(error, "strerror", None) or str(error)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def check_range(pixel_range: PixelRange | None) -> None:
    if pixel_range and not -np.inf < pixel_range[0] < pixel_range[1] < np.inf:
        raise InputError("`pixel_range` takes the value for black, then a larger one for white.")


def decode(encoded: bytes, scale: Scale | None = None) -> Image.Image:
    """The picture, upright, in 8-bit RGB, with transparent areas white."""
    return decode_with_levels(encoded, scale)[0]


def decode_with_levels(encoded: bytes, scale: Scale | None = None) -> tuple[Image.Image, Levels]:
    if not encoded:
        raise UndecodableError("the file is empty")
    is_tiff = encoded.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))
    try:
        image, levels = (_tiff if is_tiff else _picture)(encoded, scale or Scale())
        with suppress(*DAMAGED_EXIF):  # Viewers, too, show the picture.
            ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB"), levels
    except MemoryError:
        raise
    except InputError as error:
        raise UndecodableError(str(error)) from error
    except Image.DecompressionBombError as error:
        raise UndecodableError(f"more than the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise UndecodableError("damaged, or not an image of a kind that is read") from error
    except Exception as error:  # Decoders raise many types on damaged data.
        raise UndecodableError(f"truncated or damaged ({error})") from error


def _picture(encoded: bytes, scale: Scale) -> tuple[Image.Image, Levels]:
    formats = [*FORMATS]
    if encoded[4:8] == b"ftyp" and (b"hei" in encoded[8:32] or b"hev" in encoded[8:32]):
        import_extra("pillow_heif", "heic").register_heif_opener()
        formats = ["HEIF"]
    image = Image.open(io.BytesIO(encoded), formats=formats)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    packing = image.tile[0].args if image.tile else None
    is_deep_ppm = image.format == "PPM" and isinstance(packing, tuple) and packing[-1] == 65535
    if is_deep_ppm and encoded.startswith(b"P6") and scale.depths is not None:
        # Pillow would cut its colours to 8 bits, however few of the 16 are filled.
        flat = np.frombuffer(encoded, ">u2", 3 * image.width * image.height, image.tile[0].offset)
        return _from_values(flat.reshape(image.height, -1, 3), UNSTATED, scale, has_alpha=False)
    image.load()
    if image.format == "PNG" and encoded[24] == 16:  # Pillow would cut its colours to 8 bits.
        import imagecodecs

        values, white = np.atleast_3d(imagecodecs.png_decode(encoded)), UNSTATED
    elif image.mode == "I" and isinstance(packing, tuple) and packing[-1] > 255:
        white = packing[-1]  # A PGM states its white, and Pillow has stretched it to 16 bits.
        values = np.atleast_3d(np.rint(np.asarray(image) * (white / 65535)))
    elif image.mode.startswith(("I", "F")):
        values, white = np.atleast_3d(np.asarray(image)), 1 if image.mode == "F" else UNSTATED
    else:
        return image, Levels()
    picture, levels = _from_values(values, white, scale, has_alpha=values.shape[2] in (2, 4))
    picture.info["exif"] = image.info.get("exif", b"")
    return picture, levels


def _tiff(encoded: bytes, scale: Scale) -> tuple[Image.Image, Levels]:
    import tifffile

    kinds, alphas = tifffile.PHOTOMETRIC, tifffile.EXTRASAMPLE
    with tifffile.TiffFile(io.BytesIO(encoded), _multifile=False) as tiff:
        page = tiff.pages.first
        whole = page if scale.takes_first_page else tiff.series[0]
        sizes = {axis: n for axis, n in zip(whole.axes, whole.shape, strict=True) if n > 1}
        bands = sizes.get("S", 1) * sizes.get("C", 1)
        others = [own for own in tiff.series[1:] if not own.keyframe.subfiletype & 0b101]
        if not scale.takes_first_page and (
            others or sizes.keys() - set("YXSC")
        ):  # Not previews or masks.
            raise InputError(
                f"a TIFF of {len(tiff.pages)} pages, which may be channels, slices or times. Save "
                "each picture as a file, or up to three channels as RGB or an ImageJ composite"
            )
        if page.imagewidth * page.imagelength > MAX_PIXELS:
            raise Image.DecompressionBombError
        is_plain = page.photometric in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB)
        is_jpeg = page.compression == tifffile.COMPRESSION.JPEG and page.bitspersample == 8
        if "C" not in sizes and (is_jpeg or not is_plain or np.min(page.bitspersample) < 8):
            return _picture(encoded, scale)  # Palettes, inks and the like.
        alpha = next(iter(page.extrasamples), alphas.UNSPECIFIED)
        has_alpha = alpha != alphas.UNSPECIFIED and bands in (2, 4)
        has_too_many = bands - has_alpha > 3 and not scale.takes_first_page
        if has_too_many or not is_plain or np.dtype(page.dtype).kind == "c":
            raise InputError(f"a TIFF of {bands} channels that are not RGB. Save three of them")
        places = [whole.axes.index(axis) for axis in "YX"]
        values = np.moveaxis(whole.asarray(), places, (0, 1))
        values = values.reshape(*values.shape[:2], -1)[..., : 3 + has_alpha]
        white = 1 if values.dtype.kind == "f" else UNSTATED
        if page.bitspersample % 8:  # Packed, so the file says how many bits it has.
            white = 2**page.bitspersample - 1
        image, levels = _from_values(values, white, scale, has_alpha)
        if page.photometric == kinds.MINISWHITE:
            image = Image.merge(
                image.mode, [*map(ImageOps.invert, image.split()[:3]), *image.split()[3:]]
            )
        if alpha == alphas.ASSOCALPHA and has_alpha:
            image = Image.merge("RGBa", image.split()).convert("RGBA")
        image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof("Orientation", 1)
        return image, levels


def _from_values(
    values: np.ndarray, white: int, scale: Scale, has_alpha: bool
) -> tuple[Image.Image, Levels]:
    """From H×W×bands. One band is grey, and two are red and green."""
    colour, alpha = (values[..., :-1], values[..., -1:]) if has_alpha else (values, values[..., :0])
    levels = Levels()
    if values.dtype != np.uint8:
        finite = colour[np.isfinite(colour)] if colour.dtype.kind == "f" else colour
        least, greatest = map(float, (finite.min(), finite.max()) if finite.size else (0, 0))
        levels = Levels(least, greatest, white)
        white = white or next((own for own in scale.whites if greatest <= own), 65535)
        if not scale.pixel_range and (least < 0 or greatest > white):
            raise InputError(
                f"its values run from {least:g} to {greatest:g}, outside 0 to {white}. "
                "Give the values for black and white as `pixel_range`"
            )
        if white == 65535 and colour.shape[2] > 1 and not scale.pixel_range:
            colour = (colour >> 8).astype(np.uint8)  # As viewers and Pillow do.
        else:
            colour = _eight_bits(colour, *(scale.pixel_range or (0, white)))
        alpha = _eight_bits(alpha, 0, white if alpha.max(initial=0) <= white else 65535)
    if colour.shape[2] < 3:
        colour = np.dstack([colour] * 3 if colour.shape[2] == 1 else [colour, 0 * colour[..., 0]])
    return Image.fromarray(np.dstack([colour, alpha])), levels


def _eight_bits(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Values beyond the range are clipped, and NaN, which marks missing data, is black."""
    low, high = np.float32(black), np.float32(white)
    scaled = (values.clip(low, high) - low) * np.float32(255 / (white - black))
    return np.rint(np.nan_to_num(scaled, copy=False)).astype(np.uint8)
