import io
import itertools
import re
import warnings

import arviz as az
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from checks import sample
from matplotlib.text import Text
from PIL import Image
from scipy import signal, stats
from scipy.spatial.distance import pdist

import pymc_mh_teach as mh
from pymc_mh_teach.language import find_chinese_fonts
from pymc_mh_teach.plots.style import CHAINS

MARKUP_NAME = "$\\oops{$ <b>"  # as mathematics it would not parse, and as HTML it would be a tag
LESSON, SHIFTED = mh.normal_normal(), mh.normal_normal(y=1)
POSTERIOR = stats.norm(4.92, 0.6)

with pm.Model() as COIN:
    pm.Binomial("heads", 2, pm.Beta(MARKUP_NAME, 2, 3), observed=1)
with pm.Model() as COUNT:
    pm.Poisson("计数", 3)
with pm.Model() as PAIR:
    pm.Normal("b", [1, -2], [1, 3])
with pm.Model() as TRIPLE:
    pm.Normal("beta", pm.Normal("a"), shape=2)


@pytest.fixture(autouse=True)
def forbid_show(monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("a plot called show"))


def sample_mh(model, **settings):
    return sample(mh.MetropolisHastings(model=model, **settings), 300, tune=100, model=model)


@pytest.fixture(scope="module")
def idata():
    return sample_mh(LESSON, sigma=1.0)


@pytest.fixture(scope="module")
def no_ledger():
    return sample(pm.Metropolis(model=LESSON), 100, tune=0, model=LESSON)


def get_text(figure):
    """All text of a figure, after drawing it."""
    figure.set_layout_engine("none")  # the layout would take most of the time
    figure.savefig(io.BytesIO(), dpi=30)
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


def find_line(figure, label):
    """The x and y values of the first line whose label starts so, or None."""
    lines = (line for axis in figure.axes for line in axis.lines)
    return next((one.get_xydata().T for one in lines if one.get_label().startswith(label)), None)


def assert_true_density(figure, density):
    heights, values = find_line(figure, "true posterior")
    np.testing.assert_allclose(heights, density(values), rtol=1e-4, atol=1e-9)
    assert heights.max() > 0.1


def test_tour_shows_chain_rejections_and_statistics():
    tour = mh.tour(300, rng=1)
    figure, rejected = mh.plot_tour(tour), tour[~tour.accepted]
    np.testing.assert_array_equal(find_line(figure, "chain"), [tour.iteration, tour.next_stop])
    in_view = rejected[rejected.proposal.between(*figure.axes[0].get_ylim())]
    np.testing.assert_array_equal(
        find_line(figure, "rejected"), [in_view.iteration, in_view.proposal]
    )
    ess = float(az.ess(tour.next_stop.to_numpy()[None]))
    assert f"{tour.accepted.mean():.1%} accepted, ESS {ess:.0f}" in get_text(figure)


@pytest.mark.parametrize("rule", ["metropolis", "never", "always", "uphill"])
def test_true_density_is_independent_of_draws(rule):
    assert_true_density(mh.plot_tour(mh.tour(200, rule=rule, rng=1)), POSTERIOR.pdf)


def test_bounded_variable_with_markup_in_name():
    figure = mh.plot_tour(mh.tour(200, sigma=0.3, rule="always", rng=1, model=COIN))
    assert_true_density(figure, stats.beta(3, 4).pdf)
    assert MARKUP_NAME in get_text(figure)


def test_integer_histogram_has_one_bin_per_value():
    tour = mh.tour(500, rng=1, model=COUNT)
    figure = mh.plot_tour(tour)
    assert_true_density(figure, stats.poisson(3).pmf)
    heights, edges, _ = figure.axes[1].patches[0].get_data()
    np.testing.assert_allclose(heights, [(tour.next_stop == k).mean() for k in edges[:-1] + 0.5])


@pytest.mark.skipif(not find_chinese_fonts(), reason="no Chinese font is installed")
def test_chinese_names_have_their_glyphs():
    tour, (_, axes) = mh.tour(20, rng=1, model=COUNT), plt.subplots(1, 2)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        for figure in (mh.plot_tour(tour), mh.plot_tour(tour, axes=axes), mh.plot_iteration(tour)):
            assert "计数" in get_text(figure)


def test_uses_given_axes_and_restores_rc_params():
    figure, axes = plt.subplots(1, 2)
    before = dict(mpl.rcParams)
    assert mh.plot_tour(mh.tour(1, rng=1, model=COIN), axes=axes) is figure
    assert MARKUP_NAME in get_text(figure)
    assert plt.get_fignums() == [figure.number]
    assert dict(mpl.rcParams) == before


