"""The waits in each explorer, in JupyterLab and Chromium."""

from benchmarks.explorers import measure_explorers
from benchmarks.report import print_table
from benchmarks.training_explorers import measure_training_explorers


def widgets() -> None:
    figures = {f"{name} (ms)": figure for name, figure in measure_explorers().items()} | measure_training_explorers()
    print_table(["Wait", "Median"], ([name, f"{figure:,.1f}"] for name, figure in sorted(figures.items())))
