"""Changes to training images: the usual crops and colours, and synthetic domains such as EDM's."""
