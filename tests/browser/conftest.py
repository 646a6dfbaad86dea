"""One JupyterLab, one notebook and one kernel for all browser tests.

A test module marks itself `pytest.mark.xdist_group("browser")`, takes the `lab` fixture, and calls
`lab.show("code that displays an explorer")`. `drawn.py` reads what is on the canvases. The kernel's working folder is
`lab.folder`, and it already holds the names in `PRELUDE`.
"""

import pytest

from benchmarks.jupyter_lab import CHROMIUM, open_lab

PRELUDE = """
import numpy as np, torch
from PIL import Image
from wsod_explore.data.samples import sample_photo
from wsod_explore.data.scenes import generate_scene
from wsod_explore.models.encoders import load_encoder
torch.set_num_threads(1)
photo, encoder = sample_photo("chelsea"), load_encoder()
"""


@pytest.fixture(scope="session")
def shared_lab(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("Browser tests need `chromium` on PATH.")
    with open_lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.run(PRELUDE)
        yield lab


@pytest.fixture
def lab(shared_lab):
    "The shared lab. A test fails if a script raised, or if the page asked for anything outside."
    shared_lab.blocked.clear()
    shared_lab.script_errors.clear()
    yield shared_lab
    assert not shared_lab.blocked
    assert not shared_lab.script_errors