def test_million_iterations():
    figure = mh.plot_tour(mh.tour(1_000_000, rng=1))
    assert "1,000,000 iterations" in get_text(figure)
    assert find_line(figure, "rejected")[0].size <= 600


def test_default_model_is_identified_by_id(idata, tmp_path):
    idata.to_netcdf(tmp_path / "saved.nc")
    for result in (idata, az.from_netcdf(tmp_path / "saved.nc"), mh.ledger(idata)):
        assert_true_density(mh.plot_tour(result), POSTERIOR.pdf)
    with SHIFTED:  # the model id overrules the context
        assert_true_density(mh.plot_tour(idata), POSTERIOR.pdf)


def test_model_with_same_names_is_not_confused():
    other = sample_mh(SHIFTED)
    assert find_line(mh.plot_tour(other), "true posterior") is None
    assert "pass the sampled model as model=" in get_text(mh.plot_tour(other))
    with SHIFTED:
        assert_true_density(mh.plot_tour(other), stats.norm(1.72, 0.6).pdf)
    with pytest.raises(ValueError, match="model is not the one that was sampled"):
        mh.plot_tour(other, model=LESSON)
    with pytest.raises(ValueError, match="Pass it as model="):
        mh.plot_iteration(other)


def test_set_data_invalidates_the_model_of_a_tour():
    with pm.Model():
        pm.Normal("mu", pm.Data("center", 0.0))
        tour = mh.tour(100, rng=1)
        pm.set_data({"center": 5.0})
    assert find_line(mh.plot_tour(tour), "true posterior") is None


def test_default_model_needs_a_model_id(no_ledger):
    assert find_line(mh.plot_tour(no_ledger), "true posterior") is None
    assert_true_density(mh.plot_tour(no_ledger, model=LESSON), POSTERIOR.pdf)


def test_model_id_without_a_ledger():
    idata = sample(mh.AdaptiveMetropolis(model=LESSON), 100, tune=100, model=LESSON)
    assert_true_density(mh.plot_tour(idata), POSTERIOR.pdf)
    with pytest.raises(ValueError, match="model is not the one that was sampled"):
        mh.plot_tour(idata, model=SHIFTED)


def test_sliced_table_and_csv():
    tour = mh.tour(100, rng=1)
    assert find_line(mh.plot_tour(tour[40:]), "chain")[0, 0] == 41
    assert mh.plot_iteration(tour[40:], 50).get_suptitle().startswith("Iteration 50")
    reread = pd.read_csv(io.StringIO(tour.to_csv()))
    np.testing.assert_allclose(find_line(mh.plot_tour(reread), "chain")[1], tour.next_stop)
    assert_true_density(mh.plot_tour(reread, model=LESSON), POSTERIOR.pdf)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_path_over_true_contours(order):
    far_away = mh.tour(50, sigma=0.01, start=[30, 30], rng=1, model=PAIR)
    names = [f"b[{index}]" for index in order]
    figure = mh.plot_tour(far_away, names)
    np.testing.assert_array_equal(
        find_line(figure, "path"), [far_away[f"next_stop_{name}"] for name in names]
    )
    (contours,) = figure.axes[0].collections
    for path, radius in zip(contours.get_paths(), (3, 2, 1), strict=True):
        scores = (path.vertices[:, order] - [1, -2]) / [1, 3]
        np.testing.assert_allclose(np.hypot(*scores.T), radius, atol=0.03)
        np.testing.assert_allclose(np.ptp(scores, axis=0), 2 * radius, atol=0.06)


def test_path_from_idata():
    assert "true posterior" in get_text(mh.plot_tour(sample_mh(PAIR), model=PAIR))


def test_one_of_several_parameters():
    for result in (mh.tour(50, rng=1, model=TRIPLE), sample_mh(TRIPLE)):
        assert "the model has other parameters" in get_text(mh.plot_tour(result, "a", model=TRIPLE))
        figure = mh.plot_iteration(result, 9, "beta[1]", model=TRIPLE)
        for point, curve in (
            ("current", "p, others fixed at x"),
            ("proposal", "p, others fixed at x'"),
        ):
            (value,), (height,) = find_line(figure, point)
            assert height == pytest.approx(np.interp(value, *find_line(figure, curve)), abs=0.01)
        with pytest.raises(ValueError, match=r"pass var_name.*'beta\[0\]' to 'beta\[1\]'"):
            mh.plot_tour(result)


