"""`python -m edm_theory.tsne`."""

from edm_theory.cli.tsne import main

if __name__ == "__main__":
    main()
