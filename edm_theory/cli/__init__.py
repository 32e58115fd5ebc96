"""The commands of `edm-theory`, one module each."""
