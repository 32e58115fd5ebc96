from dataclasses import replace
from math import log, sqrt

import pytest

from edm_theory.bound.theorem import TheoremInputs, theorem_1
from edm_train.base.errors import InputError

PRINTED = TheoremInputs(
    version="printed",
    risks=[0.1, 0.2, 0.3],
    sizes=[101, 101, 101],
    distances=[4.0, 4.0, 4.0],
    r=2.0,
    constant=0.5,
    delta=0.05,
)
PROVED = replace(PRINTED, version="proved")


def test_as_printed_term_by_term():
    terms = theorem_1(PRINTED)
    assert terms.empirical == pytest.approx(0.2)
    assert terms.environment == pytest.approx(sqrt((1 + log(60)) / 4))
    assert terms.task == pytest.approx(sqrt((2 + log(6060)) / 200))
    assert terms.total == terms.empirical + terms.environment + terms.task


def test_as_proved_term_by_term():
    terms = theorem_1(PROVED)
    assert (terms.environment_constant, terms.task_constants[0]) == (8, 400)
    assert terms.environment == pytest.approx(sqrt((16 + log(120)) / 4))
    assert terms.task == pytest.approx(sqrt((1600 + log(12120)) / 200))
    assert terms.domains_needed is None


@pytest.mark.parametrize(("inputs", "least"), [(PRINTED, 1.0117), (PROVED, 1.0940)])
def test_three_domains_are_vacuous_even_at_no_distance(inputs, least):
    terms = theorem_1(replace(inputs, r=0.0))
    assert terms.environment == pytest.approx(least, abs=1e-4)
    assert terms.vacuous


@pytest.mark.parametrize("risk", [0.0, 0.3, 0.65])
def test_the_domains_needed_are_the_fewest_that_work(risk):
    def with_domains(n):
        return theorem_1(replace(PRINTED, risks=[risk] * n, sizes=[101] * n, distances=[4.0] * n))

    needed = with_domains(3).domains_needed
    assert with_domains(needed - 1).vacuous
    assert not with_domains(needed).vacuous


def test_one_source_is_refused():
    with pytest.raises(InputError, match="two source domains"):
        replace(PRINTED, risks=[0.1], sizes=[9], distances=[1.0])
