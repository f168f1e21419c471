// The device primitives: all that differs between chips. A backend supplies them, in namespace xk,
// as <backend/primitives.h>; everything else under xk/ and kernels/ is written over them.
//
// Execution. A wave is the lanes that run in step: a warp or a wavefront.
//   XK_ENTRY(name, Kernel)      defines the extern "C" kernel that calls Kernel::run(params), with
//                               Kernel::Params, Kernel::Threads and Kernel::BlocksPerUnit
//   constexpr int Lanes
//   int thread_index(), int lane_index(), int wave_index(), u32 block_index()
//   u8* shared_memory()         the launch's dynamic shared memory, aligned to 1024 bytes
//   void sync_block()           a barrier that also orders the block's shared memory accesses
//   void wait_for_earlier_kernels()   must precede global memory accesses if the launch says
//                                     `starts_early`
//   void let_next_kernel_start()
//
// Global memory, as one access of up to 16 bytes that is aligned to its size.
//   V load_global(const V*), void store_global(V*, const V&)
//   void prefetch_global(const void*)   may fill the last-level cache, even ahead of earlier
//   kernels
//
// Copies to shared memory. The functions need only be declared where AsyncCopy is false.
//   constexpr bool AsyncCopy
//   void copy_async(void* shared, const void* global, int bytes)   reads `bytes`, writes a Chunk
//                                                                  that is zero after them
//   void copy_word_async(void* shared, const void* global)
//   void commit_copies()        closes a group of copies
//   void wait_copies<Pending>() waits until at most Pending of this lane's groups are in flight
//
// Exchanges between lanes. Every lane of the wave must make the call.
//   u32 shuffle(u32 value, int lane)    the value of a lane from 0 to Lanes - 1
//   u32 shuffle_xor<Mask>(u32 value)    the value of lane `lane_index() ^ Mask`
//
// Messages in a cluster: a power of two of neighbouring blocks that run together. A chip without
// them includes <xk/no_cluster.h>. <xk/reduce.h> has the friendlier ClusterExchange.
//   constexpr bool Clusters
//   void open_inbox(u64* shared, u32 bytes)   every thread, once: the block will be sent `bytes`
//   void wait_for_open_inboxes()              every thread, once, before any of them sends
//   void send_to_block(u32 rank, u64* inbox, u32* shared, u32 word)   to those places in that block
//   void send_to_block(u32 rank, u64* inbox, Chunk* shared, const Chunk&)
//   void wait_for_inbox(u64*)                 until all the bytes are there
//
// Functions of float, within two last places. Subnormal numbers may be taken and given as zero.
// <xk/math.h> adds those of double.
//   exp_base2(x), reciprocal(x)
//   log_base2(x)                    near 1, within 2^-22
//   maximum(a, b), minimum(a, b)    exact, subnormals included, and NaN if either is
//
// Arithmetic.
//   float to_float(half), float to_float(bfloat16)
//   u32 pack<T>(float low, float high)    two 16-bit values, rounded to nearest even
//   tfloat32 to_tfloat32(float)           rounded to nearest
//   constexpr bool NativeFp8<T>           whether the next two serve T; any type may be asked about
//   u32 pack_fp8<T>(float, float, float, float)   the first in the lowest byte, rounded to nearest
//                                                 even; saturates, and keeps NaN
//   Vector<float, 4> unpack_fp8<T>(u32)
//   u32 low_halves(u32 a, u32 b), high_halves(a, b)   that half of `a`, below that of `b`
//   u32 multiply_high(u32, u32), u64 multiply_high(u64, u64)
//
// Hints to the compiler, in <backend/hints.h>, which may just include <xk/no_hints.h>.
//
// Matrices.
//   MatrixAtom<A, B = A>        the chip's matrix instruction for these types, as <xk/atom.h>
//                               describes, or ScalarAtom. Only FP8 types differ from each other.
//                               FP8 and tfloat32 are asked for only if Target.matrix_rates has
//                               them.
//   WideningAtom<T, OnlyB>      as MatrixAtom<T>, with maps that suit tiles of bytes, in B or in A
#pragma once

#include <backend/primitives.h>
