"""The warm-up: the only code that changes the `Tuning` of a chain."""
