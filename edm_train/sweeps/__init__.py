"""Many runs: planning and launching them, and comparing what they report."""
