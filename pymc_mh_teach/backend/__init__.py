"""Compilation by Numba and its disk cache. No other package uses Numba."""
