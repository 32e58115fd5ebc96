"""The commands of `edm-train`, one module each."""
