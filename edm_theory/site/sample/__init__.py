"""The random sample that a guarantee rests on. Read the modules in this order:

- `order`: each model has its own random order of a site's images. A sample is the start of it.
- `recognition`: a file of labels carries no marks, so we search for the order that it starts.
- `estimate`: the model's error on the sample, its range, and cautions as codes.
- `show`: the range and the cautions in words.
"""

from edm_theory.site.options import LabelFiles
from edm_theory.site.sample.estimate import class_names, predictions, score_labels
from edm_theory.site.sample.order import is_reserved
from edm_theory.site.sample.show import Sample, span
from edm_train.features.subject import Subject

__all__ = ["LabelFiles", "Sample", "checked", "class_names", "is_reserved", "predictions", "span"]


def checked(subject: Subject, target: str, labels: LabelFiles | None = None) -> Sample | None:
    """What the files of `labels` and a partly labelled target's own labels say, if anything."""
    numbers = score_labels(subject, target, labels)
    return None if numbers is None else Sample(**vars(numbers))
