"""From an encoded file to the 8-bit RGB picture that a model is given.

A 16-bit file seldom says how many of its bits the camera filled, and so which value is white. A
run therefore measures the white levels that its domains use, and each image is read at the lowest
of those that holds its values. So an image's pixels depend only on the run and the file, and not
on the other images that come with it. Where the level is a guess, `depths.check_levels` stops.
"""

import io
import struct
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from edm_train.base.errors import InputError, import_extra
from edm_train.data.images import dicom

MAX_PIXELS = 150_000_000
"""Larger images are refused, so that one file cannot fill the memory. Set by hand."""
# Pillow tells a format by the content, whatever the file's name says. Without this list it would
# try every format that it knows, and run Ghostscript on some files.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
COMMON_SUFFIXES = tuple(".jpg .jpeg .jfif .png .webp .bmp .gif .tif .tiff .ppm .pgm".split())  # noqa: SIM905
SUFFIXES = (*COMMON_SUFFIXES, ".avif", ".heic", ".heif", ".hif", ".jpe", ".pbm", ".pnm")
FOREIGN_SUFFIXES = (
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".raw", ".rw2", ".exr", ".hdr"),
    *(".czi", ".fits", ".lif", ".lsm", ".nd2", ".ndpi", ".nii", ".svs"),
    *(".eps", ".ico", ".j2k", ".jp2", ".jxl", ".pcx", ".psd", ".svg", ".tga"),
)
"""Of files that people call images, but that must be converted first."""
DAMAGED_EXIF = SyntaxError, ValueError, TypeError, LookupError, AttributeError, struct.error
TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
TIFF_PREVIEW_OR_MASK = 0b101
"""The bits of a TIFF page's NewSubfileType that mark a reduced copy and a transparency mask."""
PNG_BIT_DEPTH_AT = 24
"""The place of the byte in a PNG file that gives its bits per channel."""

ANIMATED_FORMATS = "GIF", "PNG", "WEBP", "AVIF"
"""The further pictures in a JPEG or HEIC file are previews and depth maps."""
FAINT = 128
"""A picture whose alpha is below this everywhere is nearly lost on white. Set by hand."""

FULL_16_BITS = 65535
WHITE_LEVELS = 255, 1023, 4095, 16383, FULL_16_BITS
"""The value of white at 8, 10, 12, 14 and 16 bits."""
USUAL_WHITE_LEVELS = 4095, FULL_16_BITS
"""Those that are assumed until a run has measured its own."""
UNSTATED = 0
"""In place of a white level, for a file that does not state one."""

PixelRange = tuple[float, float]
"""The values that become black and white."""
Depths = tuple[tuple[int, int], ...]
"""A pair for each bit depth that a run reads images at: its white level, and a dark threshold.

Nearly all of the run's images at that depth have a pixel as bright as the threshold. New images
that stay below it may have come from a camera with fewer bits.
"""

# MAX_PIXELS takes the place of this warning.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Scale(NamedTuple):
    """How the values of 16-bit, signed and float images become 0 to 255."""

    pixel_range: PixelRange | None = None
    depths: Depths | None = ()
    """None for runs of formats 1 and 2, which read all 16 bits and a TIFF's first page."""
    refuses_partial_reads: bool = True
    """See `Rules`. It decides which files are read, and never their pixels."""

    @property
    def takes_first_page(self) -> bool:
        """Whether a TIFF's other pages and channels are dropped, instead of being refused."""
        return self.depths is None

    @property
    def white_levels(self) -> tuple[int, ...]:
        """Those that an image may be read at, from the lowest."""
        if self.depths is None:
            return (FULL_16_BITS,)
        return tuple(white for white, _ in self.depths) or USUAL_WHITE_LEVELS

    def white_level_for(self, greatest: float) -> int:
        """The lowest white level that holds an image's greatest value."""
        return next((white for white in self.white_levels if greatest <= white), FULL_16_BITS)

    @property
    def key(self) -> tuple[object, ...]:
        """All that decides the pixels, for caches."""
        return self.pixel_range, self.depths is not None and self.white_levels


class Levels(NamedTuple):
    """An image's extreme values, and the white level that its file states. NaN at 8 bits."""

    least: float = np.nan
    greatest: float = np.nan
    white: float = np.nan


class UndecodableError(InputError):
    """Gives the reason alone, for the caller to add the file's name."""


def reason(error: UndecodableError | OSError) -> str:
    """Why a file could not be read or decoded, without its name."""
    return getattr(error, "strerror", None) or str(error)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES + dicom.SUFFIXES)


def check_range(pixel_range: PixelRange | None) -> None:
    if pixel_range and not -np.inf < pixel_range[0] < pixel_range[1] < np.inf:
        raise InputError("`pixel_range` takes the value for black, then a larger one for white.")


