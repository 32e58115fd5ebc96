"""Theorem 1's inputs, measured on a subject."""

from dataclasses import dataclass, replace

import numpy as np

from edm_theory.bound.lipschitz import loss_constant, weight_constant
from edm_theory.bound.theorem import TheoremInputs, TheoremTerms, Version, theorem_1
from edm_theory.maths.heads import losses, mean_loss
from edm_theory.maths.radius import Reach, doublings
from edm_theory.maths.transport import w1
from edm_theory.radius.draws import Draws
from edm_train.features.subject import Subject


@dataclass(frozen=True)
class MeasuredTheorem:
    terms: TheoremTerms
    floor: float
    """W1 between two samples of the target itself."""


def target_risk(subject: Subject, target: str) -> float | None:
    """The mean of 1 − p(true class) on the target's labelled images, if it has any: an oracle."""
    rows = subject.labelled(target)
    if not len(rows):
        return None
    logits = subject.linear_head().logits(subject.require("features")[rows])
    return float(losses(logits, subject.label[rows]).mean())


def measure_theorem(draws: Draws, version: Version, delta: float) -> MeasuredTheorem:
    """One version's terms, from inputs that are averaged over the repeats.

    As printed, distances are between samples of features. As proved, they are between heads that
    are fitted to those samples.

    A synthetic domain restyles every training image, so its M is the sources' sum. Its risk is
    measured on the held-out images that the radius restyled.
    """
    subject = draws.subject
    design = draws.design
    (curve,) = draws.curves
    is_proved = version == "proved"
    head = subject.linear_head()
    features = subject.require("features")
    sources = list(subject.foldable)
    real_domains = [
        (features[rows], subject.label[rows]) for rows in map(subject.training, sources)
    ]
    domain_counts = [len(sources) + synthetic for synthetic in doublings(design.synthetic)]

    # Each of these gets one entry for each repeat.
    radii, distances, risks, floors = [], [], [], []
    for repeat, samples in enumerate(draws.repeats(f"Theorem 1 as {version}")):
        points = draws.heads(repeat, samples) if is_proved else samples
        reach = Reach(points.target, np.concatenate([points.sources, points.synthetic[curve]]))
        radii.append(reach.along(domain_counts, "hull")[0])
        distances.append(reach.to_each())
        floors.append(w1(*points.target))

        synthetic_labels = subject.label[subject.folds(design, repeat).synthetic]
        synthetic_domains = [
            (np.vstack(folds), labels.ravel())
            for folds, labels in zip(samples.synthetic[curve], synthetic_labels, strict=True)
        ]
        domains = real_domains + synthetic_domains
        if is_proved:
            target_heads = points.target[1]
            risks.append([mean_loss(target_heads, z, y) for z, y in domains])
        else:
            risks.append([losses(head.logits(z), y).mean() for z, y in domains])

    sizes = [subject.training_size(source) for source in sources]
    sizes += [sum(sizes)] * design.synthetic
    mean_risks = np.mean(risks, axis=0)
    mean_distances = np.mean(distances, axis=0)
    constant = weight_constant(features) if is_proved else loss_constant(head.weight)
    what_if = []
    for count, r in zip(domain_counts, np.mean(radii, axis=0), strict=True):
        inputs = TheoremInputs(
            version=version,
            risks=mean_risks[:count].tolist(),
            sizes=sizes[:count],
            distances=mean_distances[:count].tolist(),
            r=float(r),
            constant=constant,
            delta=delta,
        )
        what_if.append(theorem_1(inputs))
    real_only = what_if[0]
    return MeasuredTheorem(replace(real_only, what_if=what_if), float(np.mean(floors)))
