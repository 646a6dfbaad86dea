"""Imports, and how soon a command answers."""

from functools import partial

from benchmarks.bench import Bench
from benchmarks.measuring import WSOD, time_python
from benchmarks.report import Results, Row, Target
from wsod_explore.data.photos import write_map


def startup(bench: Bench) -> Results:
    time = partial(time_python, repeats=bench.pick(3, 1))
    python = "an empty Python", time("-c", "pass")
    yield Row("`import wsod_explore`", "", time("-c", "import wsod_explore"), *python)
    yield Row("`wsod --help`", "", cost := time(*WSOD, "--help"), *python)
    yield Target("`wsod --help`", cost.seconds, 0.3, " s", at_most=True)

    folders = bench.folder(), bench.folder()
    for folder in folders:
        write_map(folder / "one.png", bench.mask((48, 64)))
    cost, plain = time(*WSOD, "evaluate", *folders), time("-c", "import py_sod_metrics")
    yield Row("`wsod evaluate`", "one 64x48 map", cost, "`import py_sod_metrics`", plain)
    yield Target("`wsod evaluate` start-up", cost.seconds, 1, " s", at_most=True)

    cost, plain = time_python("-c", "from wsod_explore import load_model"), time_python("-c", "import timm")
    yield Row("`from wsod_explore import load_model`", "", cost, "`import timm`", plain)
