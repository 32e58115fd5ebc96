"""Refusing a features file whose arrays are each well formed, but contradict one another."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from edm_train.errors import InputError
from edm_train.features.subject import Subject

LOGIT_ROWS = 1_000
LOGIT_TOLERANCE = 0.05
"""As a share of the largest log-probability's size. It allows for half precision."""


def check_roles(path: str | Path, arrays: Mapping[str, np.ndarray], role: np.ndarray) -> None:
    sources, targets = (set(arrays["domain"][role == r].tolist()) for r in ("source", "target"))
    if not sources or sources & targets:
        raise InputError(f"{path} needs a source, and one 'role' for all of a domain's rows.")
    if "split" in arrays and (trained := (role == "target") & (arrays["split"] == "train")).any():
        raise InputError(
            f"In {path}, 'split' marks rows of the target '{arrays['domain'][trained][0]}' as "
            "'train'. Choose a domain that the model was not trained on, or, if this is one, "
            "mark its rows 'test'."
        )


def check_draws(subject: Subject, arrays: Mapping[str, np.ndarray]) -> None:
    """Stored draws refer to rows by position, so removing or moving rows spoils them."""
    held_out, fits = subject.held_out(), {}
    if (folds := arrays.get("fold_sources")) is not None:
        fits["fold_sources"] = folds.shape[1] == len(subject.sampled_sources) and all(
            np.isin(folds[:, n], subject.held_out(source)).all()
            for n, source in enumerate(subject.sampled_sources)
        )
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


def check_logits(subject: Subject, arrays: Mapping[str, np.ndarray]) -> None:
    if subject.head is None or not {"logits", "features"} <= arrays.keys():
        return
    step = max(len(arrays["logits"]) // LOGIT_ROWS, 1)
    features, logits = (arrays[name][::step].astype(np.float64) for name in ("features", "logits"))
    stored, computed = (log_softmax(x, axis=1) for x in (logits, subject.head.logits(features)))
    # Stored probabilities may have been rounded, which shows in their logarithms.
    if np.allclose(np.exp(logits), np.exp(computed), rtol=0, atol=0.01):
        return
    if np.abs(stored - computed).max() > LOGIT_TOLERANCE * np.abs(computed).max():
        raise InputError(
            f"In {subject.name}, 'logits' are not what 'head_weight' and 'head_bias' make of "
            "'features'. Write them all from one model, or leave out the logits or the head."
        )
