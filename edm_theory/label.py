"""`python -m edm_theory.label`."""

from edm_theory.cli.label import main

if __name__ == "__main__":
    main()
