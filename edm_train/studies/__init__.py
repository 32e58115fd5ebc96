"""Many runs: planning them, and comparing their results."""
