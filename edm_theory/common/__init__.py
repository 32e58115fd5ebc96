"""What all estimates share: the look of figures, and the JSON form of a result."""
