"""Check a student's sampler by its behavior."""
