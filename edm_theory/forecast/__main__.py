"""`python -m edm_theory.forecast`."""

from edm_theory.cli.forecast import main

if __name__ == "__main__":
    main()
