"""Writing a subject as F.npz, and opening such a file as a subject. `layout` has the format."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import log_softmax

from edm_train.base.console import track
from edm_train.base.destination import check_output
from edm_train.base.errors import InputError, UnavailableError, unknown, warn
from edm_train.base.files import atomic
from edm_train.features.layout import FORMAT_VERSION, Arrays, read_arrays
from edm_train.features.origin import Origin
from edm_train.features.subject import Subject, pick_sources
from edm_train.features.views import FOLD_STREAM, TAIL_STYLES, Curve, Design, Folds, Trials, Views
from edm_train.networks.head import Head
from edm_train.networks.head_problem import Weighting

if TYPE_CHECKING:
    from edm_train.run.model import Model

COLUMNS = "domain", "label", "unknown", "features", "style", "path", "digest"
ROLE_AND_SPLIT = {
    "train": ("source", "train"),
    "val": ("source", "val"),
    "test": ("target", "test"),
    "taught": ("taught", "train"),
    "copy": ("seen", "train"),
}
"""A file says in two arrays what a table says in its column `use`."""
LOGIT_ROWS = 1_000
LOGIT_TOLERANCE = 0.05
"""As a share of the largest log-probability's size. It allows for half precision."""


def check_file_destination(path: Path) -> None:
    if path.suffix != ".npz":
        raise InputError(f"{path} does not end in .npz. Name the features file so.")
    check_output(path)


def write_features(
    subject: Subject | Model | str | Path,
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
    from edm_train.features.runs import from_checkpoint

    check_file_destination(path := Path(path))
    if not isinstance(subject, Subject):
        subject = from_checkpoint(subject, every_image=True)
    views, head = subject.origin.views, subject.linear_head()
    if not (curves := views.expanded(views.curves if curves is None else curves)):
        raise InputError("Give at least one curve, such as edm.")
    asked = {"synthetic": synthetic, "repeats": repeats, "images": images, "eta": eta, "seed": seed}
    design = views.plan(subject.origin.design.updated(**asked), len(curves))
    once: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "classes": subject.classes,
        **{f"head_{name}": value for name, value in vars(head).items()},
        "open_set": subject.unknown.any(),
        "frozen": subject.frozen,
        "balance": subject.weighting.balance,
        "open_setting": subject.weighting.is_open,
        "compared": subject.compared,
        "design": json.dumps({k: v for k, v in asdict(design).items() if k != "fixed"}),
        "population": json.dumps(subject.population),
        "trained": json.dumps(subject.trained),
    }
    if subject.caveats:
        once["caveats"] = subject.caveats
    real = {name: own for name in COLUMNS if (own := getattr(subject, name)) is not None}
    real["role"], real["split"] = np.array([ROLE_AND_SPLIT[use] for use in subject.use]).T
    blocks = [real]
    if design.synthetic:
        folds = [subject.folds(design, repeat) for repeat in range(design.repeats)]
        once["curves"] = curves
        once["fold_sources"] = [each.sources for each in folds]
        once["fold_synthetic"] = [each.synthetic for each in folds]
        draws = [(curve, repeat) for curve in curves for repeat in range(design.repeats)]
        for curve, repeat in track(draws, "Synthetic domains", len(draws)):
            origins = {name: own[folds[repeat].synthetic.ravel()] for name, own in real.items()}
            blocks.append(origins | synthetic_rows(views, curve, folds[repeat], design, repeat))
    if len(subject.sources) > 1 and subject.has_use("train").any():
        once |= asdict(views.trials("edm", design))
    arrays: dict[str, Any] = once | {n: np.concatenate([own[n] for own in blocks]) for n in real}
    arrays["logits"] = head.logits(arrays["features"])
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)
    return arrays


def synthetic_rows(views: Views, curve: str, folds: Folds, design: Design, repeat: int) -> Arrays:
    """What the rows of one repeat of one curve do not share with the images that they alter."""
    from edm_train.augment.edm import image_styles

    rows = folds.synthetic
    batches = views.tensors(curve, rows, FOLD_STREAM, repeat, design=design)
    return {
        "domain": np.repeat([f"{curve}/{repeat}/{k}" for k in range(len(rows))], rows[0].size),
        "role": np.full(rows.size, "synthetic"),
        "style": np.concatenate([image_styles(batch).cpu().numpy() for batch in batches]),
        "features": views.of_folds(curve, folds, design, repeat).reshape(rows.size, -1),
    }