def test_iteration_caption():
    tour = mh.tour(5, start=3, rng=np.random.RandomState(2024))
    first = mh.plot_iteration(tour, 1)
    assert "The posterior density at 4.67 is 153 times that at 3, so alpha = 1." in get_text(first)
    assert "the chain moves to 4.67" in get_text(first)
    assert find_line(first, "proposal")[1] / find_line(first, "current")[1] == pytest.approx(
        tour.ratio[0]
    )
    assert "the chain stays at 5.05" in get_text(mh.plot_iteration(tour, 5))


def test_iteration_shows_tuned_sigma():
    idata = sample_mh(LESSON)
    sigma = idata["sample_stats"]["mh_sigma"].values[1, 0]
    row = mh.ledger(idata).query("chain == 1 and iteration == 7").iloc[0]
    figure = mh.plot_iteration(idata, 7, chain=1)
    assert find_line(figure, "proposal")[0] == row.proposal
    values, heights = figure.axes[2].collections[0].get_paths()[0].vertices.T
    np.testing.assert_allclose(
        heights[heights > 0], stats.norm(row.current, sigma).pdf(values[heights > 0])
    )


def test_iteration_with_hastings_term():
    proposal = pm.Beta.dist(2, 3)
    figure = mh.plot_iteration(mh.tour(3, proposal=proposal, rng=1, model=COIN), 2)
    values, heights = find_line(figure, "back from")
    np.testing.assert_allclose(heights, stats.beta(2, 3).pdf(values), atol=1e-5)
    assert "the Hastings term is" in get_text(figure)

    result = sample_mh(COIN, proposal=proposal)
    assert "Not recorded" in get_text(mh.plot_iteration(result, model=COIN))
    assert "back from" in get_text(mh.plot_iteration(result, model=COIN, proposal=proposal))
    with pytest.raises(ValueError, match="Pass the one that the step had"):
        mh.plot_iteration(result, model=COIN, proposal=pm.Beta.dist(1, 1))


def test_iteration_in_tail_and_under_wrong_rules():
    assert "log of p" in get_text(mh.plot_iteration(mh.tour(1, start=100, rng=1)))
    assert "never accepts, so alpha = 0" in get_text(mh.plot_iteration(mh.tour(1, rule="never")))
    outside_support = mh.tour(20, sigma=5, rule="always", rng=1, model=COIN)
    assert "always accepts" in get_text(mh.plot_iteration(outside_support, 20))


def test_acceptance_curve_matches_theory():
    figure = mh.plot_tuning(rng=1)
    assert all(f"sigma = {sigma} " in get_text(figure) for sigma in (0.01, 1, 100))
    sigma, rate = figure.axes[-2].lines[0].get_xydata().T
    settled = sigma > 0.1
    # Acceptances are close to independent; a quarter of the 16,000 is a safe count.
    exact = 2 / np.pi * np.arctan(1.2 / sigma[settled])
    np.testing.assert_allclose(rate[settled], exact, atol=4.5 * 0.5 / np.sqrt(4000))


def test_quiz_is_shuffled_and_hides_statistics():
    quizzes = [mh.plot_tuning(quiz=True, n=500, rng=seed) for seed in range(4)]
    orders = {tuple(quiz.answer.values()) for quiz in quizzes}
    assert len(orders) > 1 and (0.01, 1, 100) not in orders
    assert not re.search("sigma =|accepted|ESS", get_text(quizzes[0]))
    for quiz in quizzes:
        for axis in quiz.axes[:3]:
            jumps, sigma = np.diff(axis.lines[0].get_ydata()), quiz.answer[axis.get_title()]
            assert (np.abs(jumps).max() < 0.1) == (sigma == 0.01)
            assert (np.mean(jumps != 0) < 0.1) == (sigma == 100)


def test_tuning_takes_finished_runs(idata):
    assert "sigma = 1 " in get_text(mh.plot_tuning([mh.tour(300, sigma=0.1, rng=1), idata]))


