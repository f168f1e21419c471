"""A small, checked call for each path through the kernels. test_cases.py says what is missing.

Arrays fill their allocations, so that a memory checker sees any access outside them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from xkern.backends.cuda.sm90.config import Config

import xkern as xk
from tests.stress import checked
from tests.stress.steering import (
    at_any_size,
    boxes,
    hopper_product,
    hopper_tile,
    interleaved,
    no_boxes,
    plan_of,
    planned_by,
    portable,
    portable_product,
    slabs,
    team,
    with_facts,
)
from xkern.plans import matmul as portable_matmul
from xkern.plans import matmul_untiled
from xkern.plans.matmul_tiles import Tile
from xkern.runtime.choice import choose_plan
from xkern.testing import TIGHT, integers, multiply, normal, with_scales
from xkern.testing.suite.test_attention import PER_HEAD, attention, call, operands, quantized
from xkern.testing.suite.test_attention_sequences import (
    Cache,
    check_packed,
    mla,
    offsets_of,
    paged,
    tokens_of,
)
from xkern.testing.suite.test_copy import coins, copy, counted
from xkern.testing.suite.test_quantize import quantize, varied
from xkern.testing.suite.test_reduce import allreduce, reduce
from xkern.testing.suite.test_softmax import softmax

BF16, E4M3, E5M2, F32 = "bfloat16", "float8_e4m3fn", "float8_e5m2", "float32"
TURNED = TIGHT._replace(order=(-1, -2))
SHIFTED = TIGHT._replace(offset=1)
GAPS = TIGHT._replace(pitch="odd")
BLOCKS = (1, 128), (128, 128)


class Case(NamedTuple):
    call: Callable  # Of a device.
    planner: Callable = choose_plan
    arch: str = "native"  # Or an older one, whose code the GPU runs as PTX.
    # Whether a load or a download reaches into the unwritten padding of a line. Those values are
    # dropped, but initcheck cannot know that, and so leaves the case out.
    loads_padding: bool = False

    def plan(self, target):
        return plan_of(self.call, target, self.planner)

    def run(self, device, adapt=lambda plan: plan):
        with xk.use(device), planned_by(lambda *problem: adapt(self.planner(*problem))):
            self.call(device)


def product(m, n, k, types=(BF16, BF16), blocks=((), ()), bias=None, **options):
    """A block of () is no scales. With the shape of a `bias` comes the rest of an epilogue."""

    def run(device):
        a, b = integers((m, k), types[0], seed=1), integers((k, n), types[1], seed=2)
        a, b = (x if by == () else with_scales(x, by) for x, by in zip((a, b), blocks, strict=True))
        given = {"layout": (TIGHT, TURNED), "out": TIGHT, "out_dtype": BF16, **options}
        if bias:
            given.update(bias=integers(bias, BF16), c=integers((m, n), F32), activation="gelu")
        multiply(device, a, b, **given)

    return run


def hopper(config, *shape, units=4, **options):
    return Case(product(*shape, **options), with_facts(hopper_product(config), units=units))


def tiled(tile, *shape, splits=1, **options):
    config = portable_matmul.Config(Tile(*tile), splits)
    return Case(product(*shape, **options), portable_product(config))


def untiled(patch, *shape, **options):
    return Case(product(*shape, **options), portable_product(matmul_untiled.Config(*patch)))


def with_a_tiny_scale(device):
    """In one row, so that one wave alone holds it."""
    a = with_scales(integers((64, 256), E4M3, seed=1), BLOCKS[0])
    b = with_scales(integers((256, 64), E4M3, seed=2), BLOCKS[1])
    a.scale[20] *= 2.0**-70
    multiply(device, a, b, (TIGHT, TURNED), TIGHT, F32)


FP8 = {"types": (E4M3, E4M3)}
WEIGHTS = {"types": (BF16, E4M3), "blocks": ((), (128, 128))}
RELAYING = portable_product(portable_matmul.Config(Tile(64, 64, 64, 2, 2), relaid=(True, True)))
FLOATS = {"types": (F32, F32), "out_dtype": F32}
DOUBLES = {"types": ("float64", "float64"), "out_dtype": "float64"}

PORTABLE_PRODUCTS = {
    "ring of chunks": tiled((128, 128, 32, 2, 2), 130, 136, 200),
    "elements": Case(product(33, 65, 71, bias=(33, 65)), portable),
    "relaid": Case(product(70, 65, 192, layout=(SHIFTED, TURNED)), RELAYING),
    "relaid with padding": Case(product(70, 65, 171), RELAYING, loads_padding=True),
    "words": tiled((64, 64, 64, 2, 2), 70, 66, 332, layout=(TIGHT, TIGHT)),
    "steps shared in a cluster": tiled((32, 32, 64, 2, 2, 1, 4), 40, 34, 1100, bias=(34,)),
    "split with sums of a": tiled((64, 64, 64, 2, 2), 72, 136, 840, splits=3, operand="a"),
    "sums of b": tiled((64, 64, 64, 2, 2), 136, 72, 200, operand="b", layout=(TURNED, TIGHT)),
    "transposed bytes": Case(
        product(70, 80, 400, ("int8", "int8"), layout=(TIGHT, TIGHT), out_dtype="int32"), portable
    ),
    "row scales past M": Case(product(33, 40, 64, blocks=((1, None), (None, 1)), **FP8), portable),
    "scales by steps": Case(product(70, 140, 1424, blocks=BLOCKS, **FP8), portable),
    "scales by elements": Case(product(40, 50, 70, blocks=((2, 7), (50, 3)), **FP8)),
    "float64": Case(product(40, 70, 90, **DOUBLES)),
    "doubles read ahead": tiled((64, 64, 16, 2, 2), 70, 72, 90, **DOUBLES),
    "floats as doubles, by elements": tiled((32, 32, 32, 2, 2), 40, 37, 131, **FLOATS),
    "patches along k": untiled((4, 4, 8, 64), 3, 37, 2056),
    "patches along rows": untiled((2, 4, 1, 16, 16), 2, 72, 201, layout=(TIGHT, TIGHT), **FLOATS),
    "teams of waves": tiled((16, 32, 256, 1, 1, 8), 5, 70, 2320, **WEIGHTS),
    "teams in a cluster": tiled((32, 128, 128, 1, 4, 2, 4), 20, 140, 2320, **WEIGHTS),
    "no asynchronous copies": Case(product(70, 72, 328), arch="sm_75"),
}

HOPPER_PRODUCTS = {
    "held stores": hopper(Config(128, 256), 260, 520, 328, units=2),
    "staged stores": hopper(Config(192, 176), 200, 357, 136, units=2, out=SHIFTED),
    "epilogue": hopper(Config(128, 96), 140, 200, 136, units=2, bias=(200,), out_dtype=F32),
    "c read ahead": hopper(Config(128, 96), 140, 202, 136, units=2, c=integers((140, 202), BF16)),
    "column stores": hopper(Config(64, 96, transposed=True), 100, 136, 200, units=2),
    "thin": hopper(Config(64, 64, overlaps=True), 5, 200, 1032),
    "pairs": hopper(Config(128, 128, 2, 1), 270, 136, 456, units=2, layout=(TURNED, TIGHT)),
    "clusters of eight": hopper(Config(64, 64, 4, 2), 270, 100, 904),
    "splits in a cluster": hopper(Config(64, 64, cluster_splits=3), 70, 75, 520, bias=(70, 1)),
    "eight splits in a cluster": hopper(Config(64, 64, cluster_splits=8), 23, 75, 1096),
    "splits in scratch": hopper(Config(64, 64, 1, 2, splits=9), 70, 100, 1224),
    "splits in scratch with padding": hopper(
        Config(64, 64, 1, 2, splits=9), 70, 101, 1224
    )._replace(loads_padding=True),
    "sums by turns": hopper(Config(64, 64, splits=2), 72, 140, 456, operand="a"),
    "int8": hopper(Config(64, 64), 70, 70, 400, types=("int8", "int8"), out_dtype="int32"),
    "promoting": hopper(
        Config(128, 256), 130, 264, 400, units=2, blocks=(None, (None, 100)), **FP8
    ),
    "row scales past M": hopper(Config(64, 64), 33, 40, 64, blocks=((1, None), (None, 1)), **FP8),
    "block scales": hopper(Config(128, 128, 2, 1), 270, 140, 912, units=2, blocks=BLOCKS, **FP8),
    "a tiny scale": Case(with_a_tiny_scale, hopper_product(Config(64, 64))),
    "column scales": hopper(Config(64, 64), 70, 70, 400, blocks=((1, 128), (128, 1)), **FP8),
    "three pieces": hopper(Config(64, 64), 70, 70, 261, **FLOATS),
    "tiles that move back": hopper(Config(64, 64, 2, 2), 136, 168, 200),
    "tf32 from registers": hopper(
        Config(64, 64), 72, 70, 204, layout=(TURNED, TURNED), precision="fast", **FLOATS
    ),
    "weights from registers": hopper(Config(64, 32, transposed=True), 20, 200, 528, **WEIGHTS),
    "few rows": Case(product(3, 170, 1664, **WEIGHTS), with_facts(units=2)),
    "few rows in teams": Case(product(13, 31, 1728, bias=(31,)), with_facts(units=3)),
}


def summed(shape, axis=-1, dtype=F32, view=TIGHT, op="sum"):
    return lambda device: reduce(device, integers(shape, dtype), op, axis, view, TIGHT)


def softened(shape, dtype=BF16, view=TIGHT, **options):
    return lambda device: softmax(device, normal(shape, dtype), view, TIGHT, **options)


def shared(shape, width, dtype=F32):
    return lambda device: allreduce(device, integers(shape, dtype), "sum", width, TIGHT, TIGHT)


def _is_plain(each):
    return each.runs == 1 and not (each.stashed or each.packed_lines or each.relayed)


RUNGS = {
    "lanes": team(lambda each: _is_plain(each) and 1 < each.members <= 8 and each.cluster == 1),
    "waves": team(lambda each: _is_plain(each) and each.members > 32 and each.cluster == 1),
    "cluster": team(lambda each: _is_plain(each) and each.members > 32 and each.cluster > 1),
    "two launches": team(lambda each: each.runs > 1),
}
PACKED = team(lambda each: each.packed_lines)
STASHED = team(lambda each: each.stashed and each.cluster == 1 and not each.parts)
IN_STRIPS = team(lambda each: each.parts)
BANDED = at_any_size("fold_bands._LEAST_BYTES")
OVERLAPPING = boxes(lambda each: each.boxes.overlap_axis is not None)
RELAYED = team(lambda each: each.relayed)


def _on_each_rung(name, make, axis):
    """`make` takes a shape, whose `axis` is folded."""
    lengths = {"lanes": 24, "waves": 1000, "cluster": 5000, "two launches": 9000}
    return {
        f"{name} over {rung}": Case(make((3, length + 8) if axis else (length + 1, 8)), RUNGS[rung])
        for rung, length in lengths.items()
    }


FOLDS = {
    **_on_each_rung("sums of rows", summed, 1),
    **_on_each_rung("sums of columns", lambda shape: summed(shape, 0), 0),
    **_on_each_rung("softmax of rows", lambda shape: softened(shape, F32), 1),
    **_on_each_rung("softmax of columns", lambda shape: softened(shape, F32, axis=0), 0),
    "ragged rows": Case(summed((5, 1001), dtype=BF16, op="absmax")),
    "a few odd axes": Case(summed((5, 3, 7, 9), (0, 2))),
    "odd axes over a cluster": Case(summed((301, 2, 67), (0, 2))),
    "ragged chunks of columns": Case(summed((300, 21), 0), team(lambda each: each.width > 1)),
    "short columns": Case(summed((2, 3, 601), 1), team(lambda each: each.short_lines)),
    "odd columns": Case(summed((300, 7), 0, "int32", op="max")),
    "bands of joined rows": Case(summed((2, 30001, 3), 1), BANDED),
    "bands in strips": Case(summed((2, 101, 1401), 1), BANDED),
    "runs": Case(shared((2, 9001), 4000)),
    "stashed rows": Case(softened((2, 9000)), STASHED),
    "stashed columns": Case(softened((1100, 16), axis=0), STASHED),
    "stashed weights": Case(softened((2, 9000), softcap=3.0), STASHED),
    "strips of odd columns": Case(softened((2, 1100, 135), axis=1), IN_STRIPS),
    "strips of doubles": Case(softened((1100, 75), "float64", axis=0), IN_STRIPS),
    "strips of kept weights": Case(softened((1100, 75), axis=0, softcap=3.0), IN_STRIPS),
    "slabs of odd columns": Case(softened((3, 301, 13), axis=1), slabs()),
    "slabs of long columns": Case(softened((2, 2001, 13), axis=1), slabs()),
    "relayed rows": Case(softened((3, 20001)), RELAYED),
    "a relay that folds and writes at once": Case(
        softened((3, 20001), F32), with_facts(RELAYED, cache_bytes=2**18)
    ),
    "the largest cluster": Case(
        softened((2, 70000)), team(lambda each: each.stashed and each.cluster == 16)
    ),
    "float64": Case(softened((3, 501), "float64", log=True, scale=-1.0)),
    "stashed float64": Case(softened((2, 3001), "float64"), STASHED),
    "packed float64": Case(softened((300, 13), "float64"), PACKED),
    "packed rows": Case(softened((700, 21), view=SHIFTED), PACKED),
    "packed rows with gaps": Case(summed((700, 21), view=TIGHT._replace(steps=(3, 1))), PACKED),
    "packed runs": Case(shared((9, 301), 45), PACKED),
    "aligned strips": Case(softened((1100, 144), axis=0), IN_STRIPS),
    "boxes of whole matrices": Case(softened((90, 19, 19), axis=1), boxes()),
    "boxes of short lines": Case(softened((2, 3, 4601), axis=1), boxes()),
    "boxes that overlap": Case(softened((45, 701), view=TURNED, axis=0), OVERLAPPING),
    "boxes in a cluster": Case(
        softened((75, 1001), F32, TURNED), boxes(lambda each: each.boxes.cluster == 4)
    ),
    "boxes that a block holds": Case(
        softened((75, 301), view=TURNED), boxes(lambda each: each.team == "Block")
    ),
    "boxes of sums": Case(
        summed((45, 12, 35), 1, view=TIGHT._replace(order=(-1, -2, -3))), boxes()
    ),
    "boxes in three launches": Case(softened((9001, 21), axis=0), boxes(whole_lines=False)),
}


def copied(shape, into=None, view=TIGHT, out=TIGHT, **options):
    return lambda device: copy(device, counted(shape), into, view, out, TIGHT, **options)


def scaled(shape, block, view=TIGHT, out=TIGHT):
    return lambda device: quantize(device, varied(shape), block, view, out, TIGHT)


def both_ways(shape, **options):
    return lambda device: checked.quantize_with_transpose(device, varied(shape), TIGHT, **options)


def unscaled(shape, block):
    return lambda device: checked.dequantize(
        device, with_scales(normal(shape, E4M3), block), BF16, TIGHT, TIGHT
    )


NARROW = at_any_size("quantize_narrow._LEAST_ELEMENTS")
COPIES = {
    "aligned lines": Case(copied((9, 520))),
    "the tail of a vector": Case(copied((3, 9), (4, 16), fill=7)),
    "misaligned lines": Case(copied((9, 301), view=SHIFTED, out=GAPS)),
    "masked lines": Case(copied((9, 304), lengths=np.arange(0, 360, 40, np.int32), fill=0)),
    "masked elements": Case(copied((9, 301), where=coins((9, 301)))),
    "masked lines as one": Case(copied((1001, 67), lengths=np.arange(1001) % 70, fill=0)),
    "padded spans": Case(copied((530001, 3), (530001, 4), fill=7)),
    "aligned tiles": Case(copied((232, 240), view=TURNED)),
    "overlapping tiles": Case(copied((131, 261), (132, 261), TURNED, fill=7)),
    "narrow tiles": Case(copied((3, 2100), view=TURNED)),
    "spans into lines": Case(copied((33, 2101), view=TURNED)),
    "lines into spans": Case(copied((2101, 33), view=TURNED)),
    "spans of whole matrices": Case(copied((70, 33, 35), view=TURNED)),
    "spans along two axes": Case(copied((1301, 300, 11), view=TIGHT._replace(order=(-1, -2, -3)))),
    "padded boxes": Case(copied((131, 261), (133, 263), TURNED, fill=7), OVERLAPPING),
    "masked boxes": Case(copied((131, 261), view=TURNED, where=coins((131, 261)), fill=0), boxes()),
    "scaled boxes": Case(unscaled((3, 301, 7), (128, 1)), boxes()),
    "quantized boxes": Case(scaled((3, 301, 77), (128, 32), TURNED), boxes()),
    "conversion": Case(
        lambda device: checked.convert(
            device, normal((9, 301), F32), E5M2, 3.0, view=TIGHT, out=TIGHT
        )
    ),
    "conversion by spans": Case(
        lambda device: checked.convert(
            device, normal((33, 2101), F32), E5M2, 3.0, view=TURNED, out=TIGHT
        )
    ),
    "a scale for a run": Case(unscaled((9, 304), (1, 128))),
    "scaled lines as one": Case(unscaled((517, 129), (1, 128))),
    "a scale for each element": Case(unscaled((9, 301), (None, 1))),
    "bands that share scales": Case(unscaled((3, 301, 77), (128, 1))),
    "bands that share a mask": Case(copied((3, 301, 77), where=coins((3, 1, 77)))),
    "short scaled lines as one": Case(unscaled((3301, 21), (3, 5))),
    "quantized rows": Case(scaled((5, 1001), (1, None))),
    "relayed quantized rows": Case(scaled((3, 20001), (1, None)), RELAYED),
    "flat quantized runs": Case(scaled((70, 301), (1, 32))),
    "flat runs inside a chunk": Case(scaled((70, 131), (1, 128))),
    "quantized columns": Case(scaled((1100, 24), (None, 1)), STASHED),
    "odd quantized columns": Case(scaled((1104, 135), (None, 1)), IN_STRIPS),
    "quantized slabs": Case(scaled((3, 1101, 12), (None, 1)), slabs()),
    "interleaved rows": Case(copied((11, 8208), where=coins((1, 8208))), interleaved),
    "quantized tiles": Case(scaled((136, 272), (128, 128))),
    "wide quantized tiles": Case(scaled((70, 301), (2, 32))),
    "tall quantized tiles": Case(scaled((521, 70), (128, 1), out=TURNED)),
    "narrow tiles both ways": Case(both_ways((604, 28))),
    "low quantized tiles": Case(scaled((12, 774), (128, 128))),
    "a tall matrix both ways": Case(both_ways((1003, 36)), NARROW),
    "a wide matrix both ways": Case(both_ways((36, 1003)), NARROW),
    "an odd, tall matrix both ways": Case(both_ways((1003, 39)), NARROW, loads_padding=True),
    "an odd, wide matrix both ways": Case(both_ways((39, 1003)), NARROW, loads_padding=True),
    "aligned tiles both ways": Case(both_ways((144, 272))),
    "ragged tiles both ways": Case(both_ways((132, 260))),
    "odd tiles both ways": Case(both_ways((131, 261)), loads_padding=True),
    "one scale both ways": Case(both_ways((144, 272), block=None), with_facts(cache_bytes=2**16)),
    "clusters of tiles both ways": Case(both_ways((900, 252)), with_facts(cache_bytes=0)),
    "clusters of aligned tiles": Case(both_ways((900, 256)), with_facts(cache_bytes=0)),
    "clusters of whole rows": Case(
        scaled((256, 637), (128, 128)), with_facts(no_boxes, cache_bytes=0)
    ),
    "scales first": Case(scaled((40, 70), (3, 5))),
}


def attended(*sizes, fp8=False, **options):
    def run(device):
        arrays = operands(*sizes)
        arrays = [quantized(x, block=PER_HEAD) for x in arrays] if fp8 else arrays
        attention(device, *arrays, TIGHT, **options)

    return run


def packed(lengths, heads=1):
    def run(device):
        offsets = offsets_of(lengths, start=3)
        x, given = normal((offsets[-1], heads, 64), BF16), {"causal": True}
        out, lse = call(
            xk.attention,
            device,
            (x, x, x),
            64,
            TIGHT,
            q_offsets=offsets,
            kv_offsets=offsets,
            **given,
        )
        check_packed(out, lse, x, offsets, lambda at: [tokens_of(x, offsets, at)] * 2, **given)

    return run


def over_pages(lengths, tokens, heads=(4, 1), dim=64, dtype=BF16, **options):
    def run(device):
        cache = Cache(lengths, 16, *[(heads[1], dim)] * 2, dtype=dtype)
        paged(device, cache, normal((len(lengths), tokens, heads[0], dim), BF16), TIGHT, **options)

    return run


def latent(lengths, heads, **options):
    return lambda device: mla(
        device,
        Cache(lengths, 32, (576,)),
        normal((len(lengths), 1, heads, 576), BF16),
        TIGHT,
        **options,
    )


def on_tile(make, units=2, **wanted):
    return Case(make, with_facts(hopper_tile(**wanted), units=units))


PORTABLE_ATTENTION = {
    "many rows": Case(attended(1, 150, 200, causal=True), with_facts(portable, units=1)),
    "a mask and a cap": Case(attended(1, 40, 150, mask=coins((40, 150)), softcap=2.0), portable),
    "slices of a wide head": Case(attended(1, 20, 100, (1, 1), (250, 256)), portable),
    "fp8": Case(attended(1, 20, 150, fp8=True), portable),
    "packed": Case(packed([70, 0, 1, 33]), portable),
    "split pages": Case(over_pages([700, 0, 77], 1, dim=128), portable),
    "pages of words": Case(over_pages([300, 77], 1, (3, 3), 72, E4M3), portable),
    "latent": Case(latent([300, 70], 12), portable),
    "no asynchronous copies": Case(attended(1, 40, 150, causal=True), arch="sm_75"),
}
HOPPER_ATTENTION = {
    "job after job": on_tile(attended(1, 140, 530, (2, 1))),
    "many jobs": on_tile(attended(1, 50, 70, (11, 1))),
    "jobs from a counter": on_tile(attended(1, 270, 400, (1, 1), (128, 128), causal=True)),
    "queries in shared memory": on_tile(attended(1, 130, 200, (2, 1), (256, 256), softcap=5.0)),
    "three groups": on_tile(attended(1, 200, 500, (2, 1), window=(300, 0)), groups=3),
    "one group of packed heads": on_tile(attended(3, 20, 200, (3, 1)), groups=1, packs=True),
    "split keys": on_tile(attended(1, 40, 900, (1, 1)), units=3, splits=True),
    "a boolean mask": on_tile(attended(2, 140, 300, mask=coins((140, 300)))),
    "a mask to add": on_tile(attended(2, 140, 300, mask=normal((140, 300), BF16))),
    "fp8": on_tile(attended(1, 130, 300, (2, 1), (128, 128), fp8=True)),
    "packed": on_tile(packed([140, 0, 5, 70])),
    "pages": on_tile(over_pages([333, 70], 70, (2, 1), causal=True)),
    "latent": Case(latent([130, 0, 70], 12, softcap=5.0), with_facts(units=1)),
    "split latent": Case(latent([2100, 70], 70), with_facts(units=8)),
}

CASES = {
    f"{family}: {name}": case
    for family, cases in {
        "portable product": PORTABLE_PRODUCTS,
        "hopper product": HOPPER_PRODUCTS,
        "fold": FOLDS,
        "copy": COPIES,
        "portable attention": PORTABLE_ATTENTION,
        "hopper attention": HOPPER_ATTENTION,
    }.items()
    for name, case in cases.items()
}


def names_for(device):
    """Of the cases that a GPU can run."""
    lacking = () if device.arch == "sm_90a" else ("hopper", "cluster")
    return [name for name in CASES if not any(word in name for word in lacking)]
