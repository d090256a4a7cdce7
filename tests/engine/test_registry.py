import copy
import pickle

import numpy as np
import pytest

from deepbelief.engine import get_engine, get_numpy_engine
from deepbelief.exceptions import InputError


@pytest.mark.parametrize("double", [False, True])
def test_pickle_and_deepcopy_return_shared_engine(device, double):
    engine = get_engine(device, double)
    assert pickle.loads(pickle.dumps(engine)) is engine
    assert copy.deepcopy(engine) is engine


def test_float32_numpy_engine_unpickles_to_shared_instance():
    engine = get_numpy_engine(np.float32)
    assert pickle.loads(pickle.dumps(engine)) is engine


def test_unknown_device_raises_input_error():
    with pytest.raises(InputError, match=r"`device` must be 'cpu'.*got 'gpu'"):
        get_engine("gpu")


@pytest.mark.torch
def test_unavailable_cuda_device_raises_input_error():
    pytest.importorskip("torch")
    with pytest.raises(InputError, match="`device='cuda:99'` is unavailable"):
        get_engine("cuda:99")