@dataclass(eq=False)
class StoredViews(Views):
    path: Path
    arrays: Arrays
    design: Design
    has_all_sources: bool

    @property
    def curves(self) -> tuple[str, ...]:
        return tuple(map(str, self.arrays.get("curves", super().curves)))

    def _array(self, name: str, remedy: str = "`edm-train features` writes it") -> np.ndarray:
        if name not in self.arrays:
            raise UnavailableError(f"{self.path} has no array '{name}'. {remedy}.")
        if not self.has_all_sources:
            raise UnavailableError(
                f"The synthetic domains of {self.path} were made from all its sources. Drop "
                "`sources`, or write it again with `edm-train features --sources`."
            )
        return self.arrays[name]

    def _check_holds(self, design: Design, *settings: str) -> None:
        if design.seed != self.design.seed:
            warn(
                f"{self.path} was written with `seed={self.design.seed}`, which fixed its "
                "synthetic domains, source folds and certificates. Another changes none of them."
            )
        for name in settings:
            if getattr(design, name) != (own := getattr(self.design, name)):
                raise InputError(
                    f"{self.path} was written with `{name}={own}`. "
                    "For another value, write it again or start from the checkpoint."
                )

    def folds(self, held_out: Mapping[str, np.ndarray], design: Design, repeat: int) -> Folds:
        is_same = (design.images, design.seed) == (self.design.images, self.design.seed)
        has_folds = "fold_sources" in self.arrays and self.has_all_sources
        if not design.synthetic and not (has_folds and is_same and repeat < self.design.repeats):
            return super().folds(held_out, design, repeat)
        remedy = "Write it with `edm-train features --synthetic K`, or set `max_synthetic=0`"
        synthetic, sources = (self._array(f"fold_{of}", remedy) for of in ("synthetic", "sources"))
        self._check_holds(design, "eta", "images")
        if design.repeats > len(sources) or design.synthetic > synthetic.shape[1]:
            raise InputError(
                f"{self.path} holds {len(sources)} repeats of {synthetic.shape[1]} synthetic "
                "domains. Ask for no more, or write more with `edm-train features`."
            )
        return Folds(sources[repeat], synthetic[repeat, : design.synthetic])

    def of_folds(self, curve: Curve, folds: Folds, design: Design, repeat: int) -> np.ndarray:
        if curve not in self.curves:
            raise UnavailableError(
                f"{self.path} holds only the curves {', '.join(self.curves)}. Choose among them, "
                "write others with `edm-train features --curves`, or start from the checkpoint."
            )
        shape = len(self.curves), *self._array("fold_synthetic").shape
        rows = np.flatnonzero(self.arrays["role"] == "synthetic").reshape(shape)
        return self._array("features")[rows[self.curves.index(curve), repeat, : design.synthetic]]

    def trials(self, curve: Curve, design: Design, styles: int = TAIL_STYLES) -> Trials:
        environment, *tail = (self._array(array.name) for array in fields(Trials))
        if curve != "edm":
            raise UnavailableError("A features file certifies EDM's styles only. Give `ckpt`.")
        self._check_holds(design, "eta")
        return Trials(environment, *(array[:styles] for array in tail))


def from_features(
    path: str | Path, *, target: str | None = None, sources: Sequence[str] | None = None
) -> Subject:
    """The subject in a features file.

    `target` picks one of its targets or, in a file that marks none, the domain to treat as the
    target. `sources` picks among its sources.
    """
    arrays = read_arrays(path := Path(path))
    role = roles(path, arrays, target)
    kept = pick_sources(np.unique(arrays["domain"][role == "source"]).tolist(), sources)
    dropped = (role == "source") & ~np.isin(arrays["domain"], kept)
    real = np.flatnonzero(~dropped & ~np.isin(role, ("synthetic", "left out")))
    if "split" not in arrays and (role == "target").any():
        warn(f"{path} has no array 'split', so no row is taken to have been trained on.")
    defaults = {"split": np.full(len(role), "test"), "label": np.full(len(role), -1)}
    whole = defaults | arrays
    columns = {name: whole[name][real] for name in (*COLUMNS, "logits") if name in whole}
    columns["use"] = uses(role[real], whole["split"][real])
    columns["label"], style = columns["label"].astype(int), columns.pop("style", None)
    if arrays.get("open_set") and "unknown" not in columns:
        is_open = np.isin(columns["domain"], arrays.get("open_targets", columns["domain"]))
        columns["unknown"] = is_open & (role[real] == "target") & (columns["label"] < 0)
    head = None
    count = arrays["logits"].shape[1] if "logits" in arrays else whole["label"].max() + 1
    if "head_weight" in arrays and "head_bias" in arrays:
        parts: dict[str, Any] = {n: arrays[n][()] for n in arrays if n.startswith("head_")}
        head = Head(**{name.removeprefix("head_"): value for name, value in parts.items()})
        count = head.bias.shape[-1]
        check_logits(path, head, arrays)
    try:
        stored = {
            n: json.loads(str(arrays.get(n, {}))) for n in ("design", "population", "trained")
        }
        design = Design(**stored.pop("design"))
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged in 'design', so write it again: {error}") from error
    origin = Origin(
        folder=path.parent,
        measure_style=lambda: style,
        views=StoredViews(path, arrays, design, has_all_sources=not dropped.any()),
        design=design.updated(synthetic=design.synthetic or Design.synthetic),
    )
    subject = Subject(
        name=str(path),
        **columns,  # type: ignore[arg-type]
        **stored,
        classes=tuple(map(str, arrays.get("classes", range(count)))),
        head=head,
        weighting=Weighting(bool(arrays.get("balance")), bool(arrays.get("open_setting"))),
        frozen=bool(arrays.get("frozen")),
        compared=int(arrays.get("compared", 1)),
        caveats=tuple(map(str, arrays.get("caveats", ()))),
        origin=origin,
    )
    if not dropped.any():
        check_draws(subject, arrays)
    return subject


