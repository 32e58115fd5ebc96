"""From a configuration to a finished run: `fit`, the loop, one step and model selection."""
