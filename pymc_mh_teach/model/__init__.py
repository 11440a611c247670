"""From a PyMC model to the terms of its log density, their supports and their dependence."""
