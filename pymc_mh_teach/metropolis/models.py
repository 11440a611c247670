"""The lesson's model, which is the default where no other is given."""

import math
from functools import cache
from typing import Any

import numpy as np
import pymc as pm


def normal_normal(
    prior_mean: float = 3, prior_sd: float = 1, y: Any = 6, sd: float = 0.75
) -> pm.Model:
    """A normal prior on a mean ``mu``, and normal data with a known sd.

    The posterior is normal too, so every sampler can be checked against it. For n observations
    its precision is ``1 / prior_sd**2 + n / sd**2``. At the defaults it is N(4.92, sd 0.6).

    Parameters
    ----------
    prior_mean, prior_sd : float
        The prior of ``mu``.
    y : float or array
        One observation, or several.
    sd : float
        The known sd of an observation.

    Examples
    --------
    >>> import pymc_mh_teach as mh
    >>> mh.normal_normal().free_RVs
    [mu]
    """
    for name, value in {"prior_sd": prior_sd, "sd": sd}.items():
        if not 0 < value < math.inf:
            raise ValueError(f"{name} must be positive and finite, such as 1.0. Got {value}.")
    with pm.Model(model=None) as model:
        # As doubles: PyTensor would take the log of a small literal in single precision.
        mu = pm.Normal("mu", np.float64(prior_mean), np.float64(prior_sd))
        pm.Normal("y", mu, np.float64(sd), observed=np.asarray(y, dtype=float))
    return model


get_default_model = cache(normal_normal)


def get_context_model(model: pm.Model | None) -> pm.Model | None:
    """Return ``model``, or else the model of the enclosing ``with`` block, or else None."""
    if model is not None and not hasattr(model, "value_vars"):
        raise TypeError(f"model must be a pm.Model, such as normal_normal(). Got {model!r}.")
    return model or pm.Model.get_context(error_if_none=False)


def resolve_model(model: pm.Model | None) -> pm.Model:
    return get_context_model(model) or get_default_model()
