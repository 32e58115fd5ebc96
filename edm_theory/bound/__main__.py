"""`python -m edm_theory.bound`."""

from edm_theory.cli.bound import main

if __name__ == "__main__":
    main()
