import numpy as np
import pytest

from ftml.data.datasets import ReadOptions
from ftml.data.images.storing import store_pictures
from ftml.data.uploads import ingest
from tests.fewshot.samples import drawings, folders


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """30 classes of 12 grey pictures, 12 pixels a side."""
    path = tmp_path_factory.mktemp("pictures") / "drawings.safetensors"
    store_pictures(folders(drawings()), path)
    return path


@pytest.fixture(scope="session")
def noisy(tmp_path_factory):
    """80 classes whose pictures say nothing of them in their lower two thirds."""
    pictures = drawings(classes=80, noise=15)
    pictures[:, :, 4:] = np.random.default_rng(1).integers(256, size=pictures[:, :, 4:].shape)
    path = tmp_path_factory.mktemp("pictures") / "noisy.safetensors"
    store_pictures(folders(pictures), path)
    return path


@pytest.fixture(scope="session")
def omniglot(real_data, tmp_path_factory):
    path = tmp_path_factory.mktemp("pictures") / "omniglot.safetensors"
    ingest(sorted((real_data / "omniglot").glob("*.zip")), path, ReadOptions())
    return path