def decode(encoded: bytes, scale: Scale | None = None) -> Image.Image:
    """The picture, upright, in 8-bit RGB, with transparent areas white."""
    return decode_with_levels(encoded, scale)[0]


def decode_with_levels(encoded: bytes, scale: Scale | None = None) -> tuple[Image.Image, Levels]:
    if not encoded:
        raise UndecodableError("the file is empty")
    decoder = _decode_tiff if encoded.startswith(TIFF_SIGNATURES) else _decode_with_pillow
    if dicom.is_dicom(encoded):
        decoder = _decode_dicom
    try:
        image, levels = decoder(encoded, scale or Scale())
        with suppress(*DAMAGED_EXIF):  # Viewers, too, show the picture.
            ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:
            if (scale or Scale()).refuses_partial_reads:
                _check_alpha(image.convert("RGBA"), is_tiff=encoded.startswith(TIFF_SIGNATURES))
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        if image.mode != "RGB":
            image = image.convert("RGB")
        return image, levels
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


def _check_alpha(image: Image.Image, is_tiff: bool) -> None:
    """Refuse an alpha channel that seems to be a band of data, such as near infrared.

    A mask is opaque or clear in most places, and a band is in between. Only in a TIFF is that
    enough, since the programs that write those tag any fourth band as alpha.
    """
    counts = np.array(image.getchannel("A").histogram())
    is_graded = counts[1:-1].sum() > counts.sum() / 2 and np.count_nonzero(counts) > 1
    is_faint = not counts[FAINT:].any()
    hides_a_picture = is_faint and image.convert("RGB").getcolors(maxcolors=1) is None
    if hides_a_picture or (is_tiff and is_graded):
        raise InputError(
            "its alpha channel would fade the picture to white, and seems to be a band of data "
            "such as infrared. Save three of the bands as RGB"
        )


def _decode_with_pillow(encoded: bytes, scale: Scale) -> tuple[Image.Image, Levels]:
    formats = [*FORMATS]
    brands = encoded[8:32]
    if encoded[4:8] == b"ftyp" and (b"hei" in brands or b"hev" in brands):
        import_extra("pillow_heif", "heic").register_heif_opener()
        formats = ["HEIF"]
    image = Image.open(io.BytesIO(encoded), formats=formats)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    is_animated = image.format in ANIMATED_FORMATS and getattr(image, "is_animated", False)
    if is_animated and scale.refuses_partial_reads:
        raise InputError("an animation. Save each frame that matters as a file")

    # For a PPM or PGM file, the last argument of Pillow's decoder is the file's white level.
    arguments = image.tile[0].args if image.tile else None
    is_deep_ppm = (
        image.format == "PPM" and isinstance(arguments, tuple) and arguments[-1] == FULL_16_BITS
    )
    if is_deep_ppm and encoded.startswith(b"P6") and scale.depths is not None:
        # Pillow would cut its colours to 8 bits, however few of the 16 are filled.
        flat = np.frombuffer(encoded, ">u2", 3 * image.width * image.height, image.tile[0].offset)
        return _from_values(flat.reshape(image.height, -1, 3), UNSTATED, scale, has_alpha=False)

    image.load()
    if image.format == "PNG" and encoded[PNG_BIT_DEPTH_AT] == 16:
        import imagecodecs  # Pillow would cut its colours to 8 bits.

        values = np.atleast_3d(imagecodecs.png_decode(encoded))
        white = UNSTATED
    elif image.mode == "I" and isinstance(arguments, tuple) and arguments[-1] > 255:
        # A PGM states its white level, and Pillow has stretched its values to 16 bits. Undo that.
        white = arguments[-1]
        values = np.atleast_3d(np.rint(np.asarray(image) * (white / FULL_16_BITS)))
    elif image.mode.startswith(("I", "F")):
        values = np.atleast_3d(np.asarray(image))
        white = 1 if image.mode == "F" else UNSTATED
    else:
        return image, Levels()
    picture, levels = _from_values(values, white, scale, has_alpha=values.shape[2] in (2, 4))
    picture.info["exif"] = image.info.get("exif", b"")
    return picture, levels


