import gc
import os
import sys

import pytest

# Test workers must not fill one compile cache at the same time. PyTensor reads this on import.
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    cache_directory = os.path.expanduser(f"~/.pytensor/tests-{sys.version_info.minor}-{worker}")
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache_directory},{flags}"
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
# Numba makes millions of objects. At the default threshold, collections take a tenth of the time.
gc.set_threshold(200_000)


@pytest.fixture(autouse=True, scope="session")
def compile_every_job():
    """Otherwise the order of the tests and the cache would decide which of them run compiled."""
    from pymc_mh_teach.adaptive.steps import AdaptiveStep
    from pymc_mh_teach.step_method.base import StepMethod

    with pytest.MonkeyPatch.context() as patch:
        for step_class in (StepMethod, AdaptiveStep):
            patch.setattr(step_class, "max_uncompiled_transitions", 0)
        yield


@pytest.fixture(autouse=True)
def reset_figures_and_language():
    yield
    import matplotlib.pyplot as plt

    import pymc_mh_teach as mh

    plt.close("all")
    mh.set_language("en")
