"""The paper's Theorem 1, and the certificates that do hold."""
