from xkern.testing.suite import *

device = device_fixture("cpu")
