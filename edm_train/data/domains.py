"""Which domains a run trains on and which it holds out: by name, by pattern or at random."""

from collections.abc import Collection, Iterable, Sequence

from edm_train.config import Config
from edm_train.data.catalog import Catalog
from edm_train.data.spelling import counted, is_pattern, matching, plain, some
from edm_train.errors import InputError
from edm_train.randomness import stream

Names = tuple[str, ...]


def named_domains(catalog: Catalog, words: Iterable[str], skipped: Collection[str] = ()) -> Names:
    """The domains that `words` name. A word may be a pattern, or a list with commas.

    Patterns pass over the domains in `skipped`.
    """
    found: list[str] = []
    for word in words:
        for name in [word] if word in catalog.domains else word.split(","):
            if is_pattern(name) and not catalog.has_domain(name):
                found += [d for d in matching(name, catalog.domains) if d not in skipped]
            else:
                found.append(catalog.domains[catalog.find_domain(name)])
    return tuple(dict.fromkeys(found))


def named_roles(
    catalog: Catalog, sources: Collection[str], targets: Collection[str]
) -> tuple[Names, Names]:
    """The domains that --sources allows, in the catalog's order, and those that --target names."""
    held_out = named_domains(catalog, targets)
    allowed = named_domains(catalog, sources, held_out)
    if both := [name for name in allowed if name in held_out]:
        raise InputError(f"{both[0]} is in both --sources and --target. Leave it out of one.")
    if sources and not allowed:
        raise InputError(f"--sources matches only targets: {some(held_out)}. Name other domains.")
    others = (name for name in catalog.domains if name not in held_out)
    return tuple(name for name in others if name in allowed or not sources), held_out


def choose_domains(catalog: Catalog, config: Config) -> tuple[Names, Names]:
    """The run's sources and targets."""
    sources, targets = named_roles(catalog, config.sources, config.target)
    if not sources:
        raise InputError("Every domain is a target, so none is left to train on. Name fewer.")
    if count := config.holdout_domains:
        if count >= len(sources):
            raise InputError(
                f"--holdout-domains {count} leaves nothing to train on: there is a choice of only "
                f"{counted(len(sources), 'domain')}. Hold out fewer."
            )
        held_out = at_random(sources, count, config.split_seed, "held-out domains")
        sources, targets = tuple(s for s in sources if s not in held_out), targets + held_out
    if config.max_sources:
        sources = at_random(sources, config.max_sources, config.split_seed, "sources")
    return sources, targets


def at_random(names: Sequence[str], count: int, seed: int, purpose: str) -> Names:
    """`count` of the names, in their own order. A larger sample contains a smaller one."""

    def ticket(name: str) -> int:
        # NumPy promises raw bits, unlike shuffles, never to change: checkpoints rely on that.
        return int(stream(seed, purpose, plain(name)).bit_generator.random_raw())

    drawn = set(sorted(names, key=ticket)[:count])
    return tuple(name for name in names if name in drawn)