def test_comparison_shows_every_sampler():
    with COIN:
        steps = {MARKUP_NAME: mh.MetropolisHastings(), "stuck": mh.MetropolisHastings(sigma=1e9)}
        table = mh.compare(steps=steps, random_seed=1)
    figure = mh.plot_comparison(table)
    assert f"{MARKUP_NAME} ESS" in get_text(figure) and "stuck ESS 1, MISSES" in get_text(figure)
    values, heights = find_line(figure, "true posterior")
    np.testing.assert_allclose(heights, stats.beta(3, 4).pdf(values), atol=1e-4)
    assert [bar.get_width() for bar in figure.axes[-2].patches] == list(table.ess_per_second)
    assert "stuck" not in get_text(mh.plot_comparison(table.iloc[:1]))


def test_animation_saves_offline_page_and_gif(tmp_path):
    tour = mh.tour(500, sigma=0.3, rng=1, model=COIN)
    animation = mh.animate(tour, frames=4)
    assert animation.iterations[:2] == [1, 2] and animation.iterations[-1] == 500
    assert not plt.get_fignums()

    animation.save(tmp_path / "tour.html")
    page = (tmp_path / "tour.html").read_text(encoding="utf-8")
    assert len(set(re.findall(r'"data:image[^"]*', page))) == 4
    assert "&lt;b&gt;" in page and "<b>" not in page
    assert "://" not in page and "fa-" not in page and ">Play<" in "".join(page.split())
    np.testing.assert_array_equal(find_line(animation.scene.figure, "chain")[1, 1:], tour.next_stop)

    animation.save(tmp_path / "tour.gif")
    with Image.open(tmp_path / "tour.gif") as gif:
        assert gif.n_frames == 4


def test_to_jshtml_accepts_matplotlib_keywords():
    animation = mh.animate(mh.tour(2, rng=1))
    for mode in ("loop", "reflect"):
        player = animation.to_jshtml(fps=10, embed_frames=True, default_mode=mode)
        assert re.search(rf'value="{mode}"[^>]*checked', player)


def test_animates_idata(idata):
    animation = mh.animate(idata, chain=1, frames=1)
    assert "Play" in animation._repr_html_()
    draws = idata["posterior"]["mu"].values[1]
    np.testing.assert_array_equal(find_line(animation.scene.figure, "chain")[1, 1:], draws)


def test_arrays_series_and_tables():
    tour = mh.tour(200, rng=1)
    lessons = pd.DataFrame({"iteration": tour.iteration, "mu": tour.next_stop})
    rows = [tour.iloc[[row]][["proposal", "alpha", "next_stop"]] for row in range(200)]
    for result in (lessons, lessons.mu, lessons.mu.to_numpy(), rows, pd.concat(rows)):
        figure = mh.plot_tour(result, model=LESSON)
        np.testing.assert_array_equal(find_line(figure, "chain"), [tour.iteration, tour.next_stop])
        assert_true_density(figure, POSTERIOR.pdf)


def test_several_tours_and_burn_in():
    tours = [mh.tour(400, sigma=0.3, start=start, rng=1) for start in (-10, 20)]
    draws = np.array([tour.next_stop for tour in tours])
    for result in (tours, pd.concat(tours), pd.concat(tours, ignore_index=True), draws):
        figure = mh.plot_tour(result, burn_in=200, model=LESSON)
        np.testing.assert_array_equal([one.get_ydata() for one in figure.axes[0].lines[:2]], draws)
        assert f"R-hat {float(az.rhat(draws[:, 200:])):.2f}" in get_text(figure)
        assert figure.axes[1].patches[0].get_data().edges[0] > 0


def test_concatenated_tours_keep_their_sigma():
    def get_peaks(result, chain=None):
        axes = mh.plot_iteration(result, chain=chain).axes
        axis = next(one for one in axes if one.get_label() == "proposal")
        return [area.get_paths()[0].vertices[:, 1].max() for area in axis.collections]

    narrow, twin, wide = (mh.tour(50, sigma=sigma, start=4, rng=1) for sigma in (0.5, 0.5, 2))
    for joined in ([narrow, twin], pd.concat([narrow, twin])):
        assert "sigma = 0.5 " in get_text(mh.plot_tuning([joined, wide]))
    for chain, sigma in enumerate((0.5, 2)):
        assert get_peaks([narrow, wide], chain) == [
            pytest.approx(stats.norm.pdf(0, 0, sigma), 1e-3)
        ]
    assert get_peaks(pd.concat([narrow, wide]), chain=1) == []
    assert get_peaks(pd.concat([narrow, wide]).tail(50)) == []


def test_tuning_legend_does_not_overlap_lines():
    figure = mh.plot_tuning([mh.tour(300, sigma=sigma, rng=1) for sigma in (0.01, 1, 100)])
    figure.draw_without_rendering()
    legend = figure.axes[-2].get_legend().get_window_extent()
    assert not any(legend.overlaps(one.get_window_extent()) for one in figure.axes[-2].lines)


