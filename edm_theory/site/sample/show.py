"""A sample's range and cautions in words."""

import math

from edm_theory.site.sample.estimate import (
    OTHER_MODELS,
    SampleCaution,
    SampleCautionCode,
    SampleNumbers,
)
from edm_train.base.words import counted, some

MOST_NAMED = 10
"""How many images a caution names, so that it stays a line or two."""

SENTENCES: dict[SampleCautionCode, str] = {
    "not_random": (
        "These labels are not a random sample from `edm-theory label`, so they may be biased "
        "and their range guarantees nothing. Labels picked for training never are."
    ),
    "drawn_for_another_model": (
        "This sample was not drawn for this model, so its ranges are wider: they hold for up "
        f"to {OTHER_MODELS} such models together. A sample of its own gives narrower ones."
    ),
    "beyond_reserved_third": (
        "{count} of these images lie beyond the third of the site kept from teaching. "
        "If teaching took the hardest of that part, they are easier than future ones."
    ),
    "blank_label": "Counted against the model, {images} without a label: {names}.",
    "missing_row": (
        "Counted against the model, {images} in no row (a row or file is missing, or the site has "
        "grown): {names}."
    ),
    "cannot_tell": 'Counted against the model, {images} marked "cannot tell": {names}.',
    "none_of_these": 'Counted against the model, {images} marked "none of these": {names}.',
    "precisions_disagree": (
        "Counted against the model, {images} that it gets right in only one of bfloat16 and "
        "float32."
    ),
    "no_bfloat16": (
        "This device lacks bfloat16, so these figures are for float32, as in the ONNX file. "
        "With a certified threshold, `predict` keeps to float32 on every device."
    ),
}


class Sample(SampleNumbers):
    """With its cautions as sentences."""

    @property
    def cautions(self) -> list[str]:
        return [sentence(caution) for caution in self.coded_cautions]


def sentence(caution: SampleCaution) -> str:
    names = [f"{name} ({line})" if line else name for name, line in caution.images]
    return SENTENCES[caution.code].format(
        count=caution.count,
        images=counted(caution.count, "image"),
        names=some(names, MOST_NAMED) if names else "",
    )


def span(low: float, high: float) -> str:
    """A range in whole percentages. It is rounded outward, so that a guarantee still holds."""
    return f"{math.floor(100 * low)}–{math.ceil(100 * high)}%"
