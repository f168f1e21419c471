"""The GPU as one of an older architecture."""

import functools
import os
from unittest import mock

import pytest
from xkern.backends.cuda import CudaBackend
from xkern.backends.cuda.architectures import parse

from xkern.runtime.devices import find_device


@functools.cache
def built_for(arch):
    own = find_device("cuda:0")
    if arch == "native":
        return own
    if parse(arch) > parse(own.arch):
        pytest.skip(f"no GPU that runs {arch}")
    with mock.patch.dict(os.environ, XKERN_CUDA_ARCH=arch):
        return CudaBackend().detect()[0]
