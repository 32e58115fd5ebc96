"""What `python -m analysis` draws: the paper's tables and figures, and our controlled study."""
