// Copies an array of any strides and alignment into rows that start on chunk boundaries. The last
// chunk of a row is filled up with zeros.
#pragma once

#include <xk/chunk.h>
#include <xk/indexing.h>

namespace xk {

template <class T, int BlockThreads, int ChunksPerThread>
struct Copy {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1;
  static constexpr int Width = PerChunk<T>;

  struct Params {
    Strided<const T> source;
    Strided<T> out;
    Axes<u64> axes;  // The last is counted in chunks.
    i64 chunks, columns;
  };

  // One chunk on its way. Reading and writing are apart so that several reads are in flight.
  struct Move {
    const T* from;
    T* to;
    int count = 0;
    int offset = -1;  // Of the first element in `low`, in bytes, if the chunk was read that way.
    Chunk low, high;

    XK_DEVICE void read(const Params& params, i64 index) {
      if (index >= params.chunks) return;
      from = params.source.data;
      to = params.out.data;
      i64 column = 0;
      params.axes.locate(index, [&](int axis, i64 at) {
        if (axis == 0) column = at *= Width;
        from += at * params.source.strides[axis];
        to += at * params.out.strides[axis];
      });
      count = lesser<i64>(Width, params.columns - column);

      // The aligned chunks around this one serve if they lie wholly inside the row.
      const int before = misalignment(from) / sizeof(T);
      const i64 end = column - before + (before ? 2 : 1) * Width;
      if (params.source.strides[0] == 1 && column >= before && end <= params.columns) {
        const Chunk* aligned = reinterpret_cast<const Chunk*>(from - before);
        offset = before * sizeof(T);
        low = load_global(aligned);
        high = before ? load_global(aligned + 1) : Chunk{};
      }
    }

    XK_DEVICE void write(const Params& params) const {
      if (count == 0) return;
      *reinterpret_cast<Chunk*>(to) = offset >= 0
                                          ? realign(low, high, offset)
                                          : gather_chunk(from, params.source.strides[0], count);
    }
  };

  XK_DEVICE static void run(const Params& params) {
    const i64 first = i64{block_index()} * (Threads * ChunksPerThread) + thread_index();
    wait_for_earlier_kernels();
    let_next_kernel_start();
    Move moves[ChunksPerThread];
#pragma unroll
    for (int step = 0; step < ChunksPerThread; ++step) {
      moves[step].read(params, first + step * Threads);
    }
#pragma unroll
    for (const Move& move : moves) move.write(params);
  }
};

}  // namespace xk
