"""`monitor`: whether a new batch of images still looks like those a model was checked on.

`reading` measures the batch, and `storage` keeps the reference and earlier results with the run.
`estimate` runs the tests, and `show` gives them words, tables and a figure.
"""

from datetime import datetime
from pathlib import Path

from edm_theory.common.options import keywords
from edm_theory.site.monitor.estimate import FEWEST_COMPARED, BatchRecord, compare, most_unusual
from edm_theory.site.monitor.reading import read_batch
from edm_theory.site.monitor.show import Monitor, described
from edm_theory.site.monitor.storage import add_to_history, load_reference
from edm_theory.site.options import MonitorOptions
from edm_train.base.errors import InputError
from edm_train.run.logits import with_pixel_range
from edm_train.run.model import Model, load_checkpoint
from edm_train.run.referral import certificates_of, pick_site, withdrawal_notice

MOST_UNREADABLE = 0.1
"""If a larger share of a batch cannot be read, the rest does not speak for it. Set by hand."""


@keywords(MonitorOptions, positional=("device", "pixel_range"))
def monitor(ckpt: Model | str | Path, target: str | Path, *, options: MonitorOptions) -> Monitor:
    """Compare a folder with the site as it was certified, or with the sources before that.

    Args:
        ckpt: A model, or its run folder. That keeps each batch's result, for the trend.
        target: A folder of new images. It needs no labels.
    """
    model = load_checkpoint(ckpt, options.device)
    every = certificates_of(model.path)
    certified = {name: each for name, each in every.items() if each.baseline or each.referral}
    certificate = pick_site(certified, options.site, target)
    reference_name, reference = load_reference(model, certificate)
    batch = read_batch(with_pixel_range(model, options.pixel_range), target)
    batch_size = len(batch.names)
    fewer = min(batch_size, len(reference))
    if batch.measures is None or fewer < FEWEST_COMPARED:
        smaller_side = target if batch_size < len(reference) else reference_name
        raise InputError(
            f"Telling drift takes at least {FEWEST_COMPARED} readable images a side, but "
            f"{smaller_side} can give only {fewer}."
        )

    checks = compare(
        reference, batch.measures, model.classes, certificate.referral if certificate else None
    )
    record = BatchRecord(
        date=datetime.now().astimezone().isoformat(),
        target=str(target),
        images=batch_size,
        drift=any(check.moved for check in checks.values()),
        sizes={aspect: check.size for aspect, check in checks.items()},
    )
    return Monitor(
        drift=record.drift,
        target=record.target,
        images=record.images,
        unreadable=batch.unreadable,
        is_incomplete=batch.unreadable > MOST_UNREADABLE * (batch.unreadable + len(batch.digests)),
        unopened=batch.unopened,
        site=certificate.site if certificate else None,
        accuracy=certificate.promise.accuracy if certificate and certificate.promise else None,
        withdrawn=withdrawal_notice(certificate)
        if certificate and certificate.withdrawal
        else None,
        missed_classes=certificate.missed_classes if certificate else (),
        reference=reference_name,
        reference_images=len(reference),
        checks={aspect: described(aspect, check) for aspect, check in checks.items()},
        unusual=[batch.names[place] for place in most_unusual(reference, batch.measures)],
        history=add_to_history(model.folder, reference, batch.digests, record),
    )
