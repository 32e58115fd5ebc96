"""Training a head on a frozen encoder, through which each image passes only once."""
