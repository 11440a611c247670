"""Plots of Markov chains. Each function returns its Matplotlib figure and never calls ``show``."""
