"""Single-frame DICOM files: their pixels as a viewer shows them, and their patient's pseudonym.

The steps are those of the standard's PS3.3 C.11: rescale, then window, then invert. Nothing else in
a header leaves this module, not even in a message.
"""

import hashlib
import io
import re
from typing import Any, NamedTuple

import numpy as np

from edm_train.base.errors import InputError, import_extra

SUFFIXES = (".dcm", ".dicom", ".ima")
PREAMBLE_BYTES = 128
"""A file may begin with anything for this long. Its signature follows."""
SIGNATURE = b"DICM"
HEAD_BYTES = PREAMBLE_BYTES + len(SIGNATURE)
FIRST_GROUPS = b"\x02\0", b"\x08\0"
"""Old files have no preamble, and begin with a field of one of these groups."""
COPY_MARK = b"EDM kept only the pixels of "
"""Begins the preamble of a stripped copy. The original's digest follows."""
PIXEL_DATA = "PixelData", "FloatPixelData", "DoubleFloatPixelData"
PICTURE_FIELDS = (
    *PIXEL_DATA,
    *("Rows", "Columns", "SamplesPerPixel", "PhotometricInterpretation", "PlanarConfiguration"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PresentationLUTShape"),
    *("RescaleSlope", "RescaleIntercept", "WindowCenter", "WindowWidth", "VOILUTFunction"),
    *(
        f"{kind}{colour}PaletteColorLookupTable{part}"
        for kind, part in (("", "Descriptor"), ("", "Data"), ("Segmented", "Data"))
        for colour in ("Red", "Green", "Blue")
    ),
)
LOOKUP_TABLES = "ModalityLUTSequence", "VOILUTSequence"
NOBODY = re.compile(r"[\W_0]*(anon(ymous|ymi[sz]ed)?|unknown|none|removed|n/?a|x+)?[\W_]*", re.I)
"""What anonymisers leave in place of every patient's id."""


class Pixels(NamedTuple):
    values: np.ndarray
    """H×W×bands. Bytes are ready to be shown."""
    white: float | None = None
    """The greatest value that the file could hold. None at 16 bits, which few devices fill."""
    is_inverted: bool = False
    """Whether the lowest value is shown white."""


def is_dicom(encoded: bytes) -> bool:
    return has_signature(encoded) or encoded.startswith(FIRST_GROUPS)


def has_signature(encoded: bytes) -> bool:
    return encoded[PREAMBLE_BYTES:HEAD_BYTES] == SIGNATURE


def lacks_suffix(path: str) -> bool:
    """Scanners and archives name their files IM0001, or by a number with dots."""
    name = path.rpartition("/")[2]
    return name.upper() != "DICOMDIR" and not re.search(r"\.\d*[a-zA-Z]\w*$", name)


def read_pixels(encoded: bytes, most_pixels: int, use_window: bool) -> Pixels:
    """Without `use_window`, deep grey values stay in the file's units, such as Hounsfield's."""
    try:
        return _pixels(_dataset(encoded), most_pixels, use_window)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # pydicom raises many types, and may quote the header.
        raise InputError("a DICOM file that is truncated or damaged") from error


def _pixels(dataset: Any, most_pixels: int, use_window: bool) -> Pixels:
    stored = _stored_values(dataset, most_pixels)
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, dataset)[..., :3]
        is_deep = colours.max() > 255 or dataset.RedPaletteColorLookupTableDescriptor[2] > 8
        return Pixels((colours >> 8 if is_deep else colours).astype(np.uint8))
    if stored.ndim == 3:  # pydicom has turned YBR into RGB.
        return Pixels(stored, _greatest_stored(dataset, stored))

    is_inverted = (
        dataset.PhotometricInterpretation == "MONOCHROME1"
        or dataset.get("PresentationLUTShape") == "INVERSE"
    )
    values = apply_modality_lut(stored, dataset)
    is_rescaled = not np.array_equal(values, stored)
    if use_window or (stored.dtype == np.uint8 and not is_rescaled):
        shown = _windowed(values, dataset)
        if shown is not None:
            return Pixels(np.rint(shown).astype(np.uint8)[..., None], None, is_inverted)
    white = _greatest_stored(dataset, stored)
    if not is_rescaled:
        return Pixels(stored[..., None], white, is_inverted)
    ends = np.array([0, white or np.iinfo(stored.dtype).max])
    rescaled_white = float(apply_modality_lut(ends, dataset).max())
    return Pixels(values[..., None].astype(np.float32), rescaled_white, is_inverted)


def pseudonym(encoded: bytes) -> str:
    """A digest of the patient's id, or of the study's if that was erased. "" if it has neither."""
    pydicom = import_extra("pydicom", "dicom")
    try:
        header = pydicom.dcmread(io.BytesIO(encoded), stop_before_pixels=True, force=True)
        patient = str(header.get("PatientID") or "").strip()
        kind = "study" if NOBODY.fullmatch(patient) else "patient"
        identity = patient if kind == "patient" else str(header.get("StudyInstanceUID") or "")
    except Exception:  # Damage is reported when the file is decoded.
        return ""
    return identity and f"{kind}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


