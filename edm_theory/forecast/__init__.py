"""How well a model will do on a target, without its labels."""
