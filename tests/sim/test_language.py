"""HIP as users write it, and what the compiler makes of each architecture."""

import re
import struct

import numpy as np
import pytest
from xkern.backends.hip import zig
from xkern.backends.sim import intrinsics, runtime, toolchain
from xkern.backends.sim.compiler import HostCompiler

import xkern as xk
from tests.sim.harness import AMD, ARCHITECTURES, kernel, launch
from xkern.plans import Kernel
from xkern.plugin import Target
from xkern.runtime.devices import find_target


def test_parameters_of_several_kinds():
    source = """struct Pair { short a; double b; };
        extern "C" __global__ void test(char c, double* __restrict__ out, Pair pair, float f,
                                        const long long n, bool yes) {
          out[0] = c, out[1] = pair.a, out[2] = pair.b, out[3] = f, out[4] = n, out[5] = yes;
        }"""
    out = np.zeros(6)
    pair = np.array((-2, 0.25), np.dtype("i2,f8", align=True))[()]
    launch(source, np.int8(-1), out, pair, np.float32(1.5), np.int64(2**40), np.True_, block=1)
    assert out.tolist() == [-1, -2, 0.25, 1.5, 2**40, 1]


def test_three_dimensions():
    body = """const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        int* own = out + 7 * (block * blockDim.x * blockDim.y * blockDim.z + thread);
        own[0] = __builtin_amdgcn_workgroup_id_z(), own[1] = __builtin_amdgcn_workgroup_id_y();
        own[2] = __builtin_amdgcn_workgroup_id_x(), own[3] = __builtin_amdgcn_workitem_id_z();
        own[4] = __builtin_amdgcn_workitem_id_y(), own[5] = __builtin_amdgcn_workitem_id_x();
        own[6] = __builtin_amdgcn_readfirstlane(thread);"""
    out = np.zeros((4, 3, 2, 3, 5, 7, 7), np.int32)
    launch(kernel("int* out", body), out, grid=(2, 3, 4), block=(7, 5, 3))
    np.testing.assert_array_equal(out[..., :6], np.moveaxis(np.indices(out.shape[:-1]), 0, -1))
    assert (out[..., 6].reshape(24, 105) == np.arange(105) // 64 * 64).all()


def test_shared_arrays_in_every_form():
    source = """
        __shared__ int outside[4];
        extern __shared__ float dynamic[];
        template <class T> __device__ T* scratch() { static __shared__ T own[4][2]; return own[1]; }
        extern "C" __global__ void test(int* out) {
          __shared__ int a[4], b;
          extern __shared__ __align__(16) unsigned same[][2];
          __shared__ __align__(128) volatile char c[3];
          const int t = threadIdx.x;
          outside[t] = 1, a[t] = 2, b = 3, scratch<int>()[t] = 4, scratch<short>()[t] = 5;
          dynamic[t] = 2, c[t % 3] = 6;
          __syncthreads();
          const int all[] = {outside[3], a[3], b, scratch<int>()[3], scratch<short>()[3], c[2],
                             int(same[1][1] >> 30), int((long)c % 128)};
          out[t] = all[t], out[t + 4] = all[t + 4];
        }"""
    out = np.full(8, -1, np.int32)
    launch(source, out, block=4, shared=16)
    assert out.tolist() == [1, 2, 3, 4, 5, 6, 1, 0]


def test_kernels_are_found_however_they_are_declared():
    source = """
        #define DEFINE(name) extern "C" __global__ void name(int* out) { *out = 1; }
        DEFINE(from_macro)
        namespace inner { extern "C" void __global__ in_namespace(int* out) noexcept { *out = 2; } }
        extern "C" {
        __global__ void declared(int*);
        __launch_bounds__(64) __global__ __attribute__((noinline)) void
        declared(int* out) { *out = sizeof("{;"); }
        }
        template <int N> __global__ void generic(int*) {}
        __global__ void overloaded(int*) {}
        __global__ void overloaded(float*) {}"""
    out = np.zeros(1, np.int32)
    for expected, name in enumerate(["from_macro", "in_namespace", "declared"], 1):
        launch(source, out, name=name)
        assert out[0] == expected
    with pytest.raises(xk.DeviceError, match="no kernel 'generic'; it has: from_macro, in_name"):
        launch(source, out, name="generic")


@pytest.mark.parametrize("around", ["%s", "namespace a { char b = '}'; namespace c::d { %s } }"])
def test_a_parameter_may_have_its_kernels_name(around):
    source, out = 'extern "C" __global__ void test(int* test) { *test = 7; }', np.zeros(1, np.int32)
    launch(around % source, out, block=1)
    assert out == 7


def test_a_compile_error_names_the_line():
    source = 'extern "C" __global__ void\n__launch_bounds__(64) test() {\n  mistake;\n}'
    with pytest.raises(xk.CompileError, match=r"kernel\.hip:3:3: error: .*mistake"):
        launch(source)


def test_a_function_that_is_never_defined():
    with pytest.raises(xk.CompileError, match="absent"):
        launch("__device__ void absent();" + kernel("int", "absent();"), np.int32(0))


def test_has_builtin_knows_clang_and_the_architecture():
    source = """
        #if !__has_builtin(__builtin_expect) || __has_builtin(__builtin_invented)
        #error "clang's own builtins"
        #elif __has_builtin(__builtin_hcu_mmac_f32_16x16x16f16)
        #error "hcu spelling"
        #elif __has_builtin(__builtin_amdgcn_mmac_f32_16x16x16f16)
        #error "amdgcn spelling"
        #else
        #error "no mmac"
        #endif"""
    for arch, expected in {"gfx928": "amdgcn", "gfx936": "hcu", "gfx942": "no mmac"}.items():
        with pytest.raises(xk.CompileError, match=f'error: "{expected}'):
            launch(source, arch=arch)


def test_a_builtin_of_another_architecture_does_not_compile():
    source = kernel("int* out", "*out = __builtin_amdgcn_cvt_pk_fp8_f32(1, 2, 0, false);")
    with pytest.raises(xk.CompileError, match="cvt_pk_fp8_f32"):
        launch(source, arch="gfx90a")


def test_an_operand_that_the_instruction_encodes_must_be_constant():
    body = "extern __shared__ char lds[]; __builtin_amdgcn_ds_read_m32x16f16(lds, t);"
    with pytest.raises(xk.CompileError, match="must be a constant"):
        launch(kernel("", body), arch="gfx928")


def caller(name, signature):
    """A function that passes its own parameters, or constants, on to a builtin."""
    result, _, listed = signature.partition(f" {name}(")
    parameters = re.findall(r"([\w:]+(?:<.*?>)?) ?(\w*)[,)]", listed)
    constants = intrinsics.constants(signature)
    declared = ", ".join(f"{type} p{index}" for index, (type, _) in enumerate(parameters))
    passed = ("0" if each in constants else f"p{i}" for i, (_, each) in enumerate(parameters))
    return f"{result} call{name}({declared}) {{ return {name}({', '.join(passed)}); }}\n"


@pytest.mark.parametrize("arch", AMD)
def test_builtins_are_those_that_clang_builds_for_the_real_chip(arch):
    own, every = intrinsics.signatures(arch), intrinsics.signatures()
    # Pointers and buffers have other types there, so of those builtins only the name is checked.
    callers = {
        name: caller(name, each)
        for name, each in every.items()
        if not re.search(r"\*|Buffer", each)
    }
    options = ["--target=amdgcn-amd-amdhsa", f"-mcpu={arch}", "-nogpulib", "-nogpuinc", "-I."]
    options += ["-flax-vector-conversions=none", "-fno-crash-diagnostics", "-xc++", "-"]

    with zig.workspace(toolchain.own_headers()) as folder:

        def build(names):
            text = "#include <sim/abi.h>\nusing namespace xk_sim;\n" + "".join(
                map(callers.get, names)
            )
            toolchain.run(folder, "clang", "-c", "-oout.o", *options, text=text)

        questions = "".join(f"#if __has_builtin({name})\n{name}\n#endif\n" for name in every)
        claimed = set(toolchain.run(folder, "clang", "-E", "-P", *options, text=questions).split())
        assert claimed >= own.keys()
        build(own.keys() & callers.keys())
        # clang claims some that it then cannot generate code for.
        for name in claimed - own.keys():
            with pytest.raises(xk.CompileError, match=r"Cannot select|not supported"):
                build([name])


@pytest.mark.parametrize(("machine", "elf_machine"), [("aarch64", 183), ("x86_64", 62)])
def test_the_runtime_and_a_kernel_build_for_both_hosts(machine, elf_machine):
    target = Target("sim", "gfx942", HostCompiler("gfx942", machine))
    source = "#include <xk/primitives.h>\n" + kernel("int* out", "*out = *xk::shared_memory();")
    for binary in (runtime.build(machine), Kernel(source, "test").compile(target)):
        assert struct.unpack_from("<4s14xH", binary) == (b"\x7fELF", elf_machine)


def test_architectures_do_not_share_cache_entries():
    identities = {find_target(f"sim:{arch}").compiler.identity() for arch in ARCHITECTURES}
    assert len(identities) == len(ARCHITECTURES)
