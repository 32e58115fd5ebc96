"""`python -m edm_theory.certify`."""

from edm_theory.cli.certify import main

if __name__ == "__main__":
    main()
