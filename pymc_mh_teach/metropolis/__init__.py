"""The textbook sampler: `MetropolisHastings` in `step`, and the classroom tools built on it."""
