"""Scoring arrays and folders, against PySODMetrics."""

import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import py_sod_metrics as peer

from benchmarks.bench import Bench
from benchmarks.measuring import WSOD, time_python
from benchmarks.report import Results, Row, Target
from wsod_explore.data.photos import describe_size, write_map
from wsod_explore.metrics.folders import evaluate
from wsod_explore.metrics.protocols import score_maps
from wsod_explore.views.scores import explore_scores

Pair = tuple[np.ndarray, np.ndarray]


def _pair(bench: Bench, size: tuple[int, int], index: int) -> Pair:
    "A map and a mask. The map is the mask, shifted and blurred, with a little of the photo in it."
    mask, step = bench.mask(size, index), size[1] // 20
    blurred = cv2.blur(np.roll(mask, step, 1).astype(np.float32), (step, step))
    return (230 * blurred + bench.photo(size, index)[..., 1] / 10.2).astype(np.uint8), mask


def _write_pairs(bench: Bench, pairs: Iterable[Pair]) -> tuple[Path, Path]:
    maps, masks = bench.folder(), bench.folder()
    for index, (levels, mask) in enumerate(pairs):
        write_map(maps / f"{index}.png", levels)
        write_map(masks / f"{index}.png", mask)
    return maps, masks


def _peer_scores(pairs: Iterable[Pair], weighted: bool) -> None:
    with warnings.catch_warnings(action="ignore"):  # `Fmeasure` announces its successor.
        measures = [peer.Smeasure(), peer.MAE(), peer.Fmeasure(), peer.Emeasure()]
    measures += [peer.WeightedFmeasure()] * weighted
    for pair in pairs:
        for measure in measures:
            measure.step(*pair)
    for measure in measures:
        measure.get_results()


def _peer_evaluate(maps: Path, masks: Path) -> None:
    read = partial(cv2.imread, flags=cv2.IMREAD_GRAYSCALE)
    _peer_scores(((read(str(file)), read(str(masks / file.name))) for file in maps.iterdir()), True)  # type: ignore[misc]


def _score(bench: Bench, pairs: list[Pair], weighted: bool) -> Row:
    as_bytes = [(levels, mask * np.uint8(255)) for levels, mask in pairs]
    cost, plain = (
        bench.time(partial(score_maps, pairs, weighted)),
        bench.time(partial(_peer_scores, as_bytes, weighted)),
    )
    work = "S, F, E, MAE and weighted F" if weighted else "S, F, E and MAE"
    return Row(work, describe_size(pairs[0][1].shape), cost.per(len(pairs)), "PySODMetrics", plain.per(len(pairs)))


def metrics(bench: Bench) -> Results:
    pairs = [_pair(bench, bench.pick((300, 400), (48, 64)), index) for index in range(bench.pick(24, 2))]
    large = _pair(bench, bench.pick((1080, 1920), (96, 128)), 0)
    for weighted, bound in ((False, 4), (True, 2)):
        yield (row := _score(bench, pairs, weighted))
        yield Target(f"{row.work}, against PySODMetrics", row.speedup, bound, "x")
        yield _score(bench, [large], weighted)
    folders, files = _write_pairs(bench, pairs), f"{len(pairs)} pairs of files"
    plain = bench.time(partial(_peer_evaluate, *folders))
    yield Row("`evaluate`", files, bench.time(partial(evaluate, *folders)), "OpenCV and PySODMetrics", plain)
    yield Row("`explore_scores`, the kernel's part", files, bench.time(partial(explore_scores, *folders)))
    yield Row("`wsod evaluate`, start to end", files, time_python(*WSOD, "evaluate", *folders))
