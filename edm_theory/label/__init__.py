"""A few of a target's images, picked for a person to label."""
