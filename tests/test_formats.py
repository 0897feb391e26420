"""Files written by earlier releases open whole. Never rewrite tests/formats: add a folder for each new version."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import gandensity as gd

FORMATS = Path(__file__).with_name("formats")


def test_version_1(tmp_path):
    folder = shutil.copytree(FORMATS / "v1" / "run", tmp_path / "run")
    expected = json.loads((FORMATS / "v1" / "expected.json").read_text())
    image = gd.load_generator(folder / "generator.safetensors")(torch.tensor([[1.0, -2.0, 0.5]]), 1)
    assert image.flatten().tolist() == pytest.approx(expected["image"], abs=1e-5)
    last = gd.training_report(folder).checkpoints[-1]
    assert [last.legan.log_ratio, last.held_out.value] == pytest.approx(expected["last_checkpoint"])

    images, labels = (torch.arange(4 * 81) % 7 / 8).view(4, 1, 9, 9), [0, 1, 0, 1]
    resumed = gd.train(images, labels, out=folder, recipe=gd.Recipe(**expected["recipe"] | {"steps": 6}))
    assert resumed.at(6).legan.log_ratio == pytest.approx(expected["resumed_log_ratio"], rel=0.01)
