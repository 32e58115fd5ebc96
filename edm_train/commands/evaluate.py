"""`edm-train evaluate`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from edm_train.commands.dispatch import print_json, run
from edm_train.commands.summary import interval, lowest_first, percent, print_targets
from edm_train.console import print_table, say
from edm_train.data.spelling import counted, some
from edm_train.inference.evaluate import Scores, evaluate
from edm_train.inference.roles import CHANGED, NEW, SOURCE, TARGET
from edm_train.inference.scores import (
    Score,
    classes_never_right,
    exact_interval,
    pooled_confusion,
)

MOST_ROWS = 12
MOST_DOMAIN_COLUMNS = 4
MOST_CONFUSIONS = 3
ROLES = {TARGET: "target", NEW: "new", CHANGED: "changed source", SOURCE: "source (val)"}
"""How each role is headed, in the order of the tables."""


def command(ckpt: Path, data: str | None = None, device: str = "auto", json: bool = False) -> None:
    """Accuracy per domain and class: sources on their validation images, other domains whole.

    Args:
        ckpt: A run folder or a checkpoint file.
        data: Where the run's data has moved, or other data with the same class names.
        device: auto, cpu, cuda or cuda:INDEX.
        json: Print the scores as JSON, with every domain, class and confusion.
    """
    scores = evaluate(ckpt, data, device)
    if json:
        print_json(scores)
    else:
        print_scores(scores)


def print_scores(scores: Scores) -> None:
    """The answer in words, then the tables behind it."""
    by_role = {
        role: {name: score for name, score in scores.domains.items() if scores.roles[name] == role}
        for role in ROLES
    }
    _print_caveats(scores)
    absent = [d for d in scores.partial.get("target_accuracy", []) if d not in scores.domains]
    print_targets(by_role[TARGET] | dict.fromkeys(absent, Score(0, 0)), scores.threshold)
    print_targets(by_role[NEW], scores.threshold, "New domain")
    _print_validation(scores, by_role[SOURCE])
    # Classes are judged on the first of these roles that has labels.
    labelled = [role for role in ROLES if any(s.confusion for s in by_role[role].values())]
    if labelled:
        _print_confusions(by_role[labelled[0]], ROLES[labelled[0]])
    _print_domains(by_role)
    if labelled:
        _print_classes({role: by_role[role] for role in labelled})


def _print_caveats(scores: Scores) -> None:
    """On standard output, so that they stay with the figures when those are saved."""
    if not scores.finished:
        say("The run is unfinished: these are the scores of its best weights so far.")
    if scores.max_images:
        say(f"On a sample of at most {scores.max_images:,} images a domain.")
    if scores.target_labels:
        labelled = counted(scores.target_labels, "labelled target image")
        say(f"The run trained on {labelled}, which the scores leave out.")
    if scores.changed:
        say(f"Changed since training: {some(scores.changed)}.")


def _print_validation(scores: Scores, sources: Mapping[str, Score]) -> None:
    if scores.val_accuracy is None:
        return
    covers = "these images chose the checkpoint, so it runs a little high"
    if gaps := scores.partial.get("val_accuracy"):
        covers = f"partial, without {some(gaps)}; {covers}"
    say(f"Source validation accuracy: {percent(scores.val_accuracy)} ({covers})")
    if never := classes_never_right(sources.values()):
        named = [f"{name} ({counted(count, 'image')})" for name, count in never.items()]
        say(f"Never right on source validation: {some(named)}")


def _print_confusions(domains: Mapping[str, Score], role: str) -> None:
    confusion = pooled_confusion(domains.values())
    mistakes = [(name, other) for name, row in confusion.items() for other in row if other != name]
    mistakes.sort(key=lambda pair: -confusion[pair[0]][pair[1]])
    if mistakes:
        say(f"Commonest mistakes on {role} images:")
    for name, other in mistakes[:MOST_CONFUSIONS]:
        answers = confusion[name]
        say(f"  {name} taken for {other}: {answers[other]:,} of {answers.total():,}")


def _print_domains(by_role: Mapping[str, Mapping[str, Score]]) -> None:
    rows, total = [], sum(map(len, by_role.values()))
    for role, domains in by_role.items():
        names = list(domains) if total <= MOST_ROWS else lowest_first(domains)[: MOST_ROWS // 2]
        for name in names:
            score = domains[name]
            right = f"{score.correct_images or 0:,} of {score.scored_images:,}"
            accuracy = percent(score.accuracy), interval(score.accuracy_interval)
            rows.append([name, ROLES[role], right, *accuracy, percent(score.balanced_accuracy)])
    say("")
    title = f"The lowest of each role, {len(rows)} of {total:,} domains; --json gives all"
    columns = "domain", "role", "right", "accuracy", "95% interval", "balanced"
    print_table(columns, rows, title if len(rows) < total else "")


def _print_classes(by_role: Mapping[str, Mapping[str, Score]]) -> None:
    """A column for each of a few domains, or for each role of many."""
    groups = [(name, [s]) for domains in by_role.values() for name, s in domains.items()]
    if len(groups) > MOST_DOMAIN_COLUMNS:
        groups = [(f"all {ROLES[role]}", [*domains.values()]) for role, domains in by_role.items()]
    columns = [pooled_confusion(scores) for _, scores in groups]
    names, title = sorted(set().union(*columns)), ""
    if len(names) > MOST_ROWS:
        role, domains = next(iter(by_role.items()))
        judged = pooled_confusion(domains.values())
        # By the upper end of the interval, so that one missed image is not the worst class.
        at_best = {name: exact_interval(row[name], row.total())[1] for name, row in judged.items()}
        weakest = sorted(at_best, key=at_best.__getitem__)[:MOST_ROWS]
        title = (
            f"The {len(weakest)} of {len(names):,} classes that are most surely weak on "
            f"{ROLES[role]} images; --json gives all"
        )
        names = weakest
    say("")
    rows = [[name, *(_share_right(name, column.get(name)) for column in columns)] for name in names]
    print_table(["class", *(heading for heading, _ in groups)], rows, title)


def _share_right(name: str, answers: Counter[str] | None) -> str:
    if not answers:
        return "–"
    return f"{percent(answers[name] / answers.total())} of {answers.total():,}"


def main(argv: Sequence[str]) -> None:
    run(command, "edm-train evaluate", argv)
