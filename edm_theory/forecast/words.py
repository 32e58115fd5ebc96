"""The forecast as sentences and tables."""

import math
from collections.abc import Iterator

from edm_theory.maths.class_trouble import ClassForecast
from edm_theory.maths.forecast import Forecast
from edm_train.data.spelling import counted, some
from edm_train.tables import Table

FORECASTS = {"cot": "COT", "cott": "COTT", "atc": "ATC", "mean_confidence": "Mean confidence"}
MOST_AT_RISK, MOST_CLASSES = 3, 12


def accuracy_range(result: Forecast) -> str:
    """Rounded outward, so that a guarantee stays one."""
    low, high = (100 * (1 - (end or 0)) for end in (result.high, result.low))
    return f"{math.floor(low + 1e-9)}–{math.ceil(high - 1e-9)}%"


def expectation(result: Forecast) -> str:
    sure = "certified at 95%" if result.range_kind == "certified" else "likely"
    return (
        f"Expect about {1 - result.predicted_error:.0%} accuracy on {result.target} "
        f"({sure}: {accuracy_range(result)})."
    )


def forecast_sentences(result: Forecast) -> Iterator[str]:
    yield expectation(result)
    truth = result.true_error_oracle
    yield f"Source validation accuracy is {1 - result.validation_error:.0%}." + (
        "" if truth is None else f" The target's own labels give {1 - truth:.1%} (oracle)."
    )
    yield evidence(result)


def evidence(result: Forecast) -> str:
    opinion = result.second_opinion
    if result.labels:
        helped = ", helped by the second opinion" * bool(opinion and opinion.trust)
        return (
            f"This rests on {counted(result.labels, 'label')}, of which the model got "
            f"{result.labels_wrong:,} wrong{helped}."
        )
    if opinion and opinion.trust >= 0.5:
        return (
            f"This rests on a second opinion, {opinion.name}, which disagrees on "
            f"{opinion.disagreement:.0%} of the images. Mistakes that both make go unseen, so the "
            "range is empirical and no guarantee."
        )
    shares = " and the class shares that you gave" * (result.basis == "class shares")
    return (
        f"This rests on the model's confidence{shares}, so the range is empirical and no guarantee."
    )


def at_risk(result: Forecast) -> dict[str, ClassForecast]:
    """The classes with any sign of trouble, the gravest first."""

    def gravity(item: tuple[str, ClassForecast]) -> tuple[bool, bool, float, float]:
        own = item[1]
        shift = abs(own.predicted_share - own.expected_share)
        return "never predicted" in own.trouble, fails_oracle(own), own.disputed_share or 0, shift

    flagged = (item for item in result.classes.items() if item[1].trouble or fails_oracle(item[1]))
    return dict(sorted(flagged, key=gravity, reverse=True))


def fails_oracle(own: ClassForecast) -> bool:
    return (own.images_oracle or 0) >= 4 and 2 * (own.right_oracle or 0) < (own.images_oracle or 0)


def trouble_words(own: ClassForecast) -> str:
    by = "in the sources" if own.disputed_share is None else "by the second opinion"
    shares = f"{own.predicted_share:.0%} of the images, against {own.expected_share:.0%} {by}"
    words = {
        "never predicted": "never predicted",
        "disputed": f"disputed on {own.disputed_share or 0:.0%} of its images",
        "weak on the sources": f"only {own.validation_accuracy or 0:.0%} right on the sources",
        "over-predicted": f"over-predicted ({shares})",
        "rarely predicted": f"rarely predicted ({shares})",
    }
    oracle = [f"{own.right_oracle} of {own.images_oracle} right (oracle)"] * fails_oracle(own)
    return "; ".join([*(words[name] for name in own.trouble), *oracle])


def at_risk_sentences(result: Forecast) -> list[str]:
    if not (risky := at_risk(result)):
        return ["No class shows a sign of trouble."]
    names = [*risky]
    lines = [f"At risk: {name}, {trouble_words(risky[name])}." for name in names[:MOST_AT_RISK]]
    return lines + [f"Also at risk: {some(names[MOST_AT_RISK:])}."] * (len(names) > MOST_AT_RISK)


def forecast_tables(result: Forecast) -> list[Table]:
    ends = f"{result.low or 0:.1%} to {result.high or 0:.1%}"
    rows = [[f"Forecast, from {result.basis}", f"{result.predicted_error:.1%}", result.kind]]
    rows += [["Its range", ends, result.range_kind]] * (result.low is not None)
    if opinion := result.second_opinion:
        rows.append([f"Disagreement with {opinion.name}", f"{opinion.disagreement:.1%}", "exact"])
    rows += [[FORECASTS[key], f"{x:.1%}", "proxy"] for key, x in result.estimates.items()]
    rows.append(["Source validation error, pooled", f"{result.validation_error:.1%}", "exact"])
    inflation = (
        "COT and COTT assume class shares, by default the sources', and can miss by far in either "
        "direction if the target's differ"
    )
    if result.true_error_oracle is not None:
        rows.append(["True error", f"{result.true_error_oracle:.1%}", "exact, oracle"])
        inflation += (
            f": here COT would give a perfect model {result.share_mismatch_oracle:.1%} (oracle)"
        )
    notes = [f"Temperature {result.temperature:.2f}, fitted on source validation. {inflation}."]
    if result.transported < result.images:
        notes.append(f"COT and COTT used a random {result.transported:,} of the images.")
    heading = f"Forecast error on {result.images:,} images of {result.target}"
    errors = Table(heading, ["Method", "Error", "Kind"], rows, notes)
    return [errors, class_table(result)] if result.classes else [errors]


def class_table(result: Forecast) -> Table:
    shown = [*(at_risk(result) | result.classes).items()][:MOST_CLASSES]
    rows = [
        [
            name,
            *(f"{x:.1%}" for x in (own.source_share, own.predicted_share, own.estimated_share)),
            ", ".join(own.trouble) or "–",
        ]
        for name, own in shown
    ]
    rest = len(result.classes) - len(shown)
    notes = [f"And {rest:,} more, which --json gives."] * bool(rest)
    columns = ["Class", "In the sources", "Predicted", "Estimated", "Trouble"]
    return Table("Shares of the classes, those at risk first", columns, rows, notes)
