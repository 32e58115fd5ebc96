"""`python -m edm_theory.adapt`."""

from edm_theory.cli.adapt import main

if __name__ == "__main__":
    main()
