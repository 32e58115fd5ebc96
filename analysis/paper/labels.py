"""Methods, rows and data sets, named as the paper names them."""

from edm_theory.radius.wording import title
from edm_train.data.benchmarks import BENCHMARKS
from edm_train.studies.results.comparison import Row
from edm_train.studies.settings import spell

CITATION = "Cao and Chen (AAAI 2024)"
METHOD_TITLES = {
    "crossgrad": "CrossGrad",
    "cumix": "CuMix",
    "difex-norm": "DIFEX-norm",
    "difex-ori": "DIFEX-ori",
    "epi-fcr": "Epi-FCR",
    "erm-ensemble": "ERM ensemble",
    "groupdro": "GroupDRO",
    "andmask": "ANDMask",
    "mixstyle": "MixStyle",
    "mixup": "Mixup",
    "vrex": "VREx",
}
"""Any other method is written in capitals."""


def label(method: str, augment: str = "none") -> str:
    """As the paper writes a row: ERM + EDM."""
    name = METHOD_TITLES.get(method.lower(), method.upper())
    return name if augment == "none" else f"{name} + {title(augment)}"


def row_label(row: Row) -> str:
    return ", ".join([label(row.settings["method"], row.settings["augment"]), *spell(row.variant)])


def data_title(data: str) -> str:
    return BENCHMARKS[data].title if data in BENCHMARKS else data
