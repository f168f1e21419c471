// The predicated copy, with any conversion on the way. See copy_source.h for what is read.
#pragma once

#include <kernels/copy_source.h>
#include <kernels/interleaving.h>
#include <xk/staging_tile.h>

namespace xk {

// For a source and a result whose lines run along the same axis. A thread takes Steps runs.
template <int BlockThreads, int Steps, class In, class Out, int Width, class Index, bool Aligned,
          Extra extra, class Flat = NotFlat>
struct Copy {
  using Source = CopySource<In, Out, Width, Index, Aligned, extra, Flat>;
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1;

  struct Params {
    u32 first_block;
    typename Source::Params source;
    Strided<Out> out;
    Axes<Index> axes;  // Axis 0 is counted in runs.
    Index runs, columns;
    int keeps;  // Whether the result stays as it is where the source gives nothing.
    Interleaving order;
  };

  XK_DEVICE static void run(const Params& params) {
    const i64 stride = Aligned ? 1 : params.out.strides[0];
    const u32 number = params.first_block + block_index();
    const Index block = extra == Extra::None ? number : params.order.place_of(number);
    Source sources[Steps];
    Out* targets[Steps];
    u32 inside[Steps];
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      Source& source = sources[step];
      const Index index = (block * Steps + step) * Threads + thread_index();
      Index end = Source::IsFlat ? (index + 1) * Width : 0;
      source.begin(params.source);
      targets[step] = params.out.data;
      if constexpr (!Source::IsFlat) {
        params.axes.locate(index, [&](int axis, Index at) {
          if (axis == 0) {
            end = (at + 1) * Width;
          } else {
            source.move(params.source, axis, at);
            targets[step] += at * params.out.strides[axis];
          }
        });
      }
      // Runs end where the result is aligned, so a line's first may be short.
      if (!Aligned && stride == 1) end -= misalignment(targets[step]) / sizeof(Out) % Width;
      const Index column = Aligned ? end - Width : greater<Index>(end, Width) - Width;
      inside[step] = Aligned && !Source::IsFlat
                         ? WholeRun<Width>
                         : elements_before<Width>(column, lesser(end, params.columns));
      if (index >= params.runs) inside[step] = 0;
      source.wanted &= inside[step];
      source.move(params.source, 0, column);
      targets[step] += column * stride;
    }
    wait_for_earlier_kernels();
    let_next_kernel_start();

    Source::read(params.source, sources);
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      const Run<Out, Width> result = sources[step].result(params.source);
      const u32 stored = Source::Masked && params.keeps ? sources[step].wanted : inside[step];
      if constexpr (Aligned) {
        store_long_run<Out, Width>(targets[step], result, stored);
      } else {
        store_run<Out, Width>(targets[step], stride, result, stored);
      }
    }
  }
};

// For a source whose lines run along axis 0, and a result whose lines run along axis 1. A block
// takes a tile of Rows lines of the source.
template <int BlockThreads, int Rows, int Columns, class In, class Out, int Width, class Index,
          bool Aligned, Extra extra>
struct Transpose {
  using Source = CopySource<In, Out, Width, Index, Aligned, extra>;
  static constexpr int Threads = BlockThreads;
  // One block reads while another writes, if their registers can be made to fit.
  static constexpr bool IsHeavy = extra == Extra::Masks || (extra == Extra::Scales && Width > 8);
  static constexpr bool IsLight = extra == Extra::None || (Aligned && !IsHeavy);
  static constexpr int BlocksPerUnit = (IsLight ? 1024 : 512) / Threads;
  static constexpr u32 PerRow = Columns / Width, AtOnce = Threads / PerRow, Steps = Rows / AtOnce;
  using Tile = StagingTile<Out, Rows, Columns, Width, Threads>;
  // Those of which a quarter would be shared never overlap.
  static_assert(Rows <= 4 * Tile::Overlap || Threads / Tile::Span % Tile::Overlap == 0,
                "a thread's lines must share a seam");

  struct Params {
    u32 first_block;
    typename Source::Params source;
    Strided<Out> out;
    Axes<Index> tiles;
    int goes_down;  // Whether the first two of those are exchanged.
    int overlaps;   // Whether tiles that are above each other do, by Tile::Overlap rows.
    Index rows, columns;
    Fit fit;
  };

  XK_DEVICE static void run(const Params& params) {
    const int row = thread_index() / PerRow, column = thread_index() % PerRow * Width;
    Source sources[Steps];
#pragma unroll
    for (Source& source : sources) source.begin(params.source);
    Out* origin = params.out.data;
    const bool overlaps = !Aligned && params.overlaps;
    Index top = 0, left = 0;
    params.tiles.locate(params.first_block + block_index(), [&](int axis, Index at) {
      if (axis == params.goes_down) left = at * Columns;
      if (axis == !params.goes_down) top = at * (overlaps ? Rows - Tile::Overlap : Rows);
      if (axis < 2) return;
#pragma unroll
      for (Source& source : sources) source.move(params.source, axis, at);
      origin += at * params.out.strides[axis];
    });
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      sources[step].move(params.source, 0, left + column);
      sources[step].move(params.source, 1, top + row + step * AtOnce);
    }
    wait_for_earlier_kernels();
    let_next_kernel_start();

    Source::read(params.source, sources);
    const Tile tile(shared_memory());
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      tile.put(row + step * AtOnce, column, sources[step].result(params.source));
    }
    sync_block();
    const i64 pitch = params.out.strides[0], stride = Aligned ? 1 : params.out.strides[1];
    tile.store_columns({origin + left * pitch + top * stride, stride, pitch,
                        Aligned ? Fit::Aligned : params.fit,
                        int(lesser<Index>(params.columns - left, Columns)),
                        int(lesser<Index>(params.rows - top, Rows)), overlaps && top > 0,
                        overlaps && top + Rows < params.rows});
  }
};

}  // namespace xk
