"""`python -m edm_theory.radius`."""

from edm_theory.cli.radius import main

if __name__ == "__main__":
    main()
