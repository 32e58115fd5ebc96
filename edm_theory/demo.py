"""`python -m edm_theory.demo`."""

from edm_theory.cli.demo import main

if __name__ == "__main__":
    main()
