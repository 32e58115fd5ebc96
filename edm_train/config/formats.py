"""What each stored format means. Other code asks for a meaning, and never compares versions.

Format 1 does not say whether a checkpoint's run is finished, and lacks many settings. Format 2 has
no table of its images, split them without regard to copies, and trained a frozen head by SGD.
Format 3 answers in float32, and had `frozen` as its default preset. A run keeps its format when it
resumes, and so ends with the weights that it would have had.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from edm_train.base.precision import Precision

FORMAT_VERSION = 4
"""Of a run's files."""


@dataclass(frozen=True)
class Rules:
    """How a run finds and splits its images. A stored run must find what it was trained on.

    The defaults are today's.
    """

    lists_every_image_type: bool = True
    """AVIF, HEIC and some rarer endings count as images."""
    decodes_zip_names: bool = True
    """Otherwise a zip's names are taken to be in cp437, as its standard says."""
    keeps_signs_in_names: bool = True
    """`AB` and `AB-` are two classes."""
    knows_unlabelled_folders: bool = True
    """A folder named `unsorted` or the like is no class."""
    reads_choice_column: bool = True
    """Label Studio's column `choice` holds labels."""
    matches_paths_loosely: bool = True
    """A table's paths may be in another case, or from another machine."""
    reads_any_table_beside_images: bool = True
    """Otherwise only a CSV file with the usual columns is read, and only if folders do not do."""
    reads_workbooks: bool = True
    """An Excel workbook beside the images counts as a table."""
    reads_dicom: bool = True
    """DICOM files count as images, and their patients as groups."""
    labels_target_folders: bool = True
    """In a separate target folder, a subfolder that is named after a class labels its images."""
    holds_out_test_domains: bool = True
    """A domain named `test`, `val` or the like is no source unless it is named as one."""
    separates_copies: bool = True
    """Copies of an image, and its group, stay on one side of the split."""
    inherits_images: bool = True
    """A run knows the images and the target labels of the run that it starts from."""
    knows_scenes: bool = True
    """Look-alikes that are many, or whose labels differ, are different pictures and no copies."""
    questions_overlap: bool = True
    """Sites may each count their groups from 1, and leaving out much of a target stops the run."""
    inherits_trained_groups: bool = True
    """No copy or group of what an earlier run trained on is validated on, whatever a table says."""
    crops_whole_field: bool = True
    """A random crop has about the picture's shape. Otherwise it is at most 4:3."""
    spares_mirrored_classes: bool = True
    """No image is flipped if two classes are mirror images of each other."""
    refuses_partial_reads: bool = True
    """An animation, or a band of data that is tagged as alpha, makes a file unreadable."""
    learns_none: bool = True
    """Target images that are labelled "none of these" are trained on, as one more class."""


def rules_of(format_version: int) -> Rules:
    if format_version >= 4:
        return Rules()
    if format_version == 3:
        return Rules(
            knows_scenes=False,
            questions_overlap=False,
            inherits_trained_groups=False,
            crops_whole_field=False,
            spares_mirrored_classes=False,
            refuses_partial_reads=False,
            reads_workbooks=False,
            reads_dicom=False,
            learns_none=False,
        )
    none = Rules(**{rule.name: False for rule in fields(Rules)})
    return replace(none, reads_any_table_beside_images=format_version == 2)


def defaults_changed_since(format_version: int) -> set[str]:
    """Settings whose default is no longer what it was. A run that resumes keeps its own values."""
    return {"preset", "keep_aspect", "solve_head", "blur_limit"} if format_version < 3 else set()


def defaulted_to_frozen(format_version: int) -> bool:
    """Whether the default preset was `frozen`."""
    return format_version == 3


def settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The `config` of a stored file, with what its format left unsaid."""
    config = {"keep_aspect": False, **stored["config"]}
    if stored["format_version"] < 3 and config.get("frozen"):
        config.setdefault("solve_head", False)
    if stored["format_version"] < 3 and config.get("augment") == "blur":
        config.setdefault("blur_limit", 0.03)
    if isinstance(config.get("labels"), str):
        config["labels"] = [config["labels"]]
    return config


def checkpoint(metadata: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """A checkpoint's metadata. In format 1, the files beside it tell whether the run finished."""
    finished = (folder / "result.json").exists() or not (folder / "config.json").exists()
    return {"finished": finished, **metadata, "config": settings(metadata)}


def precision_behind(arithmetic: str) -> Precision:
    """The setting that gives a recorded arithmetic: TF32 is what a GPU makes of float32."""
    return "bfloat16" if arithmetic == "bfloat16" else "float32"


def training_precision(stored: Mapping[str, Any]) -> Precision:
    """From a run's `config.json`. Before format 4, `auto` was bfloat16 on a GPU alone."""
    if "training_precision" in stored:
        return precision_behind(stored["training_precision"])
    wanted = stored["config"].get("precision", "auto")
    if wanted == "auto":
        return "float32" if " CPU, " in stored["hardware"] else "bfloat16"
    return wanted
