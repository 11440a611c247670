"""The samplers that adapt themselves: `AdaptiveMetropolis` and `MetropolisWithinGibbs`."""
