"""A sample's range and cautions in words."""

import math

from edm_theory.maths.sequential import SequentialTest
from edm_theory.site.sample.estimate import (
    OTHER_MODELS,
    SampleCaution,
    SampleCautionCode,
    SampleNumbers,
)
from edm_theory.site.sample.stored import Plan, ThresholdBasis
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
        "Left out, {images} beyond the third of the site that was kept from teaching. Teaching "
        "took the hardest of the others, so they would flatter the model."
    ),
    "not_independent": (
        "Counted only if wrong, {images} of the same picture, burst or group as an earlier one."
    ),
    "saved_again": "Known only by name, {images} whose file changed after the sample was drawn.",
    "lost_image": "Counted against the model, {images} of the sample that the site no longer has.",
    "blank_label": "Counted against the model, {images} without a label{names}.",
    "missing_row": "Counted against the model, {images} that the files of labels lack{names}.",
    "cannot_tell": 'Counted against the model, {images} marked "cannot tell"{names}.',
    "none_of_these": 'Counted against the model, {images} marked "none of these"{names}.',
    "precisions_disagree": (
        "Counted against the model, {images} that it gets right in only one of bfloat16 and "
        "float32."
    ),
    "no_bfloat16": (
        "This device lacks bfloat16, so these figures are for float32, as in the ONNX file. "
        "With a certified threshold, `predict` keeps to float32 on every device."
    ),
}


THRESHOLD_BASES: dict[ThresholdBasis, str] = {
    "teaching_labels": "That threshold rests on the confidence, checked by the teaching labels.",
    "confidence": "That threshold rests on the model's own confidence, which may mislead here.",
    "standing_promise": "That is the threshold of the promise that stands.",
}


class Sample(SampleNumbers):
    """With its cautions as sentences."""

    @property
    def cautions(self) -> list[str]:
        return [sentence(caution) for caution in self.coded_cautions]


def sentence(caution: SampleCaution) -> str:
    names = [f"{name} ({line})" if line else name for name, line in caution.images]
    return SENTENCES[caution.code].format(
        images=counted(caution.count, "image"),
        names=f": {some(names, MOST_NAMED)}" if names else "",
    )


def independence_sentence(images: int, independent: int) -> str:
    return (
        f"The site's {images:,} images are {independent:,} independent ones: the copies of a "
        "picture, a burst of shots or a group weigh by their number, but are evidence only once."
    )


def plan_sentences(plan: Plan, attempt: int) -> list[str]:
    """What a person should know before labelling."""
    test = SequentialTest(plan.accuracy, plan.horizon, attempt)
    asked = f"{100 * plan.accuracy:g}%"
    referred = 'called "unknown"'
    if plan.threshold:
        referred = f"under a confidence of {plan.threshold:g}"
    lines = [
        f"To promise {asked}, images {referred} would be referred to a person: "
        f"{1 - plan.accepted_share:.0%} of the site. Only the others are drawn."
    ]
    if plan.threshold:
        lines.append(THRESHOLD_BASES[plan.basis])
    elif plan.accepted_share == 1:
        lines = [f"To promise {asked}, no image would be referred to a person."]
    if plan.is_doubtful:
        safer = f", or ask for {100 * plan.safer_accuracy:g}%" if plan.safer_accuracy else ""
        lines.append(f"The check may well fail. To be safer, teach more, add images{safer}.")
    by_mistakes = {
        words: plan.labels_for(labels)
        for mistakes, words in enumerate(("no mistake", "one", "two", "three"))
        if (labels := test.labels_to_pass(mistakes))
    }
    takes = ", ".join(f"{labels:,} with {words}" for words, labels in by_mistakes.items())
    fatal = counted(int(test.allowed[-1]) + 1, "mistake")
    lines.append(
        f"The labels that it takes: {takes}. It fails at {fatal}, or after {len(plan.pool):,}."
    )
    if attempt > 1:
        lines.append(f"This is attempt {attempt} with this model, so it takes more than the first.")
    return lines


def span(low: float, high: float) -> str:
    """A range in whole percentages. It is rounded outward, so that a guarantee still holds."""
    return f"{math.floor(100 * low)}–{math.ceil(100 * high)}%"
