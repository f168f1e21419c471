// The copy of dense arrays whose columns each keep a scale or a mask for a band of rows.
//
// Both arrays move as one line of aligned runs. A thread's runs are a period apart, which is a
// whole number of rows, so all have the same columns and it looks those up once.
#pragma once

#include <kernels/copy_source.h>
#include <kernels/interleaving.h>

namespace xk {

// Value is what a column has: a float to scale it by, or the u8 of a mask.
template <int BlockThreads, int Steps, class In, class Out, int Width, class Index, class Value>
struct CopyBands {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1;
  static constexpr bool Masked = IsSame<Value, u8>;
  // Periods start at a sector of the result, so that no two waves write parts of one.
  static constexpr Index PerSector = SectorBytes / sizeof(Out);

  // Axis 0 has the columns, axis 1 the rows, and the others the matrices.
  struct Params {
    u32 first_block;
    const In* source;
    Out* out;
    Strided<const Value> values;
    Divisor<Index> blocks[MaxRank];
    Axes<Index, MaxRank - 2> matrices;
    Divisor<Index> columns;
    Divisor<Index> runs, rounds, bands;  // Of a period, of a band and of a matrix.
    Index band_size, matrix_size, size;
    int steps;  // The periods of a round.
    int reciprocal, keeps;
    u64 fill;
    float multiplier;
    int saturate;
    Interleaving order;
  };

  // Of the Width columns from `column` on, which go round to the next row.
  XK_DEVICE static Vector<Value, Width> look_up(const Params& params, const Value* row,
                                                Index column) {
    Vector<Value, Width> values;
#pragma unroll
    for (Value& value : values.values) {
      Index block = column;
      params.blocks[0].take(block);
      value = row[block * params.values.strides[0]];
      if (++column == params.columns.value) column = 0;
    }
    return values;
  }

  XK_DEVICE static void run(const Params& params) {
    const Index block = params.order.place_of(params.first_block + block_index());
    Index matrix = block * Threads + thread_index();
    const Index run = params.runs.take(matrix), round = params.rounds.take(matrix);
    const Index band = params.bands.take(matrix), period = params.runs.value * Width;
    const Index origin = matrix * params.matrix_size;
    if (u64{matrix} * params.matrix_size >= params.size) return;
    const Index begin = origin + band * params.band_size;
    const Index end = lesser(begin + params.band_size, origin + params.matrix_size);
    const Value* row = params.values.data + band * params.values.strides[1];
    params.matrices.locate(matrix, [&](int axis, Index at) {
      params.blocks[axis + 2].take(at);
      row += at * params.values.strides[axis + 2];
    });
    const Index first = (begin & -PerSector) + run * Width + round * params.steps * period;
    Index in_band = first + period - begin;  // A period on, since `first` may be before the band.
    const Index column = params.columns.take(in_band);
    const Index last = lesser(end, first + params.steps * period);
    wait_for_earlier_kernels();
    let_next_kernel_start();

    Vector<Value, Width> values = look_up(params, row, column);
    u32 chosen = WholeRun<Width>;
    if constexpr (Masked) {
#pragma unroll
      for (int index = 0; index < Width; ++index) chosen ^= !values[index] << index;
    }
    const auto is_whole = [&](Index place) { return place >= begin && place + Width <= last; };
    Run<In, Width> runs[Steps] = {};
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      const Index place = first + step * period;
      if (!chosen || !is_whole(place)) continue;
      runs[step] = load_global(reinterpret_cast<const Run<In, Width>*>(params.source + place));
    }
    if constexpr (!Masked) {
      if (params.reciprocal) {
#pragma unroll
        for (float& value : values.values) value = 1 / value;
      }
    }

    const auto write = [&](Index place, const Run<In, Width>& read, u32 inside) {
      Run<Out, Width> result;
      if constexpr (Masked) {
        result = converted<In, Out, Width>(read, params.multiplier, params.saturate);
        result = blend<Out, Width>(result, chosen, params.fill);
      } else {
        result = converted<In, Out, Width>(read, values, params.saturate, params.reciprocal);
      }
      store_run<Out, Width>(params.out + place, 1, result,
                            Masked && params.keeps ? inside & chosen : inside);
    };
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      const Index place = first + step * period;
      if (is_whole(place)) write(place, runs[step], WholeRun<Width>);
    }
    // The runs that it shares with other bands.
    if ((begin | end) % Width == 0) return;
#pragma unroll 1
    for (Index place = first; place < last; place += period) {
      const u32 inside = elements_before<Width>(place, end) & ~elements_before<Width>(place, begin);
      if (!inside || is_whole(place)) continue;
      Run<In, Width> part[1] = {};
      detail::gather_runs<In, Width>(part, params.source + place, 1, inside & chosen);
      write(place, part[0], inside);
    }
  }
};

}  // namespace xk
