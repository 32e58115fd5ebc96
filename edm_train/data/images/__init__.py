"""From a file's bytes to a network's input, and telling copies of a picture."""
