"""Tensor maps: how TMA sees an operand."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable

from xkern.plans import Field, Operand, Patch
from xkern.plugin import VECTOR_BYTES, Layout

BATCH_RANK = 3
_MAX_STRIDE_BYTES = 2**40
# Any aligned address will do until a call brings the real one.
_PLACEHOLDER = 1 << 20


def can_read(lines: Layout) -> bool:
    """Whether TMA can load an operand as it lies, in lines along its last axis."""
    *batch, (count, pitch), (length, stride) = lines.axes
    steps = [step for _, step in batch if step] + ([pitch] if count > 1 else [])
    return (
        (stride == 1 or length == 1)
        and lines.alignment == VECTOR_BYTES
        and all(
            0 < step * lines.dtype.size < _MAX_STRIDE_BYTES
            and step * lines.dtype.size % VECTOR_BYTES == 0
            for step in steps
        )
    )


class TensorMap(Field):
    """Encoded once, and given a new address only when a call brings one."""

    size = 128
    alignment = 64

    def __init__(
        self, lines: Operand, box_length: int, box_lines: int, box_matrices: int = 1
    ) -> None:
        self.lines = lines
        self.box = (box_length, box_lines, box_matrices, *[1] * (BATCH_RANK - 1))

    def place(self, address: int) -> Iterable[Patch]:
        from ..driver import call, cu

        layout = self.lines.layout
        size = layout.dtype.size
        (length, _), *outer = reversed(layout.axes)
        # TMA takes no stride of 0, so an axis that is broadcast is one long, and is indexed by 0.
        outer = [
            (extent, stride * size) if stride else (1, VECTOR_BYTES) for extent, stride in outer
        ]
        outer += [(1, VECTOR_BYTES)] * (len(self.box) - 1 - len(outer))
        # wgmma would truncate floats to TF32. This way TMA rounds them.
        element = "TFLOAT32" if size == 4 else f"UINT{8 * size}"
        encoded = call(
            cu.cuTensorMapEncodeTiled,
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
            len(self.box),
            _PLACEHOLDER,
            [cu.cuuint64_t(extent) for extent in (length, *(extent for extent, _ in outer))],
            [cu.cuuint64_t(stride) for _, stride in outer],
            [cu.cuuint32_t(extent) for extent in self.box],
            [cu.cuuint32_t(1)] * len(self.box),
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{self.box[0] * size}B"),
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        ctypes.memmove(address, encoded.getPtr(), self.size)
        return [(_GlobalAddress(address), self.lines.address.slot, self.lines.address.offset)]


class _GlobalAddress:
    """That of the tensor map at `address`, which the driver alone knows how to write."""

    __slots__ = ("_current", "_map", "_replace")

    def __init__(self, address: int) -> None:
        from ..driver import cu

        self._map, self._replace = cu.CUtensorMap(_ptr=address), cu.cuTensorMapReplaceAddress
        self._current = 0

    @property
    def value(self) -> int:
        return self._current

    @value.setter
    def value(self, pointer: int) -> None:
        if pointer != self._current:
            (status,) = self._replace(self._map, pointer)
            if status:
                from ..driver import failure

                raise failure("cuTensorMapReplaceAddress", status)
            self._current = pointer
