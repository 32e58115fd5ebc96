"""`python -m edm_theory.distances`."""

from edm_theory.cli.distances import main

if __name__ == "__main__":
    main()
