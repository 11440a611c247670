"""PyMC's contract for a step method, which all samplers of the package share."""
