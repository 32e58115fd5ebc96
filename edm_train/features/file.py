"""Writing a subject as F.npz, and analysing such a file as a subject. `layout` has the format."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from edm_train.augment.styles import image_styles
from edm_train.console import track, warn
from edm_train.destination import check_destination
from edm_train.errors import InputError, unknown
from edm_train.features.agreement import check_draws, check_logits, check_roles
from edm_train.features.curves import Curve, augmentation_class
from edm_train.features.errors import UnavailableError
from edm_train.features.extractor import FOLD_STREAM, Extractor
from edm_train.features.folds import Design, Folds
from edm_train.features.layout import FORMAT_VERSION, read_arrays
from edm_train.features.subject import TAIL_STYLES, Column, Head, Subject, Trials, pick_sources
from edm_train.files import atomic

DRAWS = "fold_sources", "fold_synthetic", *(array.name for array in fields(Trials))
"""The arrays that refer to rows by position."""


def check_file_destination(path: Path) -> None:
    if path.suffix != ".npz":
        raise InputError(f"{path} does not end in .npz. Name the features file so.")
    check_destination(path.parent, path.name)


def write_features(
    subject: Extractor,
    path: str | Path,
    *,
    synthetic: int = 0,
    curves: Sequence[str] | None = None,
    repeats: int | None = None,
    images: int | None = None,
    eta: float | None = None,
    seed: int | None = None,
) -> dict[str, Any]:
    """Write all that `edm_theory` can read from a file, and return those arrays.

    The arguments are the flags of `edm-train features`.
    """
    path = Path(path)
    check_file_destination(path)
    design = subject.design.updated(
        synthetic=synthetic, repeats=repeats, images=images, eta=eta, seed=seed
    )
    curves = subject.expanded(subject.curves if curves is None else curves)
    if not curves:
        raise InputError("Give at least one curve, such as edm.")
    for curve in curves:
        augmentation_class(curve)
    head, rows = subject.linear_head(), np.arange(len(subject.domain))
    once: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "classes": subject.classes,
        "head_weight": head.weight,
        "head_bias": head.bias,
        "open_set": subject.open_set,
        "compared": subject.compared,
        "design": json.dumps(asdict(design)),
    }
    if subject.open_targets:
        once["open_targets"] = subject.open_targets
    if subject.caveats:
        once["caveats"] = subject.caveats
    blocks = [{name: getattr(subject, name) for name in ("domain", "role", "split", "label")}]
    with atomic(path) as partial, partial.open("wb") as file:
        if design.synthetic:
            folds = [subject.folds(design, repeat) for repeat in range(design.repeats)]
            once["curves"] = curves
            once["fold_sources"] = [each.sources for each in folds]
            once["fold_synthetic"] = [each.synthetic for each in folds]
            draws = [(curve, repeat) for curve in curves for repeat in range(design.repeats)]
            for curve, repeat in track(draws, "Synthetic domains", len(draws)):
                blocks.append(synthetic_rows(subject, curve, design, repeat))
        if len(subject.sources) > 1:
            once |= asdict(subject.trials("edm", design))
        blocks[0]["features"] = subject.column("features", rows)
        blocks[0]["style"] = subject.column("style", rows)
        arrays = once | {name: np.concatenate([b[name] for b in blocks]) for name in blocks[0]}
        arrays["logits"] = head.logits(arrays["features"])
        np.savez(file, **arrays)  # type: ignore[arg-type]
    return arrays


def synthetic_rows(subject: Extractor, curve: str, design: Design, repeat: int) -> dict[str, Any]:
    """The per-row arrays of one repeat of one curve."""
    origins = subject.folds(design, repeat).synthetic
    images = subject.synthetic_images(curve, design, origins, FOLD_STREAM, repeat)
    names = [f"{curve}/{repeat}/{index}" for index in range(len(origins))]
    rows = origins.ravel()
    return {
        "domain": np.repeat(names, origins[0].size),
        "role": np.full(len(rows), "synthetic"),
        "split": subject.split[rows],
        "label": subject.label[rows],
        "style": np.concatenate([image_styles(batch).cpu().numpy() for batch in images]),
        "features": subject.restyled_folds(curve, design, repeat).reshape(len(rows), -1),
    }


@dataclass(kw_only=True, eq=False)
class FeatureFile(Subject):
    arrays: Mapping[str, np.ndarray]
    real: np.ndarray
    """Where the real rows lie among the file's."""
    has_all_sources: bool = True

    def array(self, name: str, remedy: str = "`edm-train features` writes it") -> np.ndarray:
        if name in DRAWS and not self.has_all_sources:
            raise UnavailableError(
                f"The synthetic domains of {self.name} were made from all its sources. Drop "
                "--sources, or write it again with `edm-train features --sources`."
            )
        if name not in self.arrays:
            raise UnavailableError(f"{self.name} has no array '{name}'. {remedy}.")
        return self.arrays[name]

    def column(self, name: Column, rows: np.ndarray) -> np.ndarray:
        if name == "logits" and name not in self.arrays and self.head is not None:
            return self.head.logits(self.column("features", rows))
        remedy = "Add it, or both 'head_weight' and 'head_bias'"
        return (self.array(name, remedy) if name == "logits" else self.array(name))[self.real[rows]]

    def folds(self, design: Design, repeat: int) -> Folds:
        same_folds = (design.images, design.seed) == (self.design.images, self.design.seed)
        stored = "fold_sources" in self.arrays and same_folds and repeat < self.design.repeats
        if not design.synthetic and not stored:
            return super().folds(design, repeat)
        remedy = "Write it with `edm-train features --synthetic K`, or set --max-synthetic 0"
        synthetic, sources = (self.array(f"fold_{key}", remedy) for key in ("synthetic", "sources"))
        self.check_holds(design, "eta", "images")
        if design.repeats > len(sources) or design.synthetic > synthetic.shape[1]:
            raise InputError(
                f"{self.name} holds {len(sources)} repeats of {synthetic.shape[1]} synthetic "
                "domains. Ask for no more, or write more with `edm-train features`."
            )
        folds = Folds(sources[repeat], synthetic[repeat, : design.synthetic])
        self.warn_of_small_sources(folds, design)
        return folds

    def all_curves(self) -> list[str]:
        return list(self.curves)

    def restyled_folds(self, curve: Curve, design: Design, repeat: int) -> np.ndarray:
        curves = self.curves
        if curve not in curves:
            raise UnavailableError(
                f"{self.name} holds only the curves {', '.join(curves)}. Choose among them, "
                "write others with `edm-train features --curves`, or start from the checkpoint."
            )
        shape = len(curves), *self.array("fold_synthetic").shape
        rows = np.flatnonzero(self.array("role") == "synthetic").reshape(shape)
        return self.array("features")[rows[curves.index(curve), repeat, : design.synthetic]]

    def trials(self, curve: Curve, design: Design, styles: int = TAIL_STYLES) -> Trials:
        environment, *tail = (self.array(array.name) for array in fields(Trials))
        if curve != "edm":
            raise UnavailableError("A features file certifies EDM's styles only. Use --ckpt.")
        self.check_holds(design, "eta")
        return Trials(environment, *(array[:styles] for array in tail))

    def check_holds(self, design: Design, *settings: str) -> None:
        if design.seed != self.design.seed:
            self.warn_once(
                f"{self.name} was written with --seed {self.design.seed}, which fixed its "
                f"synthetic domains, source folds and certificates. --seed {design.seed} changes "
                "none of them."
            )
        for name in settings:
            if getattr(design, name) != getattr(self.design, name):
                raise InputError(
                    f"{self.name} was written with --{name} {getattr(self.design, name)}. "
                    "For another value, write it again or start from the checkpoint."
                )


