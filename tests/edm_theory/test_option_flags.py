from typing import Annotated

import pytest
import tyro
from pydantic import Field

from edm_theory.cli.flags import tell
from edm_theory.common.options import Options
from edm_train.cli.dispatch import run


class ToyOptions(Options):
    toy_count: Annotated[int, Field(ge=2)] = 2
    """How many."""
    toy_size: Annotated[int, Field(ge=1), tyro.conf.arg(name="renamed")] = 1
    """How large."""


def command(options: ToyOptions) -> None:
    """A toy."""


@pytest.mark.parametrize("flag", ["--toy-count", "--renamed"])
def test_a_refused_value_gives_one_plain_line_that_names_its_flag(flag, capsys):
    with pytest.raises(SystemExit) as stopped:
        run(command, "toy", [flag, "0"])
    (line,) = capsys.readouterr().err.splitlines()
    assert stopped.value.code == 2 and line.startswith(f"Error: Invalid {flag} 0: ")


def test_options_stand_among_the_other_flags_in_the_help(capsys):
    with pytest.raises(SystemExit):
        run(command, "toy", ["--help"])
    text = capsys.readouterr().out
    assert "--toy-count" in text and "options options" not in text


def test_a_results_sentences_spell_any_option_as_its_flag(capsys):
    tell("Raise `toy_count`, or give `toy_size=3`.")
    assert capsys.readouterr().out == "Raise --toy-count, or give --renamed 3.\n"
