"""A job's phases in words and figures, as the page draws them."""

import re
from pathlib import Path
from typing import Any

from edm_theory.maths.sequential import DELTA
from edm_theory.site.certificate import Certificate
from edm_theory.site.job.answers import Answers, LabelFile, left_out_of
from edm_theory.site.job.checking import Checking, Proposal, Standing
from edm_theory.site.job.site import EXAMPLES, Site, in_reading_order
from edm_theory.site.job.teaching import Advice, Gain, Teaching, advice
from edm_theory.site.sample import span
from edm_theory.site.sample.show import plan_sentences
from edm_train.base.display import as_text
from edm_train.base.words import counted, some
from edm_train.data.labels import CANNOT_TELL, NONE_OF_THESE
from edm_train.run.referral import SiteCertificate, withdrawal_notice

View = dict[str, Any]

CHANGED = "The latest labels changed {changed:.0%} of the model's answers"
ADVICE: dict[Advice, str] = {
    "too_few": f"{CHANGED}. They are too few to stop at.",
    "falling": (
        "The curve has fallen, so these labels may be doing harm. Review those that the model "
        "disputes before you add more."
    ),
    "settled": f"{CHANGED}, so more would gain little. It is time to check it.",
    "flat": f"{CHANGED}, but the curve has stopped rising. More may gain little.",
    "rising": f"{CHANGED}, so more are likely to help.",
}


def image(site: Site, row: int) -> View:
    return {"id": site.ids[row], "name": Path(site.path_of(row)).name}


def classes(file: LabelFile, added: tuple[str, ...]) -> View:
    """With examples. Those of a class that the model lacks are its first labelled images."""
    site = file.site

    def about(name: str) -> View:
        labelled = (row for row, word in file.answers.items() if word == name)
        rows = site.examples[name] if name in site.examples else list(labelled)[:EXAMPLES]
        is_removable = name not in site.examples and not rows
        return {"name": name, "examples": [site.ids[row] for row in rows], "unused": is_removable}

    return {
        "name": site.name,
        "classes": [about(name) for name in in_reading_order(file.classes, added)],
        "none": file.words[NONE_OF_THESE],
        "unsure": file.words[CANNOT_TELL],
    }


def left_out(file: LabelFile) -> list[str]:
    if not file.left_out:
        return []
    names = [Path(path).name for path, _ in file.left_out]
    return [
        f"Left out {counted(len(names), 'label')} whose image is gone, damaged or a copy of a "
        f"known one: {some(names)}. {left_out_of(file.path).name} keeps them, and a restart "
        "brings back any whose image is restored."
    ]


def review(stage: Teaching | Checking, disputed: Answers) -> list[View]:
    in_file = stage.file.answers
    return [
        image(stage.site, row)
        | {"label": word, "guess": disputed.get(row), "counted": in_file[row]}
        for row, word in stage.answers.items()
    ]


def last_step(stage: Teaching | Checking, rows: list[int]) -> View:
    """What an undo would take back. Only an edit of the file removes answers."""
    answers = stage.answers
    return image(stage.site, rows[0]) | {
        "label": answers.get(rows[0]),
        "images": len(rows),
        "removed": sum(row not in answers for row in rows),
    }


def teaching(stage: Teaching) -> View:
    unanswered = sum(row not in stage.file.answers for row in stage.reserved)
    view = {"picked_out": stage.picked_out(), "reserved": unanswered}
    gain = stage.current_gain()
    return view | ({"gain": _gain(gain)} if gain and gain.curve else {})


def _gain(gain: Gain) -> View:
    code = advice(gain.curve, gain.changed)
    return {
        "curve": gain.curve,
        "code": code,
        "advice": ADVICE[code].format(changed=gain.changed),
    }


