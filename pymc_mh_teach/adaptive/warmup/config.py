"""The configuration of a warm-up. It changes how fast a chain mixes, never what it samples.

The defaults were tuned on the posteriors of ``benchmarks/``, for the fewest calls and seconds at
which runs seldom lost a mode or stuck in a tail. A "time" is an autocorrelation time, in steps.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pymc.step_methods.state import DataClassState

from ...model.variables import PyMCPoint
from ..structure.target import AdaptiveTarget
from .warm_start import CLUSTER_COUNT

# Warm-up never moves a chain to where the log density is this much lower: a factor of 20.
MAX_LOG_DENSITY_LOSS = 3.0


@dataclass(kw_only=True)
class AdaptationConfig(DataClassState):
    # From the caller.
    search: bool = True
    chain_count: int = 1  # that share this warm-up
    max_calls: float = math.inf
    initial_positions: np.ndarray | None = None  # further starts for the search to examine
    warm_starts: list[PyMCPoint] = field(default_factory=list)  # draws of an earlier run

    search_calls_per_element: int = 200  # the minimum, for a posterior that looks unimodal
    min_starts: int
    min_pilots: int  # the same, where pilot chains replace the optimizations
    starts_per_mode: int = 16  # n starts for each of m equal modes miss one in m / exp(n) runs
    max_thin: int | None = 1000  # bounds the time of a run that cannot mix; None keeps thin fixed
    thin_per_time: float = 1.5
    initial_window: int = 900  # with a joint move; enough for one fit to a near-Gaussian posterior
    window_growth: float = 2.0
    # Adaptation ends once a window costs what an ideal fit would save on so many draws.
    expected_draws: int = 1000
    ideal_time: float = 2.2
    # The times past which transport maps are tried, and mixtures. Their windows must be long to
    # see the tails.
    transport_time: float = 12.0
    mixture_time: float = 40.0
    min_nonlinear_window: int = 5000
    max_fit_points: int = 2000

    @classmethod
    def create(cls, target: AdaptiveTarget, thin: int | None, **options: Any) -> "AdaptationConfig":
        # Starts are cheap in few dimensions, and 32 find a basin of 15% of the prior.
        start_count = min(max(80 // (target.step_dim or 1), 4), 32)
        config = cls(min_starts=start_count, min_pilots=start_count, **options)
        if target.has_black_box:
            # Only its calls count. In a compiled model, a fit costs as much as 10,000 steps.
            config.search_calls_per_element, config.max_fit_points = 300, 12_000
            config.min_starts, config.starts_per_mode = 14, 10
            config.min_pilots = min(config.min_pilots, config.min_starts)
            config.thin_per_time, config.window_growth, config.ideal_time = 1.0, 1.6, 1.5
            config.transport_time, config.mixture_time = 3.0, 8.0
            config.initial_window, config.min_nonlinear_window = 300, 4000
        if config.warm_starts:  # the search has only to find the modes that new data have added
            given = [*map(target.flatten_point, config.warm_starts[:CLUSTER_COUNT])]
            given += [] if config.initial_positions is None else list(config.initial_positions)
            config.initial_positions = np.array(given)[:, : target.step_dim]
            if target.has_black_box:
                config.search_calls_per_element, config.chain_count = 100, 1
                config.min_starts = config.min_pilots = 4
        if target.is_latent or not target.joint_elements.size:
            # Sweeps do the work, so the joint move keeps a single Student-t for each mode.
            config.max_thin, config.thin_per_time, config.window_growth = 100, 1.0, 2.0
            if target.has_black_box:  # thinning discards calls
                config.thin_per_time = 0.4
        if not target.is_whole_model:  # more steps cannot speed up the mixing between step methods
            config.max_thin = 5 if target.is_latent else get_initial_thin(target)
        config.max_thin = None if thin else config.max_thin
        return config


def get_initial_thin(target: AdaptiveTarget) -> int:
    """For a chain without warm-up. A tuned random walk needs about 3 steps for each element."""
    return 4 if target.is_latent else 5 * (1 + target.joint_elements.size)