def from_features(
    path: str | Path, *, target: str | None = None, sources: Sequence[str] | None = None
) -> FeatureFile:
    """The subject in a features file.

    `target` picks one of its targets or, in a file that marks none, the domain to treat as the
    target. `sources` picks among its sources.
    """
    arrays = read_arrays(Path(path))
    role = arrays.get("role", np.full(len(arrays["domain"]), "source"))
    if target is not None:
        marked = role == ("target" if (role == "target").any() else "source")
        named = marked & (arrays["domain"] == target)
        if not named.any():
            raise unknown("target", target, np.unique(arrays["domain"][marked]).tolist())
        if "role" in arrays and (role[named] == "source").any():
            raise InputError(f"'{target}' is a source in {path}, so it cannot be the target.")
        role = np.where(named, "target", np.where(role == "target", "left out", role))
    check_roles(path, arrays, role)
    is_source = role == "source"
    kept = pick_sources(np.unique(arrays["domain"][is_source]).tolist(), sources)
    if (dropped := is_source & ~np.isin(arrays["domain"], kept)).any():
        role = np.where(dropped, "left out", role)
        arrays = {name: array for name, array in arrays.items() if name not in DRAWS}
    real = np.flatnonzero(np.isin(role, ("source", "target")))
    if "split" not in arrays and (role == "target").any():
        warn(f"{path} has no array 'split', so no row is taken to have been trained on.")
    label = arrays["label"][real].astype(int) if "label" in arrays else np.full(len(real), -1)
    head = None
    if "head_weight" in arrays and "head_bias" in arrays:
        head = Head(arrays["head_weight"], arrays["head_bias"])
    count = arrays["logits"].shape[1] if "logits" in arrays else label.max() + 1
    count = count if head is None else head.bias.shape[-1]
    try:
        design = Design(**json.loads(str(arrays.get("design", "{}"))))
    except (TypeError, ValueError, InputError) as error:
        raise InputError(f"In {path}, 'design' is damaged, so write it again: {error}") from error
    subject = FeatureFile(
        name=str(path),
        arrays=arrays,
        real=real,
        has_all_sources=not dropped.any(),
        domain=arrays["domain"][real],
        role=role[real],
        split=arrays["split"][real] if "split" in arrays else np.full(len(real), "test"),
        label=label,
        classes=tuple(map(str, arrays.get("classes", range(count)))),
        head=head,
        open_set=bool(arrays.get("open_set", False)),
        open_targets=tuple(map(str, arrays.get("open_targets", ()))),
        compared=int(arrays.get("compared", 1)),
        design=design.updated(synthetic=design.synthetic or Design.synthetic),
        curves=tuple(map(str, arrays.get("curves", Subject.curves))),
        folder=Path(path).parent,
        caveats=tuple(map(str, arrays.get("caveats", ()))),
    )
    check_draws(subject, arrays)
    check_logits(subject, arrays)
    return subject
