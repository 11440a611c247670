"""The manual's code runs, and what it quotes is still true."""

import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pymc_mh_teach as mh
from pymc_mh_teach.kernel import transition
from pymc_mh_teach.metropolis.step import GaussianProposal

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted((ROOT / "docs").glob("*.md"))]
CONTRIBUTING = ROOT / "CONTRIBUTING.md"


def read_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if read_blocks(p, "python")], ids=lambda p: p.name
)
def test_page_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    for block in read_blocks(page, "python"):
        if "from pymc_extras" in block:
            pytest.importorskip("pymc_extras")
        exec(compile(block, page.name, "exec"), names)
    assert "mh" in names


@pytest.mark.parametrize("has_hastings_term", [True, False])
def test_contributing_tutorial(has_hastings_term, tmp_path):
    (proposal,), (test,) = read_blocks(CONTRIBUTING, "py"), read_blocks(CONTRIBUTING, "python")
    if not has_hastings_term:
        proposal = proposal.replace("log_factors.sum()", "0.0")
    original = "".join(inspect.getsourcelines(GaussianProposal.draw)[0][-2:])
    source = Path(inspect.getfile(GaussianProposal)).read_text("utf-8")
    (tmp_path / "multiplicative.py").write_text(source.replace(original, proposal), "utf-8")
    (tmp_path / "test_multiplicative.py").write_text(test, "utf-8")
    shutil.copy(ROOT / "tests" / "checks.py", tmp_path)

    command = [sys.executable, "-m", "pytest", "--tb=line"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert ("1 passed" if has_hastings_term else "MCSE off") in run.stdout, run.stdout + run.stderr


def test_quoted_transition_matches_source():
    assert read_blocks(ROOT / "docs" / "algorithm.md", "py") == [inspect.getsource(transition)]


def test_api_page_lists_every_public_name():
    listed = re.findall(r"^\| `(\w+)\(", (ROOT / "docs" / "api.md").read_text("utf-8"), re.M)
    assert sorted(listed) == sorted(name for name in mh.__all__ if callable(getattr(mh, name)))


@pytest.mark.parametrize("page", [*PAGES, CONTRIBUTING], ids=lambda page: page.name)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / link).exists(), link
