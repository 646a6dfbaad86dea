"""Time every feature beside its peer or a plain baseline, and print Markdown."""

import argparse
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

import torch

from benchmarks.bench import Bench
from benchmarks.report import LEGEND, Target, describe_machine, print_results, print_table

# A group is imported when it runs, so that it needs only its own peers. It yields results or prints its own table.
GROUPS = {
    "startup": "startup:startup",
    "reading": "files:reading",
    "metrics": "metrics:metrics",
    "cam": "labels:cams",
    "refiners": "labels:refiners",
    "flow": "labels:flow",
    "losses": "losses:losses",
    "prediction": "prediction:prediction",
    "steps": "steps:steps",
    "runs": "runs:runs",
    "widgets": "widgets:widgets",
    "gpu": "gpu:gpu",
    "long-run": "runs:long_run",
    "paper-runs": "runs:paper_runs",
    "scaling": "scaling:main",
}
ONLY_BY_NAME = ("long-run", "paper-runs", "scaling")
FULL_SIZE_ONLY = ("widgets", "scaling")


def _choose() -> tuple[list[str], bool]:
    "The groups to run, and whether this is a smoke run."
    epilog = f"Groups: {', '.join(GROUPS)}. These are long and run only when named: {', '.join(ONLY_BY_NAME)}."
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=epilog)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="default: all but the long ones")
    parser.add_argument("--smoke", action="store_true", help="tiny inputs, once each, to check that the groups run")
    options = parser.parse_args()
    barred = dict.fromkeys(FULL_SIZE_ONLY if options.smoke else (), "has no tiny size. Leave out --smoke")
    barred |= {} if torch.cuda.is_available() else {"gpu": "needs a CUDA GPU. Leave it out"}
    for name in options.groups:
        if name not in GROUPS:
            parser.error(f"There is no group '{name}'. Use any of: {', '.join(GROUPS)}.")
        if name in barred:
            parser.error(f"The group '{name}' {barred[name]}.")
    return options.groups or [name for name in GROUPS if name not in (*ONLY_BY_NAME, *barred)], options.smoke


def _run(name: str, bench: Bench, targets: list[Target]) -> None:
    bench = replace(bench, device=torch.device("cuda")) if name == "gpu" else bench
    group = resolve_name(f"benchmarks.{GROUPS[name]}")
    with bench.cold_cache():
        if name in FULL_SIZE_ONLY:
            group()
        else:
            print_results(group(bench), targets)


def main() -> int:
    "A group that fails does not stop the others, but the exit status is 1. A missed target is not a failure."
    names, smoke = _choose()
    targets: list[Target] = []
    failed = []
    with TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), torch.device("cpu"), smoke)
        note = "**A smoke run: the figures mean nothing.**" if smoke else LEGEND
        print("# Benchmarks", describe_machine(), bench.describe_inputs(), note, sep="\n\n")
        for name in names:
            print(f"\n## {name}\n", flush=True)
            start = time.perf_counter()
            try:
                _run(name, bench, targets)
            except Exception:
                traceback.print_exc()
                failed.append(name)
            print(f"\nThis group {'failed after' if name in failed else 'took'} {time.perf_counter() - start:.0f} s.")
    print("\n## Targets\n")
    print_table(["What", "Target", "Measured", "Result"], (target.cells(judged=not smoke) for target in targets))
    for title, listed in (
        ("Groups not run", [name for name in GROUPS if name not in names]),
        ("Groups that failed", failed),
    ):
        if listed:
            print(f"\n{title}, so their targets are missing above: {', '.join(listed)}.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
