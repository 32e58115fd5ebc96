"""From an image file to the input of an exported model. It imports nothing of EDM: copy it."""

import io
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image, ImageOps


def read(encoded: bytes, about: dict) -> np.ndarray:
    """The picture as 1×3×H×W values from 0 to 1. `about` is the model's metadata."""
    if encoded[128:132] == b"DICM":
        raise ValueError("DICOM is not read here. Save it as PNG, as EDM decodes it.")
    image: Image.Image = Image.open(io.BytesIO(encoded))
    if _is_unusual(image):
        raise ValueError("This kind of file would be misread. Save it as PNG.")
    if image.format in ("PNG", "TIFF") and (deep := imagecodecs.imread(encoded)).itemsize > 1:
        whites = [1] if deep.dtype.kind == "f" else about["whites"]
        deep, exif = np.atleast_3d(deep).astype(np.float32), image.getexif().tobytes()
        colour, alpha = np.split(deep, [1 if deep.shape[2] < 3 else 3], axis=2)
        low, high = about["pixel_range"] or (0, min(w for w in whites if w >= np.nanmax(colour)))
        if high == 65535 and colour.shape[2] == 3 and not about["pixel_range"]:
            colour, high = colour // 256, 255  # As viewers do.
        colour = np.nan_to_num(colour.clip(low, high) - low) * (255 / (high - low))
        bands = np.dstack([colour * np.ones(3), alpha * (255 / whites[-1])])
        image = Image.fromarray(np.rint(bands).astype(np.uint8))
        image.info["exif"] = exif
    image = ImageOps.exif_transpose(image).convert("RGBA")
    if np.asarray(image)[..., 3].max() < 128:
        raise ValueError("Its alpha channel would fade the picture to white. Save it as RGB.")
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    side = about["resize_to"]
    size = [side * n // min(image.size) if about["keep_aspect"] else side for n in image.size]
    image = image.convert("RGB").resize(size, Image.Resampling[about["interpolation"].upper()])
    return np.asarray(image, np.float32)[None].transpose(0, 3, 1, 2) / 255


def _is_unusual(image: Any) -> bool:
    """Animated; a TIFF with pages or extra bands, or deep and inverted or planar; a deep PPM."""
    if image.format == "PPM":
        return image.mode == "I" or image.tile[0].args[-1] == 65535
    if image.format != "TIFF":
        return image.format != "MPO" and getattr(image, "is_animated", False)
    tags = image.tag_v2
    is_deep, is_inverted = max(tags.get(258, [1])) > 8, tags.get(262) == 0
    is_in_planes = tags.get(284) == 2 and tags.get(277, 1) > 1
    has_extra_band = 338 in tags
    return image.n_frames > 1 or has_extra_band or (is_deep and (is_inverted or is_in_planes))
