"""The time and peak memory of a call or a command."""

import gc
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from statistics import median
from threading import Event, Thread

import psutil
import torch

WSOD = ("-m", "wsod_explore.cli")
MOST_REPEATS, ENOUGH_SECONDS = 25, 0.5


@dataclass
class Cost:
    "Wall-clock seconds and peak bytes."

    seconds: float = 0
    memory: int = 0

    def per(self, count: int) -> "Cost":
        "The cost of one of `count` items that were handled in turn."
        return Cost(self.seconds / count, self.memory)


def clock(device: torch.device) -> float:
    "The time, once `device` has finished its work."
    torch.get_device_module(device).synchronize()
    return time.perf_counter()


@contextmanager
def peak_memory(device: torch.device, interval: float = 0.02) -> Iterator[Cost]:
    "Fills in the block's memory: a GPU's peak of tensors, or the process's growth, sampled every `interval` seconds."
    cost = Cost()
    if device.type == "cuda":
        gc.collect()
        torch.cuda.reset_peak_memory_stats(device)
        yield cost
        cost.memory = torch.cuda.max_memory_allocated(device)
        return
    psutil.heap_trim()  # Otherwise the block reuses what earlier ones freed, and seems to need nothing.
    process, done = psutil.Process(), Event()
    before = process.memory_info().rss

    def sample() -> None:
        finished = False
        while not finished:
            finished = done.wait(interval)
            cost.memory = max(cost.memory, process.memory_info().rss - before)

    sampler = Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield cost
    finally:
        done.set()
        sampler.join()


def time_once(work: Callable[[], object], device: torch.device, interval: float = 0.02) -> Cost:
    "The cost of a single call, with no warm-up."
    with peak_memory(device, interval) as cost:
        start = clock(device)
        work()
        cost.seconds = clock(device) - start
    return cost


def time_repeats(work: Callable[[], object], device: torch.device) -> Cost:
    "The memory of a first call, and the median time of the calls after it."
    memory = time_once(work, device, interval=0.001).memory
    times: list[float] = []
    while len(times) < MOST_REPEATS and sum(times) < ENOUGH_SECONDS:
        start = clock(device)
        work()
        times.append(clock(device) - start)
    return Cost(median(times), memory)


def time_python(*arguments: object, repeats: int = 1) -> Cost:
    "The median time and the peak resident memory of a new Python process."
    command, times, peak = [sys.executable, *map(str, arguments)], [], 0
    for _ in range(repeats):
        start = time.perf_counter()
        child = psutil.Popen(command, stdout=subprocess.DEVNULL)
        while child.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, child.memory_info().rss)
            time.sleep(0.005)
        times.append(time.perf_counter() - start)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, command)
    return Cost(median(times), peak)