def uses(role: np.ndarray, split: np.ndarray) -> np.ndarray:
    """A source's row is held out unless its split is train."""
    of_source = np.where(split == "train", "train", "val")
    conditions = [role == "source", role == "target", role == "taught"]
    return np.select(conditions, [of_source, "test", "taught"], "copy")


def roles(path: Path, arrays: Arrays, target: str | None) -> np.ndarray:
    """Each row's role, once `target` is picked. Other targets are left out."""
    domain = arrays["domain"]
    role = arrays.get("role", np.full(len(domain), "source"))
    if target is not None:
        marked = role == ("target" if (role == "target").any() else "source")
        if not (named := marked & (domain == target)).any():
            raise unknown("target", target, np.unique(domain[marked]).tolist())
        if "role" in arrays and (role[named] == "source").any():
            raise InputError(f"'{target}' is a source in {path}, so it cannot be the target.")
        role = np.where(named, "target", np.where(role == "target", "left out", role))
    sources, targets = (set(domain[role == each].tolist()) for each in ("source", "target"))
    if not sources or sources & targets:
        raise InputError(f"{path} needs a source, and one 'role' for all of a domain's rows.")
    if "split" in arrays and (trained := (role == "target") & (arrays["split"] == "train")).any():
        raise InputError(
            f"In {path}, 'split' marks rows of the target '{domain[trained][0]}' as 'train'. "
            "Choose a domain that the model was not trained on, or, if this is one, "
            "mark its rows 'test'."
        )
    return role


def check_draws(subject: Subject, arrays: Arrays) -> None:
    """Stored draws refer to rows by position, so removing or moving rows spoils them."""
    held_out, fits = subject.held_out(), {}
    if (folds := arrays.get("fold_sources")) is not None:
        each = map(np.isin, folds.swapaxes(0, 1), subject.foldable.values())
        fits["fold_sources"] = folds.shape[1] == len(subject.foldable) and all(map(np.all, each))
    if (folds := arrays.get("fold_synthetic")) is not None:
        count = np.count_nonzero(arrays["role"] == "synthetic") if "role" in arrays else 0
        complete = count == len(arrays.get("curves", ())) * folds.size
        fits["fold_synthetic"] = bool(complete and np.isin(folds, held_out).all())
    if (wrong := arrays.get("environment_wrong")) is not None:
        fits["environment_wrong"] = len(wrong) <= len(held_out)
    if spoiled := [f"'{name}'" for name, fit in fits.items() if not fit]:
        raise InputError(
            f"The rows of {subject.name} no longer match its {', '.join(spoiled)}. Write it again "
            "with `edm-train features`, and do not remove or reorder its rows."
        )


def check_logits(path: Path, head: Head, arrays: Arrays) -> None:
    if not {"logits", "features"} <= arrays.keys():
        return
    step = max(len(arrays["logits"]) // LOGIT_ROWS, 1)
    features, logits = (arrays[name][::step].astype(np.float64) for name in ("features", "logits"))
    stored, computed = (log_softmax(x, axis=1) for x in (logits, head.logits(features)))
    # Stored probabilities may have been rounded, which shows in their logarithms.
    if np.allclose(np.exp(logits), np.exp(computed), rtol=0, atol=0.01):
        return
    if np.abs(stored - computed).max() > LOGIT_TOLERANCE * np.abs(computed).max():
        raise InputError(
            f"In {path}, 'logits' are not what 'head_weight' and 'head_bias' make of "
            "'features'. Write them all from one model, or leave out the logits or the head."
        )
