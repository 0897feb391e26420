import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded_weights():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    """A folder of trained models and real images, laid out as in docs/benchmarks.md."""
    folder = os.environ.get("GANDENSITY_SHARED")
    if not folder or not Path(folder, "models").is_dir():
        pytest.skip("GANDENSITY_SHARED names no folder of trained models")
    return Path(folder)


@pytest.fixture
def rng():
    return torch.Generator().manual_seed(0)
