import gc
import weakref

import numpy as np
import pytest

from epr_assets.pipeline.pipeline import releasing_memory


class Model:
    def __init__(self, megabytes):
        self.weights, self.itself = np.ones(megabytes * 2**20, np.uint8), self


@pytest.mark.parametrize(("megabytes", "collected"), [(1, False), (200, True)])
def test_a_model_that_is_left_in_a_cycle_is_collected_if_it_is_large(megabytes, collected):
    gc.disable()
    try:
        with releasing_memory():
            model = weakref.ref(Model(megabytes))
        assert (model() is None) == collected
    finally:
        gc.enable()
