"""Our training step, timed beside the one that the field usually writes."""
