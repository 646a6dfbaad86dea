"""The training photos and clips that are kept aside for every tuning decision."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from wsod_explore.data.benchmarks import Benchmark, open_benchmark
from wsod_explore.data.training_sets import ClickedClip, benchmark_clips
from wsod_explore.settings import read_settings


def photo_split() -> tuple[list[Path], Benchmark]:
    "DUTS-TR as the photos to train on, and 200 others with their masks."
    duts = open_benchmark(read_settings().data / "DUTS-TR")
    examples = sorted(duts.examples, key=lambda example: str(example.photo))
    shuffled = [examples[index] for index in np.random.default_rng(0).permutation(len(examples))]
    return [example.photo for example in shuffled[200:] if example.photo], replace(duts, examples=shuffled[:200])


def clip_split() -> tuple[list[ClickedClip], Benchmark]:
    "DAVIS train as clips with simulated clicks, and every sixth clip with its masks."
    davis = open_benchmark(read_settings().data / "DAVIS", "train")
    aside = list(davis.clips)[2::6]
    training = replace(davis, examples=[example for example in davis.examples if example.clip not in aside])
    tuning = replace(davis, examples=[example for example in davis.examples if example.clip in aside])
    return list(benchmark_clips(training)), tuning
