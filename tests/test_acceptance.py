"""Acceptance rates and their plot, for our steps, PyMC's and a student's own class."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from checks import assert_average, assert_moments, get_draws, sample
from pymc.step_methods.compound import BlockedStep

import pymc_mh_teach as mh

LESSON = mh.normal_normal()
with pm.Model() as PAIR:
    pm.Normal("a")
    pm.Normal("b")

PAGE = (Path(__file__).parent.parent / "docs" / "step-methods.md").read_text("utf-8")
NAMES = {"BlockedStep": BlockedStep, "np": np, "pm": pm}
exec(re.search(r"^class RandomWalk.*?\n\n\n", PAGE, re.S | re.M)[0], NAMES)
RandomWalk = NAMES["RandomWalk"]


class RandomWalkWithStats(RandomWalk):
    stats_dtypes_shapes = {"accept_count": (int, []), "was_accepted": (bool, [])}  # noqa: RUF012
    count = 0

    def step(self, point):
        next_point, _ = super().step(point)
        self.count += next_point is not point
        return next_point, [{"accept_count": self.count, "was_accepted": next_point is not point}]


def find_moves(idata, name):
    return np.diff(get_draws(idata, name)) != 0


@pytest.mark.parametrize("cores", [1, 2])
def test_shortest_class_has_exact_rate_and_posterior(cores):
    with LESSON:
        idata = sample(
            RandomWalk([LESSON["mu"]], sigma=1.0), tune=100, cores=cores, progressbar=True
        )
    assert_moments(get_draws(idata, "mu"), 4.92, 0.6)
    assert_average(find_moves(idata, "mu"), 2 / np.pi * np.arctan(1.2))
    assert mh.acceptance_rate(idata) == pytest.approx(find_moves(idata, "mu").mean())
    assert len(mh.plot_acceptance(idata).axes) == 1


def test_compares_own_classes():
    with LESSON:
        steps = {cls: cls([LESSON["mu"]], sigma=1.0) for cls in (RandomWalk, RandomWalkWithStats)}
        table = mh.compare(steps=steps, tune=100, chains=2, random_seed=1)
    assert list(table.verdict) == ["matches"] * 2
    stats = table.attrs["setting"].results[RandomWalkWithStats]["sample_stats"]
    assert table.acceptance.iloc[1] == stats["was_accepted"].values.mean()


@pytest.mark.parametrize(
    ("make_step", "stat"),
    [
        (lambda b: mh.MetropolisHastings(b, sigma=5, thin=3), "mh_accepted"),
        (lambda b: mh.MetropolisHastings(b, sigma=5, thin=3, ledger=False), "mh_accepted"),
        (lambda b: mh.AdaptiveMetropolis(b, search=False), "mh_accepted"),
        (lambda b: pm.Metropolis([b]), "accepted"),
        (lambda b: pm.NUTS([b]), "acceptance_rate"),
        (lambda b: RandomWalkWithStats([b], sigma=5), "was_accepted"),
        (lambda b: RandomWalk([b], sigma=5), None),
    ],
)
def test_rate_of_each_combined_step(make_step, stat):
    with PAIR:
        idata = sample([mh.MetropolisHastings("a", sigma=0.1), make_step(PAIR["b"])], 200, tune=100)
    stats = idata["sample_stats"]
    expected = np.atleast_3d(stats[stat].values)[..., -1] if stat else find_moves(idata, "b")
    assert mh.acceptance_rate(idata, "b") == pytest.approx(expected.mean())
    assert mh.acceptance_rate(idata, "a") == pytest.approx(mh.ledger(idata, "a").accepted.mean())
    assert mh.plot_acceptance(idata).axes[0].lines


def test_raises_on_ambiguous_step():
    with PAIR:
        settings = {"a": 0.5, "b": 1.0}.items()
        steps = [mh.MetropolisHastings(k, sigma=v, thin=50, ledger=False) for k, v in settings]
        idata = sample(steps, 20, tune=0)
    with pytest.raises(ValueError, match="does not show which step"):
        mh.acceptance_rate(idata, "a")

    # A ZarrTrace numbers the stats of its steps.
    rates = idata["sample_stats"]["mh_accepted"].values
    numbered = {f"sampler_{i}__mh_accepted": (("chain", "draw"), rates[..., i]) for i in (0, 1)}
    assert mh.acceptance_rate({"sample_stats": xr.Dataset(numbered)}) == pytest.approx(rates.mean())


@pytest.mark.parametrize("keeps_warmup", [True, False])
def test_plot_shows_running_rate_and_sigma(keeps_warmup):
    with LESSON:
        idata = sample(mh.MetropolisHastings(), 60, tune=40, discard_tuned_samples=not keeps_warmup)
    figure, axes = plt.subplots(1, 2)
    assert mh.plot_acceptance(idata, axes=axes) is figure
    groups = ["warmup_sample_stats"] * keeps_warmup + ["sample_stats"]
    for axis, stat in zip(axes, ["mh_running_rate", "mh_sigma"], strict=True):
        expected = [chain for group in groups for chain in idata[group][stat].values]
        for line, values in zip(axis.lines, expected, strict=True):
            np.testing.assert_allclose(line.get_ydata(), values)
    assert axes[0].lines[0].get_xdata()[0] == (-39 if keeps_warmup else 1)
