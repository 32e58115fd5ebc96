"""The names that the `results` command still imports."""

from edm_train.tables import print_tables as print_sheets
from edm_train.tables import write_tables as write_sheets

__all__ = ["print_sheets", "write_sheets"]
