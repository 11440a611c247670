"""A model's prior times likelihood, as a function of points in constrained space."""

import numpy as np
from pymc import Model

from ..metropolis.step import MetropolisHastings
from ..model.evaluator import ChainState, Evaluator
from ..model.target import Target, get_initial_point
from ..step_method.validation import select_value_variables


class LogPosterior:
    """The unnormalized log posterior: the same function that `tour` compares points by."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.target = target = Target.from_model(
            model, select_value_variables(model, model.free_RVs)
        )
        self.variables = [variable for variable in target.variables for _ in range(variable.size)]
        self.labels, self.has_black_box = target.labels, target.has_black_box
        self.start = target.flatten_point(get_initial_point(model))
        self.evaluator = Evaluator(target, ChainState.create(target, np.random.default_rng(0)))
        self.evaluator.set_point(self.start)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """One value for each row of ``points``; -inf wherever a chain would reject."""
        return self.evaluate(points)[0]

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        """The log density and the log likelihood, as two rows."""
        evaluator, dim = self.evaluator, self.target.step_dim
        if not evaluator.compiled and MetropolisHastings.is_large_job(self.target, np.size(points)):
            evaluator = self.evaluator = Evaluator(self.target, evaluator.state, compiled=True)
        with np.errstate(all="ignore"):
            return np.fmax(evaluator.evaluate(points, np.arange(dim)), -np.inf)

    def is_noisy(self) -> bool:
        """Whether the likelihood is simulated or estimated, and so has no curve to draw."""
        with np.errstate(all="ignore"):
            self.evaluator.refresh(range(len(self.target.groups)))
            return bool(self.evaluator.detect_noise())
