import re
import runpy
from pathlib import Path

import nbformat
import numpy as np
import pytest
from checks import assert_average, assert_moments, get_draws
from nbclient import NotebookClient
from scipy.special import softmax

import pymc_mh_teach as mh

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parent.parent / "examples"


def read_lesson(name="lesson.ipynb"):
    return nbformat.read(EXAMPLES / name, as_version=4)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    lesson, directory = read_lesson(), tmp_path_factory.mktemp("lesson")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MPLBACKEND", raising=False)  # let the kernel show figures as Jupyter does
        client = NotebookClient(lesson, timeout=300, resources={"metadata": {"path": directory}})
        client.comm_open_handlers = {}  # if it talks to a widget, it can sleep through a reply
        client.execute()
    return [(cell.source, cell.outputs) for cell in lesson.cells if cell.cell_type == "code"]


def get_printed_text(outputs):
    return "".join(output.get("text", "") for _, shown in outputs for output in shown)


def test_chinese_lesson_has_same_code():
    english, chinese = (
        [cell.source if cell.cell_type == "code" else "" for cell in read_lesson(name).cells]
        for name in ("lesson.ipynb", "lesson.zh.ipynb")
    )
    assert [code.replace('set_language("en")', 'set_language("zh")') for code in english] == chinese


@pytest.mark.parametrize("name", ["lesson.ipynb", "lesson.zh.ipynb"])
def test_lesson_is_stored_without_outputs(name):
    lesson = read_lesson(name)
    nbformat.validate(lesson)
    assert not any(cell.get("outputs") for cell in lesson.cells)


def test_lesson_renders_every_figure(outputs):
    for source, shown in outputs:
        kinds = {kind for output in shown for kind in output.get("data", {})}
        if "mh.animate" in source or "mh.check" in source:
            assert kinds == {"text/html", "text/plain"}
        elif "interact" in source:
            assert "application/vnd.jupyter.widget-view+json" in kinds
        elif ".plot_" in source:
            assert "image/png" in kinds, source


def test_manual_iteration_matches_handout(outputs):
    assert "proposal 4.668, ratio 153.2, alpha 1.0" in get_printed_text(outputs)


@pytest.mark.parametrize(
    ("name", "mean", "sd", "rate"),
    [
        ("w = 1", 4, 0.6, 0.6855),
        ("Beta(1, 1)", 3 / 7, 0.175, 0.5726),
        ("Beta(3, 4)", 3 / 7, 0.175, 1),
        ("from the prior", 0.5, 0.5, 2 / 3),
        ("mean 5", 5 / 1.01, 2.214, 0.506),
        ("sleep", 6.4, 0.447, 2 / np.pi * np.arctan(2 / 5**0.5)),
        ("sigma = 0.2", 15 / 22, 0.097, 0.494),
        ("ring", 7, 6**0.5, 46 / 55),
    ],
)
def test_exercises_print_exact_answers(outputs, name, mean, sd, rate):
    pattern = rf"{re.escape(name)}: mean (\S+), sd (\S+), accepted (\S+), ESS (\d+)"
    line = re.search(pattern, get_printed_text(outputs))
    error = 4.5 / np.sqrt(int(line[4]))
    # The sd of an exponential has the largest standard error, sd * sqrt(2 / ESS).
    assert float(line[1]) == pytest.approx(mean, abs=error * sd)
    assert float(line[2]) == pytest.approx(sd, abs=error * sd * np.sqrt(2))
    assert float(line[3]) == pytest.approx(rate, abs=error / 2)


def test_black_box_example_matches_grid():
    example = runpy.run_path(str(EXAMPLES / "black_box.py"))
    idata = example["main"]()
    readings = idata["observed_data"]["readings"].values
    outflows, levels = np.mgrid[0.15:0.25:100j, 1.7:2.3:100j].reshape(2, -1)
    residuals = np.array(list(map(example["drain"], outflows, levels))) - readings
    weights = softmax(-0.5 * ((residuals / example["NOISE_SD"]) ** 2).sum(axis=1) - 2 * outflows**2)
    for name, grid in {"outflow": outflows, "first_level": levels}.items():
        mean = weights @ grid
        assert_moments(get_draws(idata, name), mean, np.sqrt(weights @ (grid - mean) ** 2))


def test_epidemic_example_selects_model_and_rejects_solver_failure(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "epidemic.py"))
    results = example["main"](tmp_path, target_ess=400)
    assert mh.evidence(results["SIRS"]).log_evidence > mh.evidence(results["SIR"]).log_evidence + 5
    for name, truth in example["TRUTH"].items():
        draws = get_draws(results["SIRS"], name)
        assert abs(draws.mean() - truth) < 4 * draws.std() < truth
    with np.errstate(all="ignore"):
        assert np.isnan(example["people_ill"](-50.0, 0.3, -50.0)).all()


def test_modes_example_has_correct_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(EXAMPLES / "modes.py"))
    assert_average(get_draws(example["main"](), "x") > 4.5, example["PEAK_WEIGHT"])
    assert (tmp_path / "adaptive.png").exists()


def test_change_point_example_matches_enumeration():
    example = runpy.run_path(str(EXAMPLES / "change_point.py"))
    idata = example["main"]()
    probabilities, days = example["exact_probabilities"](), get_draws(idata, "change")
    assert "tree_depth" in idata["sample_stats"]
    assert_average(days, probabilities @ example["DAYS"])
    assert_average(days == probabilities.argmax(), probabilities.max())