def proposal(proposed: Proposal) -> View:
    plan = proposed.sample and proposed.sample.plan
    lines = plan_sentences(plan, proposed.attempt) if plan else []
    if plan and proposed.earlier_models:
        risk = min(DELTA * (proposed.earlier_models + 1), 1)
        lines.append(
            f"This job has checked {counted(proposed.earlier_models, 'earlier model')}. Each has "
            f"its own {DELTA:.0%}, so the chance of a false promise among them and this one is up "
            f"to {risk:.0%}."
        )
    return {
        "accuracy": proposed.accuracy,
        "lines": [_without_commands(line) for line in lines],
        "refusal": _without_commands(proposed.refusal),
    }


def checking(stage: Checking) -> View:
    standing = stage.current()
    found = standing.found if standing else None
    unsealed = len(stage.file.answers) - len(stage.sealed())
    view: View = {
        "accuracy": stage.record.now.accuracy,
        "is_planned": stage.sample.plan is not None,
        "is_untouched": not (stage.file.answers or stage.record.now.sealed),
        "unsealed": unsealed,
        "late": _corrected_late(stage),
        "goal": stage.goal(),
        "images_left": stage.images_left(),
        "downloads": standing.downloads if standing and not unsealed else (),
        "problem": _without_commands(standing.problem) if standing else "",
    }
    if standing and found:
        view |= {"progress": _progress(found, stage.goal()), "result": _result(found, standing)}
    return view


def _corrected_late(stage: Checking) -> str:
    names = [image(stage.site, row)["name"] for row in stage.corrected_late()]
    if not names:
        return ""
    return (
        f"Corrected too late for this check: {some(names)}. A figure had already counted your "
        "first answer, so the check keeps that, against the model. The correction is saved, and "
        "is used if you teach more."
    )


def _progress(found: Certificate, goal: int | None) -> View:
    asked = f"{100 * (found.accuracy or 0):g}%"
    verdicts = {
        "not_asked": "You may stop whenever the range is narrow enough.",
        "certified": f"You can stop: {asked} is certified.",
        "needs_more_labels": (
            f"Go on. {asked} takes {goal} labels, with no further mistake."
            if found.scope == "accepted"
            else f"Go on. {asked} takes about {goal} labels, if they go like these."
        ),
        "needs_more_images": f"You can stop: too few images are left to certify {asked}.",
        "needs_teaching": f"You can stop: more labels are unlikely to show {asked}.",
    }
    view: View = {
        "labels": found.labels,
        "right": found.right,
        "outcome": found.referral_outcome,
        "verdict": verdicts[found.referral_outcome],
    }
    if found.low is not None and found.high is not None:
        low, high = 1 - found.high, 1 - found.low
        view["range"] = {"low": low, "high": high, "text": span(low, high)}
    return view


def _result(found: Certificate, standing: Standing) -> View:
    table = found.table()
    lines = [*found.findings(), *table.attrs["notes"], *found.cautions]
    return {
        "headline": found.headline(),
        "share": found.accepted_share,
        "lines": [line.replace("`", "") for line in lines],
        "title": next(iter(found.tables())),
        "columns": list(table.columns),
        "rows": as_text(table).to_numpy().tolist(),
        "stored": _stored(standing.stored),
    }


def _stored(certificate: SiteCertificate | None) -> str:
    if certificate and certificate.withdrawal:
        return withdrawal_notice(certificate)
    if not (certificate and (promise := certificate.promise)):
        return "The run holds no promise for this site."
    return (
        f"The run holds a promise of {100 * promise.accuracy:g}% from {promise.date}, with a "
        f"threshold of {promise.threshold:g}."
    )


def _without_commands(text: str) -> str:
    """Without commands and flags, for which the page has buttons."""
    text = re.sub(r" with `edm-theory [^`]*`", "", text)
    text = re.sub(r"`accuracy=([\d.]+)`", lambda flag: f"{100 * float(flag[1]):g}%", text)
    sentences = re.split(r"(?<=\.) ", text)
    return " ".join(sentence for sentence in sentences if "`" not in sentence) or text