def stripped(encoded: bytes, digest: bytes) -> bytes:
    """A file with the same picture and no other field, which is known by the original's digest."""
    from pydicom import Dataset, FileMetaDataset

    def only(source: Any, keywords: tuple[str, ...]) -> Dataset:
        return Dataset({source[name].tag: source[name] for name in keywords if name in source})

    original = _dataset(encoded)
    copy = only(original, PICTURE_FIELDS)
    for name in LOOKUP_TABLES:
        if original.get(name):
            setattr(copy, name, [only(original[name][0], ("LUTDescriptor", "LUTData"))])
    copy.file_meta = FileMetaDataset()
    copy.file_meta.TransferSyntaxUID = original.file_meta.TransferSyntaxUID
    copy.preamble = (COPY_MARK + digest).ljust(PREAMBLE_BYTES, b"\0")
    file = io.BytesIO()
    copy.save_as(file)
    return file.getvalue()


def _dataset(encoded: bytes) -> Any:
    """With the rescale and the window at its top level, and no empty field among those read."""
    pydicom = import_extra("pydicom", "dicom")
    dataset = pydicom.dcmread(io.BytesIO(encoded), force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, _ = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = (
            pydicom.uid.ImplicitVRLittleEndian
            if is_implicit
            else pydicom.uid.ExplicitVRLittleEndian
        )
    # An enhanced file nests them, for all its frames or for each.
    for scope in "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence":
        for groups in dataset.get(scope, [])[:1]:
            for step in "PixelValueTransformationSequence", "FrameVOILUTSequence":
                for fields in groups.get(step, [])[:1]:
                    dataset.update(fields)
    for name in PICTURE_FIELDS:
        if name in dataset and dataset[name].is_empty:
            del dataset[name]
    return dataset


def _stored_values(dataset: Any, most_pixels: int) -> np.ndarray:
    from pydicom.pixels import get_decoder

    if not any(name in dataset for name in PIXEL_DATA):
        raise InputError("a DICOM file with no picture, such as a report, or one that is cut short")
    frames = int(dataset.get("NumberOfFrames") or 1)
    if frames > 1:
        raise InputError(
            f"a DICOM volume or video of {frames} frames, and only single pictures are read. "
            "Save each frame that you need as a file"
        )
    if dataset.Rows * dataset.Columns > most_pixels:
        raise InputError(f"more than the limit of {most_pixels:,} pixels")
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
        values, _ = decoder.as_array(dataset)
    except RuntimeError as error:  # No decoder is installed, or each of them failed.
        raise InputError(
            f"a DICOM file that is damaged, or compressed in a way that needs a decoder "
            f"({syntax.name}). Decompress it, or run: pip install 'pylibjpeg[all]'"
        ) from error
    if values.shape[:2] != (dataset.Rows, dataset.Columns) or values.shape[2:] not in ((), (3,)):
        raise InputError("a DICOM file that holds more than one grey or RGB picture")
    if values.dtype == np.uint8 and dataset.BitsStored < 8:  # Bytes would be shown as they are.
        return values.astype(np.uint16)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _greatest_stored(dataset: Any, stored: np.ndarray) -> int | None:
    if stored.dtype.kind == "f":
        return 1
    is_signed = stored.dtype.kind == "i"
    return None if dataset.BitsStored == 16 else 2 ** (dataset.BitsStored - is_signed) - 1


def _windowed(values: np.ndarray, dataset: Any) -> np.ndarray | None:
    """From 0 to 255, by the file's first window or else its lookup table. None if it has none."""
    from pydicom import Dataset
    from pydicom.pixels import apply_windowing

    if "WindowCenter" in dataset and np.ravel(dataset.get("WindowWidth", 0))[0] > 0:
        # pydicom's output spans the range of the file's type, so it is given an 8-bit one.
        window = Dataset()
        window.PhotometricInterpretation = "MONOCHROME2"
        window.BitsStored = 8
        window.PixelRepresentation = 0
        window.add(dataset["WindowCenter"])
        window.add(dataset["WindowWidth"])
        is_narrow = np.ravel(dataset.WindowWidth)[0] < 1  # Which LINEAR does not allow.
        window.VOILUTFunction = dataset.get(
            "VOILUTFunction", "LINEAR_EXACT" if is_narrow else "LINEAR"
        )
        return apply_windowing(values, window)
    if dataset.get("VOILUTSequence"):
        lookup = dataset.VOILUTSequence[0]
        _, first, bits = lookup.LUTDescriptor
        table = lookup.LUTData
        if isinstance(table, bytes):
            is_little_endian = dataset.file_meta.TransferSyntaxUID.is_little_endian
            table = np.frombuffer(table, "<u2" if is_little_endian else ">u2")
        looked_up = np.interp(values, first + np.arange(len(table)), table)
        return (looked_up * 255 / (2**bits - 1)).clip(0, 255)
    return None
