"""`python -m edm_theory.lipschitz`."""

from edm_theory.cli.lipschitz import main

if __name__ == "__main__":
    main()
