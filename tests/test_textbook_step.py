"""A student can read, debug and copy the file of `MetropolisHastings`."""

import importlib.util
import inspect
import subprocess
import sys
from pathlib import Path

import models
import pymc as pm
import pytest
from checks import assert_posterior, sample
from scipy import stats

import pymc_mh_teach as mh
from pymc_mh_teach import kernel

# The Gaussian random walk becomes a log-normal one, which needs a Hastings term.
EDITS = {
    "candidate = current + self.sigma * rng.standard_normal(current.size)": (
        "candidate = current * np.exp(self.sigma * rng.standard_normal(current.size))"
    ),
    "return candidate, 0.0": "return candidate, np.log(candidate / current).sum()",
}


@pytest.fixture
def edited_step_class(tmp_path, monkeypatch):
    source = Path(inspect.getfile(mh.MetropolisHastings)).read_text()
    for old, new in EDITS.items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    (path := tmp_path / "my_step.py").write_text(source)
    spec = importlib.util.spec_from_file_location("my_step", path)
    monkeypatch.setitem(sys.modules, "my_step", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    return module.MetropolisHastings


@pytest.mark.parametrize("compiled", [False, True])
def test_copy_with_edited_proposal_is_working_step(edited_step_class, compiled):
    with pm.Model():
        pm.Poisson("count", pm.Gamma("rate", 2, 1), observed=3)
        step = edited_step_class(compiled=compiled)
        idata = sample(step, 3000)
        original = sample(mh.MetropolisHastings(compiled=compiled), 300)
    assert step.is_compiled == compiled
    assert_posterior(idata, {"rate": models.get_moments(stats.gamma(5, scale=0.5))})
    assert (mh.ledger(idata).proposal > 0).all()
    assert (mh.ledger(original).proposal < 0).any()


def test_chain_prints_by_variable_name():
    with pm.Model() as model:
        pm.Normal("mu", 3)
        pm.HalfNormal("sd", 2, shape=2)
        step, printed = mh.MetropolisHastings(compiled=False), {}

    def record_locals(frame, event, _):
        if event == "return" and frame.f_code is kernel.transition.__code__:
            printed.update({name: repr(value) for name, value in frame.f_locals.items()})

    sys.setprofile(record_locals)
    try:
        step.step(model.initial_point())
    finally:
        sys.setprofile(None)
    for name in ("chain", "candidate"):
        assert "mu=" in printed[name] and "sd=[" in printed[name]
    assert "log_density=" in printed["chain"] and len(printed["chain"]) < 200


def test_does_not_import_adaptive_sampler():
    program = """
import sys, pymc_mh_teach as mh
model = mh.normal_normal()
mh.MetropolisHastings(model=model, compiled=False).step(model.initial_point())
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "pymc_mh_teach.metropolis.step" in modules
    assert not [name for name in modules if name.startswith("pymc_mh_teach.adaptive")]
