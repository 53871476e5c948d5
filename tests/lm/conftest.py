from functools import cache

import pytest

from tests.tiny_models import save_tiny_lm, threads


@pytest.fixture(autouse=True)
def one_thread():
    with threads(1):
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return cache(lambda architecture: save_tiny_lm(tmp_path_factory.mktemp(architecture), architecture))
