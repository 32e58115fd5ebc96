"""A target's error, forecast without its labels."""
