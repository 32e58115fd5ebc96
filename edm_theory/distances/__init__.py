"""The distance between every two domains."""
