"""The radius as tables and sentences."""

from collections.abc import Iterator

from edm_theory.maths.curves import CONTROL, SPACES, Radius, title
from edm_theory.maths.verdict import SENTENCES, decimals, too_small
from edm_train.data.spelling import some
from edm_train.tables import Table

MOST_CURVES = 4
"""More than this many are ranked, and not shown against N."""


def is_ranking(result: Radius) -> bool:
    return len(result.ranking) > MOST_CURVES


def radius_tables(result: Radius) -> list[Table]:
    """The energy distance's table comes last, so that its advice ends the output."""
    parts = (part for part in (result.style, result, result.energy) if part)
    ranked = is_ranking(result)
    return [ranking_table(p) if ranked and p.estimator == "energy" else table(p) for p in parts]


def sizes(result: Radius) -> str:
    aside = f" Set aside as too small: {some(result.set_aside)}." if result.set_aside else ""
    return (
        f"Each fold has {result.target_images} target images and {result.images} a domain.{aside}"
    )


def ranking_table(result: Radius) -> Table:
    control = result.curves[CONTROL].at(-1)
    form = f".{max(decimals(max(abs(control.low), abs(control.high))) - 1, 0)}f"
    rows = [
        [title(each.name), format(each.r, form), format(each.fall, form), as_share(each.share)]
        for each in result.ranking
    ]
    return Table(
        f"Augmentations by their energy radius r ({result.radius}) to {result.target}, each with "
        f"{result.n[-1] - result.n[0]} synthetic domains: estimates, with 95% intervals over "
        f"{result.repeats} repeats",
        ["Augmentation", "r", "Fall", "Share of r"],
        [*rows, ["none (control)", format(control, form), "", ""]],
        [sizes(result), result.verdict],
    )


def as_share(share: float | None) -> str:
    return "–" if share is None else f"{round(100 * share)}%"


def table(result: Radius) -> Table:
    places = decimals(max(max(map(abs, curve.r)) for curve in result.curves.values()))
    rows = [
        [str(n), *(f"{curve.at(index):.{places}f}" for curve in result.curves.values())]
        for index, n in enumerate(result.n)
    ]
    notes, by = [result.verdict], ""
    if result.estimator == "energy":
        by = ", by energy distance"
        notes.insert(0, f"Like domains give zero, and half of r is at most W1. {sizes(result)}")
        if result.ranking and not result.recommended:
            notes.append("`radius --curves all` tries every augmentation.")
    elif result.floor is not None:
        by = ", by W1"
        gap = "" if result.gap is None else f" Weights are within {result.gap:.2%} of the best."
        floor = f"Floor: {result.floor:.{places}f} between two samples of the target."
        notes.insert(0, f"{floor} {sizes(result)}{gap}")
    to = f" to {result.target}" if result.target else ""
    return Table(
        f"Radius r ({result.radius}){to} in {SPACES[result.space]}{by}: {result.kind}, with 95% "
        f"intervals over {result.repeats} repeats",
        ["N", *map(title, result.curves)],
        rows,
        notes,
    )


def radius_findings(radius: Radius) -> Iterator[str]:
    for name, found in list(radius.against_control.items())[:1]:
        change = found.difference.at(-1)
        yield (
            f"With {radius.n[-1] - radius.n[0]} of {title(name)}'s styles added, "
            f"{SENTENCES[found.outcome].replace('no fall', 'there is no fall in r')}. The distance "
            f"to the nearest blend of domains, r = {radius.start:.3g}, changes against a "
            f"control by {change:+.2f}{too_small(change, found.outcome).rstrip(',')} (estimate)."
        )
    style = radius if radius.space == "style" else radius.style
    if style is not None and len(style.n) > 1:
        ends = ", ".join(f"{c.r[-1]:.2f} with {title(name)}" for name, c in style.curves.items())
        yield (
            f"In colour statistics alone, {style.n[-1] - style.n[0]} synthetic domains take r from "
            f"{style.start:.2f} to {ends} (estimates)."
        )
