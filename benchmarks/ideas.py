"""What the last lessons' ideas pay: `python -m benchmarks.ideas RUNS [TABLE ...]` writes to datasets/measured."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.splits import clip_split, photo_split
from wsod_explore.data.benchmarks import open_benchmark
from wsod_explore.data.training_sets import benchmark_clips
from wsod_explore.metrics.protocols import Scores, score_clips, score_maps
from wsod_explore.metrics.tables import score_benchmark
from wsod_explore.settings import read_settings, shipped
from wsod_explore.training.evidence import Evidence, clicks_on_prediction, clicks_spread, prediction_crf
from wsod_explore.training.features import FeatureStore, working_photo
from wsod_explore.training.models import load_model
from wsod_explore.training.recipes import IMAGE_RECIPES, VIDEO_RECIPES
from wsod_explore.training.runs import read_tensors
from wsod_explore.training.shots import ShotPreparer, pieces
from wsod_explore.training.video import train_video

Rows = Iterator[dict[str, Any]]
MOTION_STILLS = 600


def _row(scores: Scores, f_name: str, **names: str) -> dict[str, Any]:
    return names | {name: round(getattr(scores, name), 4) for name in ("s_measure", f_name, "mae")}


def second_round(runs: Path) -> Rows:
    "The shipped image heads after each round, and the labels between them. Nothing is sharpened by PAMR."
    first, second = load_model(), load_model()
    first.load_weights(
        read_tensors(first.run.folder / f"epochs/{IMAGE_RECIPES['best'].rounds[0].epochs:04}.safetensors")[0]
    )
    first.refine = second.refine = False
    first.store = FeatureStore(first.encoder.name)  # Its adapters are still zero.
    ways = {
        "first round": lambda seen: seen.prediction,
        "its closer look": lambda seen: seen.closer_prediction,
        "that, after a dense CRF": prediction_crf,
        "second round": lambda seen: second.predict(seen.photo),
    }
    frames = open_benchmark(read_settings().data / "DAVIS", "train").examples[4::11]
    for name, examples in {"DUTS-TR photos": photo_split()[1].examples, "DAVIS train frames": frames}.items():
        pairs = [
            (Evidence(working_photo(e.photo), first.store, 0, teacher=first), e.read_mask())
            for e in examples
            if e.photo
        ]
        for way, look in ways.items():
            scores = score_maps(((look(seen), mask) for seen, mask in pairs), weighted=False)
            yield _row(scores, "f_adaptive", data=f"{len(pairs)} {name}", map=way)


def clip_labels(runs: Path) -> Rows:
    "The labels of the held-out clips, cut at one half."
    tuning, preparer = clip_split()[1], ShotPreparer(VIDEO_RECIPES["best"], load_model(video=True))
    shots = [shot for piece in pieces(list(benchmark_clips(tuning)), None, None) if (shot := preparer.shot(piece))]
    masks = [[example.read_mask() for example in clip] for clip in tuning.clips.values()]
    for name, maker in {"spread clicks": clicks_spread, "with a second opinion": clicks_on_prediction}.items():
        labels = ([(label > 0.5).astype(np.float32) for label in maker(shot)] for shot in shots)
        clips = (zip(found, true, strict=True) for found, true in zip(labels, masks, strict=True))
        yield _row(score_clips(clips, weighted=False), "f_max", label=name)


def still_motion(runs: Path) -> Rows:
    "`quick`, with and without imagined flow for its stills, on the held-out clips."
    (clips, tuning), quick, best = clip_split(), VIDEO_RECIPES["quick"], VIDEO_RECIPES["best"]
    duts, chosen = open_benchmark(read_settings().data / "DUTS-TR"), set(photo_split()[0][:MOTION_STILLS])
    stills = list(benchmark_clips(replace(duts, examples=[e for e in duts.examples if e.photo in chosen])))
    recipes = {
        "blank or borrowed, as in quick": quick,
        "mostly imagined, as in best": replace(
            quick, imagined_motion=best.imagined_motion, borrowed_motion=best.borrowed_motion
        ),
    }
    for number, (name, recipe) in enumerate(recipes.items()):
        model = train_video(clips, runs / str(number), recipe, stills=stills, overwrite=True, quiet=True)
        model.cache_features()
        yield _row(score_benchmark(model, tuning, weighted=False), "f_max", flow=name)


TABLES = {table.__name__: table for table in (second_round, clip_labels, still_motion)}

if __name__ == "__main__":
    for name in sys.argv[2:] or TABLES:
        table = pd.DataFrame(TABLES[name](Path(sys.argv[1])))
        table.to_csv(shipped("datasets") / "measured" / f"{name}.csv", index=False)
        print(table, flush=True)
