import subprocess
import sys

import matplotlib.pyplot as plt
import pytest

from pymc_mh_teach.__main__ import main, parse_arguments

SAMPLERS = ["MetropolisHastings", "AdaptiveMetropolis", "Metropolis", "HamiltonianMC", "NUTS"]


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


def test_prints_table_and_saves_figure(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTENSOR_FLAGS", f"base_compiledir={tmp_path / 'cache'}")
    process = subprocess.run(
        [sys.executable, "-m", "pymc_mh_teach"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    *report, last = process.stdout.splitlines()
    rows = {words[0]: words[1:] for words in map(str.split, report) if words}
    assert rows["Exact"] == ["4.920", "0.600"]
    for name in SAMPLERS:
        mean, sd, _, _, _, _, ess, _, _ = rows[name]
        assert float(mean) == pytest.approx(4.92, abs=4.5 * 0.6 / float(ess) ** 0.5)
        assert float(sd) == pytest.approx(0.6, abs=4.5 * 0.6 / float(ess) ** 0.5)
        assert f"{name}:" in process.stderr
    assert [name for name in rows if name in {"PyMC", *SAMPLERS}][2:4] == ["PyMC", "Metropolis"]
    assert "(MCSE)" in process.stdout and "Monte Carlo standard errors" in process.stdout
    assert max(map(len, report)) <= 80
    assert "Warning" not in process.stderr and "Compiling" not in process.stderr
    assert "Uncompiled" in process.stdout  # the cache is empty, and the job is small
    assert last.endswith(str(tmp_path.resolve() / "mh_comparison.png"))
    assert plt.imread("mh_comparison.png").std() > 0


def test_stuck_chain_fails_with_advice(tmp_path, capsys):
    assert main(["--sigma", "1e6", "--draws", "500", "--compile", "--out", "stuck.svg"]) == 1
    report = " ".join(capsys.readouterr().out.split())
    assert "lower sigma" in report and "Uncompiled" not in report
    assert "Not shown to match the exact posterior: MetropolisHastings" in report
    assert "<svg" in (tmp_path / "stuck.svg").read_text(encoding="utf-8")


def test_help_does_not_import_pymc():
    command = [sys.executable, "-X", "importtime", "-m", "pymc_mh_teach", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(option in process.stdout for option in ("--sigma", "--draws", "--seed", "--out"))
    assert "pytensor" not in process.stderr


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        *[("--sigma", bad, "a positive number") for bad in ("0", "-1", "nan", "inf")],
        ("--sigma", "big", "invalid float value"),
        *[("--draws", bad, "an integer from 10") for bad in ("0", "99999999999")],
        ("--draws", "1.5", "invalid int value"),
        ("--seed", "-1", "0 or more"),
        ("--out", "figure.txt", "ends in .png"),
        ("--out", "missing/figure.png", "a writable file"),
        ("--out", "directory.png", "a writable file"),
    ],
)
def test_invalid_argument_exits_before_sampling(option, value, message, tmp_path, capsys):
    (tmp_path / "directory.png").mkdir()
    with pytest.raises(SystemExit) as stop:
        main([option, value])
    errors = capsys.readouterr().err
    assert stop.value.code == 2
    assert f"argument {option}" in errors and message in errors
    assert "Loading" not in errors


def test_path_validation_does_not_modify_files(tmp_path):
    (tmp_path / "old.png").write_bytes(b"earlier")
    parse_arguments(["--out", "old.png"])
    parse_arguments([])
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"old.png": b"earlier"}