def _decode_tiff(encoded: bytes, scale: Scale) -> tuple[Image.Image, Levels]:
    """tifffile names the axes: Y and X, S for a pixel's samples, and C for separate channels."""
    from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

    with TiffFile(io.BytesIO(encoded), _multifile=False) as tiff:
        page = tiff.pages.first
        picture = page if scale.takes_first_page else tiff.series[0]
        sizes = {axis: n for axis, n in zip(picture.axes, picture.shape, strict=True) if n > 1}
        has_other_axes = bool(sizes.keys() - set("YXSC"))
        other_pictures = [
            series
            for series in tiff.series[1:]
            if not series.keyframe.subfiletype & TIFF_PREVIEW_OR_MASK
        ]
        if (other_pictures or has_other_axes) and not scale.takes_first_page:
            raise InputError(
                f"a TIFF of {len(tiff.pages)} pages, which may be channels, slices or times. Save "
                "each picture as a file, or up to three channels as RGB or an ImageJ composite"
            )
        if page.imagewidth * page.imagelength > MAX_PIXELS:
            raise Image.DecompressionBombError

        grey_and_rgb = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB
        is_grey_or_rgb = page.photometric in grey_and_rgb
        is_jpeg = page.compression == COMPRESSION.JPEG and page.bitspersample == 8
        if "C" not in sizes and (is_jpeg or not is_grey_or_rgb or np.min(page.bitspersample) < 8):
            has_unnamed_band = EXTRASAMPLE.UNSPECIFIED in page.extrasamples
            if has_unnamed_band and scale.refuses_partial_reads and page.samplesperpixel > 3:
                raise InputError(f"a TIFF of {page.samplesperpixel} channels. Save three of them")
            return _decode_with_pillow(encoded, scale)  # Palettes, inks and the like.

        bands = sizes.get("S", 1) * sizes.get("C", 1)
        alpha_kind = next(iter(page.extrasamples), EXTRASAMPLE.UNSPECIFIED)
        has_alpha = alpha_kind != EXTRASAMPLE.UNSPECIFIED and bands in (2, 4)
        has_too_many = bands - has_alpha > 3 and not scale.takes_first_page
        if has_too_many or not is_grey_or_rgb or np.dtype(page.dtype).kind == "c":
            raise InputError(f"a TIFF of {bands} channels that are not RGB. Save three of them")

        image_axes = [picture.axes.index(axis) for axis in "YX"]
        values = np.moveaxis(picture.asarray(), image_axes, (0, 1))
        values = values.reshape(*values.shape[:2], -1)[..., : 3 + has_alpha]
        white = 1 if values.dtype.kind == "f" else UNSTATED
        if page.bitspersample % 8:  # Packed, so the file says how many bits it has.
            white = 2**page.bitspersample - 1
        image, levels = _from_values(values, white, scale, has_alpha)

        if page.photometric == PHOTOMETRIC.MINISWHITE:
            channels = image.split()
            image = Image.merge(image.mode, [*map(ImageOps.invert, channels[:3]), *channels[3:]])
        if has_alpha and alpha_kind == EXTRASAMPLE.ASSOCALPHA:  # Premultiplied colours.
            image = Image.merge("RGBa", image.split()).convert("RGBA")
        image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof("Orientation", 1)
        return image, levels


def _decode_dicom(encoded: bytes, scale: Scale) -> tuple[Image.Image, Levels]:
    pixels = dicom.read_pixels(encoded, MAX_PIXELS, use_window=not scale.pixel_range)
    image, levels = _from_values(pixels.values, pixels.white or UNSTATED, scale, has_alpha=False)
    return ImageOps.invert(image) if pixels.is_inverted else image, levels


def _from_values(
    values: np.ndarray, stated_white: float, scale: Scale, has_alpha: bool
) -> tuple[Image.Image, Levels]:
    """An 8-bit image from H×W×bands values. One band is grey, and two are red and green."""
    colour_bands = values.shape[2] - has_alpha
    colour = values[..., :colour_bands]
    alpha = values[..., colour_bands:]
    levels = Levels()
    if values.dtype != np.uint8:
        least, greatest = _extremes(colour)
        levels = Levels(least, greatest, stated_white)
        white = scale.white_level_for(greatest) if stated_white == UNSTATED else stated_white
        if not scale.pixel_range and (least < 0 or greatest > white):
            raise InputError(
                f"its values run from {least:g} to {greatest:g}, outside 0 to {white}. "
                "Give the values for black and white as `pixel_range`"
            )
        if scale.pixel_range:
            colour = _eight_bits(colour, *scale.pixel_range)
        elif white == FULL_16_BITS and colour_bands > 1:
            colour = (colour >> 8).astype(np.uint8)  # As viewers and Pillow do.
        else:
            colour = _eight_bits(colour, 0, white)
        opaque = white if alpha.max(initial=0) <= white else FULL_16_BITS
        alpha = _eight_bits(alpha, 0, opaque)
    if colour_bands == 1:
        colour = np.dstack([colour] * 3)
    elif colour_bands == 2:
        colour = np.dstack([colour, np.zeros_like(colour[..., 0])])
    return Image.fromarray(np.dstack([colour, alpha])), levels


def _extremes(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest finite value."""
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    if not finite.size:
        return 0.0, 0.0
    return float(finite.min()), float(finite.max())


def _eight_bits(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Values beyond the range are clipped, and NaN, which marks missing data, is black."""
    low, high = np.float32(black), np.float32(white)
    scaled = (values.clip(low, high) - low) * np.float32(255 / (white - black))
    return np.rint(np.nan_to_num(scaled, copy=False)).astype(np.uint8)
