"""Runs saved in format 1 keep opening, and keep predicting the same.

The files in `format_1` are never regenerated: a change that breaks them needs a new format and a way to read this one.
Both were trained on generated scenes. The image run stores its encoder; the video run holds heads alone.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from tiny import TASKS, plain_cpu  # noqa: F401

from wsod_explore import load_model
from wsod_explore.data.masks import read_map
from wsod_explore.data.photos import read_photo
from wsod_explore.models.encoders import load_encoder

FOLDER = Path(__file__).parent / "format_1"


def stand_in_encoder():
    "A ViT whose weights come from a formula, in place of pretrained ones."
    encoder = load_encoder("test_vit", pretrained=False).requires_grad_(False)
    for name, parameter in encoder.named_parameters():
        waves = (torch.arange(parameter.numel()) ** 2 % 1009).double().sin().view(parameter.shape)
        parameter.copy_(0.05 * waves + ("norm" in name and name.endswith("weight")))
    return encoder


def predictions(task):
    photos = [read_photo(FOLDER / f"frame_{index}.png") for index in range(2)]
    model = load_model(FOLDER / task, encoder=stand_in_encoder() if task == "video" else None)
    assert model.run.describe()["format"] == 1 and model.run.history()[0]["epoch"] == 1
    return np.hstack(list(model.predict_photos(photos) if task == "image" else model.predict_frames(photos)))


@pytest.mark.parametrize("task", TASKS)
def test_a_format_1_run_predicts_what_it_did(task):
    expected = read_map(FOLDER / f"{task}_maps.png") / 255
    assert np.ptp(expected) > 0.3
    assert np.abs(predictions(task) - expected).max() < 0.01
