"""A seeded walk over an op's calls, which compiles a bounded number of kernels.

A *form* fixes what is compiled into a kernel: the types and most options. Its calls differ in
values and sizes, and a few choices of layout and magnitude change from each to the next. A call
that would need more new kernels than its form may have is not made, and the walk steps back.
"""

import math
import random

import numpy as np

import xkern as xk
from tests.stress.steering import Stopped, planned_by
from xkern.runtime.choice import choose_plan
from xkern.testing import ROWS, TIGHT, Placement

KERNELS_OF_A_FORM = 3  # Or as many as its first call needs.
_PATIENCE = 15  # Each time that so many are refused for every call wanted, it may have one more.
_CHANGED_SHARE = 0.15
_MAGNITUDES = (1, 2, 6, 20, 20, 70, 70, 200, 700, 3000, 20000)


class Draw:
    """The source of one call's arguments."""

    def __init__(self, seed, form, call, kept):
        self._seed, self._form = seed, form
        self.random = random.Random(f"{seed} {form} {call}")
        self.fixed = {}
        self.kept = {name: x for name, x in kept.items() if self.random.random() > _CHANGED_SHARE}
        self.shapes = []

    def form(self, name, values):
        """One value for all the form's calls. Successive forms take every value in turn."""
        values = list(values)
        lap, turn = divmod(self._form, len(values))
        random.Random(f"{self._seed} {name} {lap}").shuffle(values)
        return self.fixed.setdefault(name, values[turn])

    def often(self, name, values):
        """Usually the value that the call before had."""
        return self.kept.setdefault(name, self.any(values))

    def any(self, values):
        return self.random.choice(list(values))

    def seed(self):
        return self.random.getrandbits(30)

    def coins(self, shape):
        return np.asarray(np.random.default_rng(self.seed()).random(shape) < 0.7)

    def extents(self, names, most, least=1):
        """One for each name. Their product is about `most` at most."""
        sizes = {name: self.often(name, _MAGNITUDES) for name in names}
        while math.prod(sizes.values()) > most:
            sizes[max(sizes, key=sizes.get)] //= 2
        shape = []
        for name, size in sizes.items():
            size = round(size * self.random.uniform(0.6, 1.4))
            if self.often(f"whole chunks along {name}", [True, False]) and size > 8:
                size += -size % 16
            shape.append(least if self.random.random() < 0.01 else max(1, size))
        self.shapes.append(shape)
        return tuple(shape)

    def shape(self, most, ranks=(1, 2, 2, 2, 3, 4), least=1):
        return self.extents("wxyz"[-self.often("rank", ranks) :], most, least)

    def view(self, name):
        anyhow = Placement(
            order=tuple(self.random.sample([-3, -2, -1], 3)),
            steps=tuple(self.random.choices([1, 1, 1, -1, 2, -3], k=3)),
            pitch=self.any(["aligned", "odd", "dense"]),
            offset=self.any([0, 0, 1, 2, 4]),
        )
        turned = self.any([ROWS, TIGHT])._replace(order=(-1, -2))
        return self.often(f"view of {name}", [ROWS, TIGHT, turned, anyhow, anyhow])


class Walk:
    """`call(device, draw)` makes a call and checks it. Plans are made for `target`."""

    def __init__(self, call, device, seed, target=None):
        self.call, self.device, self.seed = call, device, f"{seed} {call.__name__}"
        self.target = target or device.target
        self.kernels = set()

    def through(self, form, calls):
        """Yields the draw of each call that was made."""
        kept, made, refused, allowed = {}, 0, 0, len(self.kernels) + KERNELS_OF_A_FORM
        for attempt in range(50 * calls):
            draw = Draw(self.seed, form, attempt, kept)
            try:
                self._make(draw, allowed if made else math.inf)
            except Stopped:
                refused += 1
                allowed += refused % (_PATIENCE * calls) == 0
                continue
            except Exception as error:
                told = f"form {form}, attempt {attempt}: {draw.shapes} {draw.fixed} {draw.kept}"
                raise AssertionError(told) from error
            allowed = max(allowed, len(self.kernels))
            yield draw
            kept, made = draw.kept, made + 1
            if made == calls:
                return
        raise AssertionError(f"only {made} calls of form {form} keep to its kernels")

    def _make(self, draw, allowed):
        # On fewer units, small arrays get the plans of large ones.
        units = min(self.target.units, draw.often("units", [math.inf, math.inf, 8]))

        def plan(op, problem, target):
            planned = choose_plan(op, problem, self.target._replace(units=units))
            kernels = self.kernels | {step.kernel.text for step in getattr(planned, "steps", [])}
            if len(kernels) > allowed:
                raise Stopped
            self.kernels = kernels
            return planned if target is self.target else choose_plan(op, problem, target)

        with xk.use(self.device), planned_by(plan):
            self.call(self.device, draw)
