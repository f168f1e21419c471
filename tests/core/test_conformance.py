"""The suite on a stranger's device, which takes the paths of memory that is not the host's."""

import pytest

from xkern.testing.suite import *

pytestmark = pytest.mark.usefixtures("toy")
device = device_fixture("toy:1")
