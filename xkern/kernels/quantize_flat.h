// Quantizes a dense matrix, whose blocks are runs of its rows, as one long line. However odd the
// width, both arrays then move in aligned accesses, and a chunk may hold parts of several runs.
#pragma once

#include <kernels/quantize.h>
#include <xk/indexing.h>
#include <xk/runs.h>

namespace xk {

// A chunk meets at most Parts runs: 2, or 3 if a row's last run can lie inside one.
template <class In, class Out, int Parts, int BlockThreads, int Steps>
struct QuantizeFlat {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1024 / Threads;
  static constexpr int Width = PerChunk<In>, Stride = Threads * Width;
  // More than the runs of other blocks that it reads at either end.
  static constexpr int Margin = 16;

  struct Params {
    u32 first_block;
    const In* x;
    Out* data;
    float* scales;
    i64 scale_pitch, scale_stride;
    i64 elements, all_runs;
    Divisor<u64> long_runs;  // In a row, to divide any run's number by.
    Divisor<u32> runs;       // The same, for the numbers in a block.
    Divisor<u32> columns;    // No fewer than SectorBytes.
    Divisor<u32> length;     // Of a run, and no less than Width.
    int runs_per_block;
  };

  // The runs that a chunk meets.
  struct Cut {
    int first;
    int ends[Parts - 1];  // Of each but the last, in the chunk.

    // `place` counts from the start of the row that has run 0.
    XK_DEVICE static Cut at(const Params& params, u32 place) {
      const u32 column = params.columns.take(place), in_row = params.columns.value - column;
      u32 run = column;
      const u32 in_run = lesser(params.length.value - params.length.take(run), in_row);
      Cut cut{int(place * params.runs.value + run), {int(lesser<u32>(in_run, Width))}};
      if constexpr (Parts > 2) cut.ends[1] = in_row > in_run ? lesser<u32>(in_row, Width) : Width;
      return cut;
    }
  };

  // By bits, since a choice among a thread's steps can become an index that is no constant.
  template <int Count>
  XK_DEVICE static Vector<u32, Count> chosen(bool first, const Vector<u32, Count>& a,
                                             Vector<u32, Count> b) {
#pragma unroll
    for (int word = 0; word < Count; ++word) b[word] ^= (a[word] ^ b[word]) & -u32(first);
    return b;
  }

  XK_DEVICE static void run(const Params& params) {
    u64 row = u64{params.first_block + block_index()} * params.runs_per_block;
    const int runs = lesser<i64>(params.runs_per_block, params.all_runs - row);
    const u32 first_run = params.long_runs.take(row);
    u32 more_rows = first_run + runs;
    const u32 end_column = params.runs.take(more_rows) * params.length.value;
    const u32 column = first_run * params.length.value;
    // The block's elements are from `begin` to `end`, counted from a sector of the result.
    const i64 start = row * params.columns.value + column, origin = start & -i64{SectorBytes};
    const int begin = start - origin;
    const int end = begin + more_rows * params.columns.value + end_column - column;
    const int own = thread_index() * Width;
    const int readable = lesser<i64>(params.elements - origin, Steps * Stride) - own;
    const In* x = params.x + origin + own;
    Out* data = params.data + origin + own;

    Chunk* masks = reinterpret_cast<Chunk*>(shared_memory());  // Of a chunk's first elements.
    // Each run's absmax, and later its multiplier.
    u32* slots = reinterpret_cast<u32*>(masks + Width + 1) + Margin;
#pragma unroll 1
    for (int slot = thread_index(); slot < params.runs_per_block + 2 * Margin; slot += Threads) {
      slots[slot - Margin] = 0;
    }
    if (thread_index() <= Width) {
      masks[thread_index()] =
          blend<In, Width>(Chunk{}, ~0u << thread_index(), ~0u >> (32 - 8 * sizeof(In)));
    }
    wait_for_earlier_kernels();
    let_next_kernel_start();

    Chunk chunks[Steps] = {};
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      if (step * Stride + Width > readable) continue;
      chunks[step] = load_global(reinterpret_cast<const Chunk*>(x + step * Stride));
    }
    if (readable > 0 && readable % Width && readable % Stride < Width) {  // The array ends there.
      const Chunk last = gather_chunk(x + readable / Stride * Stride, 1, readable % Stride);
#pragma unroll
      for (int step = 0; step < Steps; ++step) {
        chunks[step] = chosen(step == readable / Stride, last, chunks[step]);
      }
    }
    Cut cuts[Steps];
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      // The first chunk may start in the row before.
      cuts[step] = Cut::at(params, params.columns.value + column - begin + own + step * Stride);
      cuts[step].first -= params.runs.value + first_run;
    }
    sync_block();

#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      Chunk rest = chunks[step];
#pragma unroll
      for (int part = 0; part < Parts; ++part) {
        Chunk taken = rest;
        if (part < Parts - 1) {
          const Chunk mask = masks[cuts[step].ends[part]];
#pragma unroll
          for (int word = 0; word < 4; ++word) taken[word] &= mask[word], rest[word] &= ~mask[word];
        }
        const u32 absmax = bit_cast<u32>(absmax_of<In>(taken));
        if (part == 0 || absmax) atomic_max(slots + cuts[step].first + part, absmax);
      }
    }
    sync_block();

#pragma unroll 1
    for (int slot = thread_index(); slot < runs; slot += Threads) {
      const float scale = scale_for<Out>(bit_cast<float>(slots[slot]));
      slots[slot] = bit_cast<u32>(1 / scale);
      u32 down = first_run + slot;
      const u32 across = params.runs.take(down);
      params.scales[i64(row + down) * params.scale_pitch + across * params.scale_stride] = scale;
    }
    sync_block();

    Run<Out, Width> results[Steps];
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      auto values = to_floats<In>(chunks[step]);
      u32 multipliers[Parts];
#pragma unroll
      for (int part = 0; part < Parts; ++part) multipliers[part] = slots[cuts[step].first + part];
#pragma unroll
      for (int index = 0; index < Width; ++index) {
        u32 multiplier = multipliers[0];
#pragma unroll
        for (int part = 1; part < Parts; ++part) {
          if (index >= part && index >= cuts[step].ends[part - 1]) multiplier = multipliers[part];
        }
        values[index] *= bit_cast<float>(multiplier);
      }
      results[step] = bit_cast<Run<Out, Width>>(from_floats<Out, Width>(values.values));
      const int place = own + step * Stride;
      if (place >= begin && place + Width <= end) {
        store_run<Out, Width>(data + step * Stride, 1, results[step], WholeRun<Width>);
      }
    }
    // The chunks that it shares with other blocks.
    const int edges[] = {begin, end};
#pragma unroll
    for (const u32 edge : edges) {
      if (edge % Width == 0 || edge % Stride / Width != thread_index()) continue;
      Run<Out, Width> result = results[0];
#pragma unroll
      for (int step = 1; step < Steps; ++step) {
        result = chosen(step == edge / Stride, results[step], result);
      }
      const int place = edge / Width * Width;
      const u32 wanted = elements_before<Width>(place, end) & ~elements_before<Width>(place, begin);
      store_run<Out, Width>(data + (place - own), 1, result, wanted);
    }
  }
};

}  // namespace xk
