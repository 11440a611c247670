"""Markov kernels and their proposals. They leave the posterior invariant, and never adapt."""