def test_marker_count_grows_with_rejections():
    def count_markers(sigma):
        figure = mh.plot_tour(mh.tour(6000, sigma=sigma, start=5, rng=1))
        return sum(one.get_xdata().size for one in figure.axes[0].lines[1:])

    assert count_markers(0.03) < 30 and count_markers(100) > 580


def test_autocorrelation_of_ar1():
    noise = np.random.default_rng(1).normal(size=40_000)
    lags, rho = (
        mh.plot_autocorrelation(signal.lfilter([1], [1, -0.8], noise)).axes[0].lines[0].get_data()
    )
    np.testing.assert_allclose(rho, 0.8**lags, atol=4.5 * np.sqrt(4.6 / 40_000))  # Bartlett's error


def test_prior_likelihood_and_posterior():
    figure = mh.plot_model(LESSON)
    for name, exact in {"prior": (3, 1), "likelihood": (6, 0.75), "posterior": (4.92, 0.6)}.items():
        values, heights = find_line(figure, name)
        np.testing.assert_allclose(heights, stats.norm(*exact).pdf(values), atol=2e-3)
    assert MARKUP_NAME in get_text(mh.plot_model(COIN)) and "probability" in get_text(
        mh.plot_model(COUNT)
    )


def test_best_sigma_matches_the_posterior():
    with pm.Model():
        pm.NormalMixture("x", [0.5, 0.5], [-4, 4], 1)
        figure = mh.plot_tuning([0.1, 1, 2], n=200, start=4, rng=1)
    assert float(re.search(r"Best here: sigma ([\d.]+)", get_text(figure))[1]) > 3
    wrong = [mh.tour(200, rule=rule, rng=1) for rule in ("never", "always", "uphill")]
    assert "Best" not in get_text(mh.plot_tuning(wrong))
    quiz = mh.plot_tuning(wrong, quiz=True)
    assert (
        "which rule: always, never, uphill?" in get_text(quiz) and "never" in quiz.answer.values()
    )


def test_tuning_with_heavy_tails():
    with pm.Model():
        pm.StudentT("x", nu=2.5)  # it has an sd, but the sd of draws has no standard error
        ess_curve = mh.plot_tuning([0.5, 3, 20], n=100, rng=1).axes[-1]
    crossed_sigmas = ess_curve.lines[2].get_xdata()
    assert crossed_sigmas.size and not any((crossed_sigmas > 2) & (crossed_sigmas < 20))


def test_follows_font_size_and_style():
    with plt.style.context("dark_background"), mpl.rc_context({"font.size": 20}):
        figure = mh.plot_tour(mh.tour(50, rng=1))
    assert figure.axes[0].xaxis.label.get_fontsize() == 20
    assert figure.axes[1].lines[0].get_color() == "white"


def test_four_chains_differ_under_deuteranopia():
    # Machado, Oliveira and Fernandes (2009), at full severity, on linear light.
    seen = [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]]
    colors = np.clip(mpl.colors.to_rgba_array(CHAINS)[:, :3] ** 2.2 @ np.transpose(seen), 0, 1)
    assert pdist(colors ** (1 / 2.2)).min() > 0.4


def test_histogram_counts_repeated_draws():
    tour = mh.tour(500, start=5, rng=1)
    scene, first = mh.animate(tour).scene, int(tour.iteration[1:][~tour.accepted[1:]].iloc[0])
    scene.update(first)
    heights, edges, _ = scene.bars.get_data()
    counts = np.histogram(tour.next_stop[:first], edges)[0]
    np.testing.assert_allclose(heights, counts * heights.max() / counts.max())
    assert counts.max() >= 2 and heights.max() < scene.figure.axes[1].get_xlim()[1]


def test_iteration_and_animation_of_a_pair():
    tour = mh.tour(30, rng=1, model=TRIPLE)
    figure, row = mh.plot_iteration(tour, 4, ["beta[1]", "a"]), tour.iloc[3]
    assert list(find_line(figure, "proposal x'")[:, 0]) == [row["proposal_beta[1]"], row.proposal_a]
    animation = mh.animate(tour := mh.tour(30, rng=1, model=PAIR), frames=3)
    assert animation.to_jshtml().count("data:image") == 3
    np.testing.assert_array_equal(
        find_line(animation.scene.figure, "chain")[0, 1:], tour["next_stop_b[0]"]
    )


