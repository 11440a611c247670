"""Densities that approximate the posterior, and how they are fitted to draws."""
