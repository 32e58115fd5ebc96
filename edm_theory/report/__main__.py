"""`python -m edm_theory.report`."""

from edm_theory.cli.report import main

if __name__ == "__main__":
    main()
