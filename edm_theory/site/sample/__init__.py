"""The random sample that a guarantee rests on. Read the modules in this order:

- `sets`: how copies, bursts and groups come up by their size, and yet count as evidence once.
- `order`: each model has its own random order of a site's images. A sample is the start of it.
- `stored`: a sample as it was drawn, with the site's images at that moment and any plan.
- `recognition`: for labels from a version that stored no samples, a search for their order.
- `estimate`: the model's error on the sample, its range, and cautions as codes.
- `planning`: the threshold for a stated accuracy, and whether its check is likely to pass.
- `drawing`: drawing and storing a sample.
- `show`: the range and the cautions in words.
"""

from edm_theory.site.options import LabelFiles
from edm_theory.site.sample.estimate import class_names, predictions, score_labels
from edm_theory.site.sample.order import is_reserved
from edm_theory.site.sample.show import Sample, span
from edm_train.base.errors import warn
from edm_train.features.subject import Subject

__all__ = ["LabelFiles", "Sample", "checked", "class_names", "is_reserved", "predictions", "span"]


def checked(subject: Subject, target: str, labels: LabelFiles | None = None) -> Sample | None:
    """What the files of `labels` and a partly labelled target's own labels say of the site."""
    numbers = score_labels(subject, target, labels)
    if numbers and numbers.plan:
        warn(
            "These labels were drawn for `accuracy`, from the accepted images alone. They say "
            "nothing of the whole site, so only `edm-theory certify` uses them."
        )
        return None
    return None if numbers is None else Sample(**vars(numbers))
