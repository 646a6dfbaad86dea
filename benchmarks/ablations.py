"""The saved ablations: `python -m benchmarks.ablations RUNS [STUDY ...]` updates datasets/measured/ablations.csv."""

import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd

from benchmarks.splits import clip_split, photo_split
from wsod_explore.data.benchmarks import open_benchmark
from wsod_explore.metrics.measures import MEASURES
from wsod_explore.settings import read_settings, shipped
from wsod_explore.training.ablations import ablate
from wsod_explore.training.recipes import Schedule
from wsod_explore.training.studies import IMAGE_BASE, STUDIES, VIDEO_BASE


def run_study(study: str, runs: Path) -> pd.DataFrame:
    "Three seeds of one study, on a schedule short enough for all of them to fit in an hour on two cores."
    if study.startswith("mfnet"):
        test = open_benchmark(read_settings().data / "DUTS-TE")
        return ablate(study, photo_split()[0], test, runs, replace(IMAGE_BASE, rounds=(Schedule(1),)), quiet=True)
    base = replace(VIDEO_BASE, pretraining=Schedule(1, 4, 5e-3), finetuning=Schedule(1, 4, 2e-3))
    return ablate(study, *clip_split(), runs, base, quiet=True)


def main(runs: Path, studies: list[str]) -> None:
    path = shipped("datasets") / "measured" / "ablations.csv"
    for study in studies or STUDIES:
        rows = run_study(study, runs)[["study", "row", "seed", "dataset", "count", *MEASURES]].round(4)
        saved = pd.read_csv(path, dtype={"row": str}) if path.exists() else rows
        pd.concat([saved[saved["study"] != study], rows]).to_csv(path, index=False)
        print(study, "saved", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
