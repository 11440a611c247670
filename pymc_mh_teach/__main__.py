"""The command ``python -m pymc_mh_teach``: validate samplers against an exact posterior."""

import argparse
import gc
import math
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

DESCRIPTION = """\
Sample a model whose posterior is known exactly (prior N(3, sd 1), one observation y = 6 with
sd 0.75) with this package's step methods and with PyMC's Metropolis, HamiltonianMC and NUTS.
Print a table, and save a figure. The exit status is 0 if every sampler matches the exact
posterior, 1 if one is not shown to, and 2 for a bad argument."""
LEGEND = """
Errors are in Monte Carlo standard errors (MCSE); a match has at most {limit:g}.
Per draw is the number of transitions between two draws.
ESS is the effective sample size. ESS/s includes warm-up, but not compilation.
"""
SECTIONS = {"MetropolisHastings": "This package", "Metropolis": "PyMC"}  # by their first row
FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
COLUMNS = {
    "mean": ("Mean", ".3f"),
    "sd": ("SD", ".3f"),
    "mean_error": ("Mean\nerror\n(MCSE)", "+.1f"),
    "sd_error": ("SD\nerror\n(MCSE)", "+.1f"),
    "acceptance": ("Accept", ".1%"),
    "transitions_per_draw": ("Per\ndraw", ".0f"),
    "ess": ("ESS", ".0f"),
    "r_hat": ("R-hat", ".2f"),
    "ess_per_second": ("ESS/s", ".0f"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = parse_arguments(arguments)
    console, progress = (Console(stderr=flag, highlight=False) for flag in (False, True))
    console.width = max(console.width, 80)  # any narrower, and Rich would cut digits off
    progress.print("Loading PyMC.")
    # Imported here, so that --help and argument errors do not wait for PyMC.
    from .diagnostics.comparison import build_table
    from .diagnostics.samplers import build_sample_options, get_default_steps, run_sampler
    from .metropolis.models import normal_normal
    from .plots.comparison import plot_comparison

    gc.freeze()  # otherwise each garbage collection scans all imported objects
    keywords = build_sample_options({"draws": options.draws, "random_seed": options.seed})
    settings = {"MetropolisHastings": {"sigma": options.sigma}, "AdaptiveMetropolis": {}}
    results, is_compiled, model = {}, True, normal_normal()
    for name, step in get_default_steps(model).items():
        start_time = time.perf_counter()
        with progress.status(name), model:
            if name in settings:
                step = step(compiled=options.compile or None, **settings[name])
            results[name] = run_sampler(name, step, model, keywords, precompile=False)
        is_compiled &= getattr(step, "is_compiled", True)
        progress.print(f"{name}: {time.perf_counter() - start_time:.1f} s")

    table = build_table(model, results)
    has_failed = print_report(table.droplevel("variable"), console)
    if not is_compiled:
        console.print("Uncompiled: --compile gives this package's draws at a far higher ESS/s.")
    plot_comparison(table).savefig(options.out)
    print(f"Saved the figure to {options.out.resolve()}")
    return int(has_failed)


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m pymc_mh_teach",
        description=DESCRIPTION,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--sigma", type=float, help="step size of MetropolisHastings; None: tuned")
    parser.add_argument("--draws", type=int, default=2000, help="in each of the four chains")
    parser.add_argument("--seed", type=int, default=1, help="the same seed gives the same draws")
    parser.add_argument("--compile", action="store_true", help="compile this package's samplers")
    parser.add_argument("--out", type=Path, default="mh_comparison.png", help="the figure's file")
    options = parser.parse_args(arguments)
    path = options.out = Path(os.path.expanduser(options.out))
    is_writable = os.access(path if os.path.exists(path) else path.parent, os.W_OK)
    is_writable &= os.path.isdir(path.parent) and not os.path.isdir(path)
    for name, is_valid, expected in [
        ("sigma", options.sigma is None or 0 < options.sigma < math.inf, "a positive number"),
        ("draws", 10 <= options.draws <= 10**7, "an integer from 10 to 10,000,000"),
        ("seed", options.seed >= 0, "an integer, 0 or more"),
        ("out", path.suffix.lower() in FORMATS, f"a name that ends in {' or '.join(FORMATS)}"),
        ("out", is_writable, "a writable file in an existing directory"),
    ]:
        if not is_valid:
            parser.error(f"argument --{name}: must be {expected}. Got {getattr(options, name)}.")
    return options


def print_report(rows: Any, console: Console) -> bool:
    """Print the table and the advice. Returns whether any sampler does not match."""
    output = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    output.add_column("Sampler", no_wrap=True)
    for heading, _ in COLUMNS.values():
        output.add_column(heading, justify="right", overflow="fold")
    output.add_row("Exact", *(f"{rows[f'exact_{name}'].iloc[0]:.3f}" for name in ("mean", "sd")))
    for name, row in rows.iterrows():
        if name in SECTIONS:
            output.add_row(SECTIONS[name], style="bold")
        cells = ("-" if math.isnan(row[c]) else format(row[c], f) for c, (_, f) in COLUMNS.items())
        output.add_row(f"  {name}", *cells, style=None if row["verdict"] == "matches" else "red")
    console.print("", output, LEGEND.format(limit=rows["error_limit"].max()))
    for name, advice in rows.loc[rows["advice"] != "No problem found.", "advice"].items():
        console.print(f"{name}: {advice}\n")
    if failed := list(rows.index[rows["verdict"] != "matches"]):
        console.print(f"Not shown to match the exact posterior: {', '.join(failed)}.")
    else:
        console.print(f"All {len(rows)} samplers match the exact posterior.")
    return bool(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