def test_animate_samplers_records_each_kind_of_move():
    with pm.Model() as model:
        pm.Normal("b", pm.LogNormal("a", 0, 0.4), 0.3)
    animation = mh.animate_samplers(model, frames=10, rng=1)
    random_walk, gibbs, adaptive, hmc = animation.scene.panels
    for recording in (random_walk, gibbs, adaptive, hmc):
        moves = [move for iteration in recording.iterations for move in iteration]
        for last, following in itertools.pairwise(moves):
            np.testing.assert_allclose(following.line[0], last.line[-1 if last.accepted else 0])
        assert min(move.line[0, 0] for move in moves) > 0
    assert all(np.count_nonzero(np.diff(a.line, axis=0)) == 1 for i in gibbs.iterations for a in i)
    assert list(np.diff(hmc.call_counts)) == [len(move.line) for (move,) in hmc.iterations]
    assert np.median(adaptive.proposals[:, 0]) == pytest.approx(1, abs=0.15)
    animation.scene.update(40)
    assert "since then" in get_text(animation.scene.figure)


def test_animate_samplers_without_gradient():
    with pm.Model():
        pm.Normal("b", pm.Poisson("k", 4), shape=2)
        animation = mh.animate_samplers(var_name=["k", "b[1]"], frames=2, rng=1)
    assert len(animation.scene.panels) == 3 and "from a long run" in get_text(
        animation.scene.figure
    )


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda tour: mh.plot_iteration(tour, 0), ValueError, "from 1 to 10"),
        (lambda tour: mh.plot_iteration(tour, 11), ValueError, "from 1 to 10"),
        (lambda tour: mh.plot_iteration(tour, 1.5), ValueError, "must be an integer"),
        (
            lambda tour: mh.plot_iteration(tour, chain=1),
            ValueError,
            "chain must be an integer from 0 to 0",
        ),
        (lambda tour: mh.plot_tour(tour, "nu"), ValueError, "Choose from: 'mu'"),
        (lambda tour: mh.plot_tour(tour, axes=plt.gca()), ValueError, "axes must be 2"),
        (lambda tour: mh.plot_tour(tour, model="mu"), TypeError, "model must be"),
        (lambda tour: mh.plot_tour(tour, model=COUNT), ValueError, "not the one that was sampled"),
        (lambda tour: mh.plot_tour(tour[:0]), ValueError, "at least one row"),
        (lambda tour: mh.plot_tour("mu"), TypeError, "result must be a tour"),
        (lambda tour: mh.plot_tour(["a"]), TypeError, "result must be a tour"),
        (lambda tour: mh.plot_tour(np.ones((9, 2))), ValueError, "pass result.T"),
        (lambda tour: mh.plot_tour([tour, tour[:5]]), ValueError, "all of one length"),
        (lambda tour: mh.plot_tour(tour, burn_in=10), ValueError, "burn_in must be"),
        (lambda tour: mh.animate(tour.next_stop), ValueError, "no proposals"),
        (lambda tour: mh.plot_model(PAIR), ValueError, "must have one parameter"),
        (lambda tour: mh.animate_samplers(LESSON), ValueError, "needs two parameters"),
        (lambda tour: mh.animate_samplers(PAIR, samplers=["x"]), ValueError, "samplers must"),
        (lambda tour: mh.plot_efficiency([1]), ValueError, "correlations must"),
        (lambda tour: mh.plot_comparison(tour), TypeError, r"what compare\(\) returned"),
        (lambda tour: mh.plot_tuning(tour), ValueError, "sigmas must be a list"),
        (lambda tour: mh.plot_tuning([1, -1]), ValueError, "sigma must be positive"),
        (lambda tour: mh.plot_tuning(n=0), ValueError, "n must be at least 1"),
        (lambda tour: mh.animate(tour, frames=0), ValueError, "frames must be at least 1"),
        (lambda tour: mh.animate(tour, fps=0), ValueError, "fps must be a positive"),
        (lambda tour: mh.animate(tour).save("tour.txt"), ValueError, "end in .html or .gif"),
    ],
)
def test_invalid_input(draw, error, message):
    with pytest.raises(error, match=message):
        draw(mh.tour(10, rng=1))


@pytest.mark.parametrize("draw", [mh.plot_iteration, mh.animate])
def test_requires_a_ledger(draw, no_ledger):
    with pytest.raises(ValueError, match="Sample with step=MetropolisHastings"):
        draw(no_ledger)
