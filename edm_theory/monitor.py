"""`python -m edm_theory.monitor`."""

from edm_theory.cli.monitor import main

if __name__ == "__main__":
    main()
