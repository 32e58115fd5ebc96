"""How fast a model's logits and loss can change."""
