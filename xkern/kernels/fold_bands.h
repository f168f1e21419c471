// Runs a fold (see fold.h) that writes no elements down the columns of dense matrices, in aligned
// chunks however odd or narrow they are.
//
// A team takes a strip of columns in a band of rows. Its layers of threads take the rows in turn,
// and a thread's rows are a whole number of chunks apart, so all its chunks hold the same columns.
// Those differ from layer to layer, and are matched up once, in shared memory. Several narrow rows
// may be joined into one.
#pragma once

#include <kernels/fold.h>
#include <xk/indexing.h>
#include <xk/reduce.h>

namespace xk {

template <class Fold, int BlockThreads, int Steps, class Index>
struct FoldBands {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1024 / Threads;

  using In = typename Fold::In;
  using State = typename Fold::State;
  static constexpr int Width = PerChunk<In>;
  using Chunks = Share<Fold, Width, Steps, true>;

  struct Params {
    u32 first_block;
    const In* x;
    typename Fold::Result* results;
    i64 result_matrix, result_band, result_column;  // Their strides.
    Divisor<u32> layer_threads, layers;             // Of a team.
    Divisor<Index> strips, bands;                   // Of a band, and of a matrix.
    Divisor<Index> stride;                          // From one chunk of a thread to its next.
    Index teams, pitch, band_size, matrix_size;     // The pitch is that of joined rows.
    int block_teams, strip_columns;
    int joined, columns;  // If rows are joined, a band is one strip.
    typename Fold::Params fold;
  };

  // Of the chunks from `first` on, as far as they lie before `end`.
  XK_DEVICE static void fold_chunks(const Params& params, Index first, Index end, const Fold& fold,
                                    State* states) {
    Index whole = end - first + params.stride.value - Width;
    params.stride.take(whole);
    Chunks chunks;
    chunks.count = whole;
    const Index cut = first + whole * params.stride.value;
    Chunk last;
    if (cut < end) last = gather_chunk(params.x + cut, 1, end - cut, Fold::neutral());
    const i64 stride = params.stride.value;
#pragma unroll 1
    for (const In* x = params.x + first; chunks.count > 0; x += Steps * stride) {
      chunks.load(x, stride);
      chunks.add_to(states, fold);
      chunks.count -= Steps;
    }
    if (cut < end) {
      Share<Fold, Width, 1, true> rest{{last}, {}, 1};
      rest.add_to(states, fold);
    }
  }

  XK_DEVICE static void run(const Params& params) {
    u32 team = thread_index();
    const u32 in_layer = params.layer_threads.take(team), layer = params.layers.take(team);
    const u32 member = layer * params.layer_threads.value + in_layer;
    const u32 members = params.layers.value * params.layer_threads.value;
    Index matrix = Index{params.first_block + block_index()} * params.block_teams + team;
    const bool exists = team < params.block_teams && matrix < params.teams;
    const Index left = params.strips.take(matrix) * params.strip_columns;
    const Index band = params.bands.take(matrix), origin = matrix * params.matrix_size;
    const Index begin = origin + band * params.band_size;
    const Index end = lesser(begin + params.band_size, origin + params.matrix_size);
    const u32 columns = exists ? lesser<Index>(params.pitch - left, params.strip_columns) : 0;
    const Index start = begin + left + layer * params.pitch;
    const Index first = (start & -Index{Width}) + in_layer * Width;
    const Fold fold(params.fold);
    const bool reads = exists && first < lesser(start + columns, end);
    // The first blocks would otherwise leave memory idle while they start.
    if (reads && block_index() < FirstBlocks) {
#pragma unroll
      for (int step = 0; step < Steps / 2; ++step) {
        const Index place = first + step * params.stride.value;
        if (place < end) prefetch_global(params.x + place);
      }
    }
    wait_for_earlier_kernels();
    let_next_kernel_start();

    Vector<State, Width> states;
#pragma unroll
    for (State& state : states.values) state = fold.start();
    if (reads) fold_chunks(params, first, end, fold, states.values);
    auto* of_threads = reinterpret_cast<Vector<State, Width>*>(shared_memory());
    of_threads[thread_index()] = states;
    sync_block();

    State* of_team = of_threads[thread_index() - member].values;
    const auto store = [&](u32 column, const State& total) {
      params.results[i64(matrix) * params.result_matrix + i64(band) * params.result_band +
                     i64(left + column) * params.result_column] =
          fold.result(fold.summarize(total));
    };
    State* of_columns = of_team + (begin + left) % Width;  // In the first layer.
#pragma unroll 1
    for (u32 column = member; column < columns; column += members) {
      State total = of_columns[column];
#pragma unroll 4
      for (u32 other = 1; other < params.layers.value; ++other) {
        const u32 lead = u32(begin + left + other * params.pitch) % Width;
        total =
            fold.merge(total, of_team[other * params.layer_threads.value * Width + lead + column]);
      }
      if (params.joined == 1) store(column, total);
      of_columns[column] = total;
    }
    if (params.joined == 1) return;
    sync_block();
#pragma unroll 1
    for (u32 column = member; exists && column < params.columns; column += members) {
      store(column,
            merge_all(of_columns + column, params.columns, params.joined, MergeOf<Fold>{fold}));
    }
  }
};

}  // namespace xk
