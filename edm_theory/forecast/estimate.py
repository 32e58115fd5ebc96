"""`forecast`: how well a model will do on a target, judged by rehearsals on its sources."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edm_theory.common.options import keywords
from edm_theory.forecast.left_out import left_out_heads
from edm_theory.forecast.numbers import from_rehearsals, with_classes, with_labels, with_oracle
from edm_theory.forecast.options import ForecastOptions
from edm_theory.forecast.second_opinion import open_judge, with_second_opinion
from edm_theory.forecast.show import FORECASTS, MOST_CLASSES, Forecast
from edm_theory.site.sample import checked, class_names
from edm_train.base.errors import InputError, unknown
from edm_train.base.words import some
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject

if TYPE_CHECKING:
    from edm_train.run.model import Model

__all__ = ["FORECASTS", "Forecast", "forecast"]


@keywords(ForecastOptions)
def forecast(
    subject: Model | Subject, target: str | Path | None = None, *, options: ForecastOptions
) -> Forecast:
    """The target's error, with a range. It needs no target label.

    Only the labels of a random sample replace the forecast. If every image has a label, they fill
    the oracle fields and nothing else. An image of a class that the model lacks is a mistake.

    Args:
        subject: A model, or a table of features.
        target: One of its targets, or a new folder of images. By default, the only target.
    """
    subject = as_subject(subject, target)
    name = subject.pick_target(target)
    heads = left_out_heads(subject)
    shares = None
    if options.class_shares is not None:
        shares = _in_class_order(options.class_shares, class_names(subject))
    sample = checked(subject, name, options.labels)

    numbers = from_rehearsals(heads, name, shares)
    judged = None
    if options.second_opinion is not None:
        judge = open_judge(subject, name, options.second_opinion)
        numbers, judged = with_second_opinion(numbers, heads, judge)

    label_cautions = []
    if sample and sample.certified:
        numbers = with_labels(numbers, sample)
        label_cautions = sample.cautions
    elif sample:
        numbers = replace(numbers, caution_codes=[*numbers.caution_codes, "labels_not_random"])

    numbers = with_oracle(numbers, heads)
    numbers = with_classes(numbers, heads, sample, judged)
    return Forecast.of(numbers, label_cautions)


def _in_class_order(
    shares: Sequence[float] | Mapping[str, float], classes: Sequence[str]
) -> np.ndarray:
    """A share for each class, scaled to sum to one."""
    if isinstance(shares, Mapping):
        if unknown_names := shares.keys() - set(classes):
            raise unknown("class", min(unknown_names), classes)
        if missing := [name for name in classes if name not in shares]:
            raise InputError(f"`class_shares` must name every class, as in {missing[0]}=0.")
        shares = [shares[name] for name in classes]
    if len(shares) != len(classes) or not (min(shares) >= 0 and 0 < sum(shares) < np.inf):
        raise InputError(
            f"`class_shares` needs {len(classes)} numbers, none negative and not all zero, in the "
            f"order {some(classes, MOST_CLASSES)}; or NAME=SHARE pairs."
        )
    return np.divide(shares, sum(shares))
