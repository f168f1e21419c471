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
//   void sync_wave()            the same for a wave
//   bool elect_one()            true in one lane of the wave, always the same; all of them must ask
//   void end_thread()           ends this thread, and perhaps its wave; the device stays usable
//   void wait_for_earlier_kernels()   must precede global memory accesses if the launch says
//                                     `starts_early`
//   void let_next_kernel_start()
//
// Global memory, as one access of up to 16 bytes that is aligned to its size.
//   V load_global(const V*), void store_global(V*, const V&)
//   void prefetch_global(const void*)   may fill the last-level cache, even ahead of earlier
//                                       kernels
//
// Atomic updates of global or shared memory, which return the old value and order nothing else.
//   T atomic_add(T*, T)                     of i32, u32 and float
//   T atomic_max(T*, T), atomic_min(T*, T)  of i32 and u32
//   T atomic_replace(T*, T expected, T)     of u32 and u64; changes only what is as expected
// Atomic accesses of a u32 or u64 in global memory, which other blocks see. They too order nothing.
//   T atomic_load(const T*), void atomic_store(T*, T)
//
// Copies to shared memory. A chip without them includes <xk/no_async_copy.h>.
//   constexpr bool AsyncCopy
//   void copy_async(void* shared, const void* global, int bytes)   reads `bytes`, writes a Chunk
//                                                                  that is zero after them
//   void copy_word_async(void* shared, const void* global)   of 4 bytes, or of one double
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
//   void send_to_block(u32 rank, u64* inbox, u64* shared, u64 words)
//   void send_to_block(u32 rank, u64* inbox, Chunk* shared, const Chunk&)
//   void wait_for_inbox(u64*)                 until all the bytes are there
//
// Functions of float, within two last places. Subnormal numbers may be taken and given as zero.
// <xk/math.h> adds those of double.
//   exp_base2(x), reciprocal(x)
//   log_base2(x)                    near 1, within 2^-22
//   fused_multiply_add(a, b, c)     rounded once, of double too
//   magnitude_of(x)                 exact, and of a NaN any NaN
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
//   constexpr bool NativePairFma<T>       whether the next serves the 16-bit T
//   u32 pair_fma<T>(u32, u32, u32)        of both halves, rounded once
//   constexpr bool NativePairBounds       whether the next two exist
//   u32 pair_maximum<T>(u32, u32), pair_minimum<T>(u32, u32)   NaN if either is
//   u32 low_halves(u32 a, u32 b), high_halves(a, b)   that half of `a`, below that of `b`
//   u32 multiply_high(u32, u32), u64 multiply_high(u64, u64)
//
// Hints to the compiler, in <backend/hints.h>, which may just include <xk/no_hints.h>.
//
// Matrices.
//   MatrixAtom<A, B = A>        the chip's matrix instruction for these types, as <xk/atom.h>
//                               describes, or ScalarAtom. Only FP8 types differ from each other.
//                               FP8 is asked for only where it is NativeFp8.
//   constexpr bool NativeTfloat32   whether tfloat32 may be asked for
//   WideningAtom<T, OnlyB>      as MatrixAtom<T>, with maps that suit tiles of bytes, in B or in A
//   XK_HAS_GROUP_MMA            defined if <backend/group_mma.h> has what <xk/group_mma.h> lists
#pragma once

#include <backend/primitives.h>
