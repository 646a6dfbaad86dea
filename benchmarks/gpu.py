"""The CPU groups' rows at the papers' sizes."""

from benchmarks.bench import Bench
from benchmarks.labels import pamr_row
from benchmarks.losses import loss_row
from benchmarks.report import Results, Row, Target
from benchmarks.runs import cold_and_again
from benchmarks.steps import image_step, video_step


def _within(row: Row, milliseconds: float, gibibytes: float | None = None) -> Results:
    yield row
    yield Target(f"GPU: {row.work}", 1000 * row.cost.seconds, milliseconds, " ms", at_most=True)
    if gibibytes:
        yield Target(f"GPU: {row.work}, memory", row.cost.memory / 2**30, gibibytes, " GiB", at_most=True)


def gpu(bench: Bench) -> Results:
    yield from _within(pamr_row(bench, *bench.pick((25, 256), (2, 32))), 1.5)
    yield from _within(loss_row(bench, "Gated CRF", *bench.pick((48, 224), (2, 32))), 0.5, 0.5)
    yield from _within(image_step(bench, "paper", *bench.pick((25, 50), (2, 2))), 21, 7.35 / 2)
    yield (row := video_step(bench, "paper", *bench.pick((8, 25), (1, 2))))
    yield Target(f"GPU: {row.work}, against eager fp32", row.speedup, 3, "x")
    cold, again = cold_and_again(bench, bench.pick(2000, 2))
    yield from (cold, again)
    yield Target("GPU: `quick` on 2,000 photos, labels included", cold.cost.seconds, 60, " s", at_most=True)
