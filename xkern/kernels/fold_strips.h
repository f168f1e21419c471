// Runs a fold (see fold.h) down columns that are long, or whose rows are not aligned, in one read.
//
// A matrix is cut into strips of columns, and a strip's rows are dealt to a few blocks. Each keeps
// its tile in shared memory, posts the states of its columns, collects those of the other parts,
// and writes the tile.
//
// A sector that two blocks write costs as much as five, so in each row a strip starts up to Margin
// columns early, at an aligned address. A wave takes rows that are misaligned alike. The columns in
// a margin thus belong to two strips, which collect each other's states for them. Aligned rows
// need no margin.
#pragma once

#include <kernels/fold_stash.h>
#include <kernels/mailbox.h>
#include <xk/indexing.h>
#include <xk/reduce.h>

namespace xk {

// Teams threads lie along a row.
template <class Fold, int BlockThreads, int Blocks, int Teams, int Margin>
struct FoldStrips {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = Blocks;

  using In = typename Fold::In;
  using State = typename Fold::State;
  using Summary = typename Fold::Summary;
  using Element = typename Fold::Element;
  using Result = typename Fold::Result;
  // Kept values halve a tile of 16-bit elements, but to compute them twice would cost more.
  static constexpr bool Keeps = KeepsValues<Fold> && sizeof(In) == 2;
  using Chunks = Stash<Fold, true, Keeps>;
  using Round = typename Chunks::Round;
  static constexpr int Width = PerChunk<In>, Waves = Threads / Lanes;
  static constexpr int Columns = Teams * Width;    // Of a strip.
  static constexpr int Posted = Margin + Columns;  // The states of a tile.
  // Those of this strip, and of the margins of the strips before and after it.
  static constexpr int Collected = Posted + 2 * Margin;
  // Each look at a mailbox waits behind the unit's loads, so all should be on their way at once.
  static constexpr int Collectors = Threads >= 2 * Collected ? Threads / Collected : 1;
  static constexpr int AtOnce = sizeof(State) > 8 ? 4 : 8;
  static_assert(Margin <= Columns);

  // A launch ahead of this one sets every bit of the states.
  struct Params {
    const In* x;
    Element* elements;
    Result* results;
    State* states;
    i64 x_pitch, element_pitch, result_gap;
    i64 x_matrix, element_matrix, result_matrix;  // From one matrix to the next.
    Divisor<u32> parts, strips;
    Divisor<u32> members;  // The rows from one chunk of a thread to its next.
    int rows, columns;
    int stash_chunks;
    int patience;  // How often a thread looks in vain before it stops waiting.
    typename Fold::Params fold;
  };

  // The stash follows it.
  struct alignas(CacheLine) Shared {
    union {
      State of_waves[Waves][Posted];
      Summary summaries[Posted];
    };
    State collected[Collectors][Collected];
    u32 gave_up;
  };

  XK_DEVICE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }

  // One thread's view of a tile.
  struct Tile {
    u32 number, part, strip, matrix;
    int row;            // The first of this thread.
    int lead;           // How many of the tile's states come before those of this thread's wave.
    int place, column;  // Of this thread's first line: among those states, and in the matrix.
    int steps;
    bool has_last_row, has_left, has_right;
    Element* elements;

    XK_DEVICE Tile(const Params& params, u32 number) : number(number), matrix(number) {
      part = params.parts.take(matrix);
      strip = params.strips.take(matrix);
      has_left = Margin && strip > 0;
      has_right = Margin && strip + 1 < params.strips.value;
      row = (lane_index() / Teams * params.parts.value + part) * Waves + wave_index();
      elements = params.elements + matrix * params.element_matrix + row * params.element_pitch;
      lead = Margin - reinterpret_cast<u64>(elements) / sizeof(Element) % greater(Margin, 1);
      place = lead + lane_index() % Teams * Width;
      column = strip * Columns - Margin + place;
      elements += column;

      u32 rows = params.rows + params.members.value - 1 - row;
      has_last_row = params.members.take(rows) == 0;
      steps = column > -Width && column < params.columns ? rows : 0;
    }

    XK_DEVICE static Chunks chunks(const Params& params, int count) {
      return Chunks(shared_memory() + sizeof(Shared), params.stash_chunks, count);
    }

    // A chunk may reach into the rows before and after its own, but not past the last.
    XK_DEVICE void start_reading(const Params& params) const {
      const In* x = params.x + matrix * params.x_matrix + row * params.x_pitch + column;
      const i64 stride = params.members.value * params.x_pitch;
      const bool is_cut = steps && has_last_row && column + Width > params.columns;
      const Chunks whole = chunks(params, steps - is_cut);
      whole.start_filling(x, stride);
      if (is_cut) whole.append(gather_chunk(x + (steps - 1) * stride, 1, params.columns - column));
    }
  };

  // Of a tile that is being read.
  XK_DEVICE static void post_states(const Params& params, const Tile& tile, const Fold& fold) {
    const MergeOf<Fold> merge{fold};
    State* of_wave = shared().of_waves[wave_index()];
    for (int at = lane_index(); at < Margin; at += Lanes) {
      of_wave[at < tile.lead ? at : at + Columns] = fold.start();
    }
    State states[Width];
#pragma unroll
    for (State& state : states) state = Round::start(fold);
    tile.chunks(params, tile.steps).add_to(states, fold);
    scatter_over_lanes(states, merge, Teams,
                       [&](int line, State state) { of_wave[tile.place + line] = state; });
    sync_block();
#pragma unroll 1
    for (int at = thread_index(); at < Posted; at += Threads) {
      Mailbox<State>(params.states + u64{tile.number} * Posted + at)
          .post_if_first(merge_all(shared().of_waves[0] + at, Posted, Waves, merge));
    }
  }

  // Merges what `count` parts post for one column. False if they take too long.
  XK_DEVICE static bool collect_column(State* first, int count, int patience, const Fold& fold,
                                       State& total) {
    using Box = Mailbox<State>;
    constexpr int Pitch = Collectors * Posted;
    State states[AtOnce];
#pragma unroll
    for (State& state : states) state = Box::unseen();
#pragma unroll 1
    while (count > 0) {
#pragma unroll
      for (int at = 0; at < AtOnce; ++at) {
        if (at >= count) states[at] = fold.start();
        if (Box::is_unseen(states[at])) states[at] = Box(first + at * Pitch).look();
      }
      bool lacks_some = false;
#pragma unroll
      for (const State& state : states) lacks_some |= Box::is_unseen(state);
      if (lacks_some) {
        if (--patience < 0) return false;
        continue;
      }
#pragma unroll
      for (int at = 0; at < AtOnce; at += 2) {
        total = fold.merge(total, fold.merge(states[at], states[at + 1]));
        states[at] = states[at + 1] = Box::unseen();
      }
      count -= AtOnce;
      first += AtOnce * Pitch;
    }
    return true;
  }

  // Fills `collected`, or returns false in all the block.
  XK_DEVICE static bool collect_states(const Params& params, const Tile& tile, const Fold& fold) {
    const int parts = params.parts.value;
    State* own = params.states + u64{tile.number - tile.part} * Posted;
#pragma unroll 1
    for (u32 index = thread_index(); index < Collectors * Collected; index += Threads) {
      const int collector = index / Collected, at = index % Collected;
      const bool is_right = at >= Posted + Margin, is_left = at >= Posted && !is_right;
      const int offset = is_left    ? at - Margin - parts * Posted
                         : is_right ? at - Margin + (parts - 1) * Posted
                                    : at;
      const bool exists = is_left ? tile.has_left : !is_right || tile.has_right;
      const int count = exists ? u32(parts + Collectors - 1 - collector) / Collectors : 0;
      State total = fold.start();
      if (!collect_column(own + collector * Posted + offset, count, params.patience, fold, total)) {
        atomic_max(&shared().gave_up, 1u);
      }
      shared().collected[collector][at] = total;
    }
    sync_block();
    return !shared().gave_up;
  }

  // Fills `summaries`. The first part of a strip writes its results.
  XK_DEVICE static void summarize(const Params& params, const Tile& tile, const Fold& fold) {
    if constexpr (Keeps) static_assert(!Fold::Surveys, "a column's threads share one summary");
    const auto collected = [&](int at) {
      return merge_all(shared().collected[0] + at, Collected, Collectors, MergeOf<Fold>{fold});
    };
#pragma unroll 1
    for (int at = thread_index(); at < Posted; at += Threads) {
      // Both strips merge a margin from left to right.
      State total = collected(at);
      if (at < Margin) total = fold.merge(collected(Posted + at), total);
      if (at >= Columns) total = fold.merge(total, collected(2 * Margin + at));
      const Summary summary = shared().summaries[at] =
          Round::summarize(total, Round::start(fold), fold);
      if constexpr (!IsSame<Result, Nothing>) {
        const int column = tile.strip * Columns - Margin + at;
        if (tile.part == 0 && at >= Margin && column < params.columns) {
          params.results[tile.matrix * params.result_matrix + column * params.result_gap] =
              fold.result(summary);
        }
      }
    }
    sync_block();
  }

  XK_DEVICE static void write(const Params& params, const Tile& tile, const Fold& fold) {
    Summary summaries[Width];
#pragma unroll
    for (int line = 0; line < Width; ++line)
      summaries[line] = shared().summaries[tile.place + line];
    const Chunks chunks = tile.chunks(params, tile.steps);
    const i64 stride = params.members.value * params.element_pitch;
    if ((!Margin || tile.has_left) && (tile.strip + 1) * Columns <= params.columns) {
      return chunks.store(tile.elements, stride, summaries, fold);
    }
    const u32 wanted = elements_before<Width>(tile.column, params.columns) &
                       ~elements_before<Width>(tile.column, 0);
    chunks.store(tile.elements, stride, summaries, fold, wanted);
  }

  // A chip need not start the blocks that this one waits for until it has ended. When its patience
  // runs out, it therefore posts their states itself, bit for bit, and then reads its tile again.
  // A block that has overwritten its tile meanwhile has posted first.
  XK_DEVICE static void run(const Params& params) {
    const Fold fold(params.fold);
    wait_for_earlier_kernels();
    let_next_kernel_start();
    u32 other = 0, end = 0;  // The tiles whose states are still to be posted for others.
#pragma unroll 1
    for (;; sync_block()) {
      const bool is_own = other == end;
      const Tile tile(params, is_own ? block_index() : other++);
      tile.start_reading(params);
      if (thread_index() == 0) shared().gave_up = 0;
      post_states(params, tile, fold);
      if (!is_own) continue;
      if (collect_states(params, tile, fold)) {
        summarize(params, tile, fold);
        return write(params, tile, fold);
      }
      const u32 first = tile.number - tile.part, parts = params.parts.value;
      other = first - parts * tile.has_left;
      end = first + parts * (1 + tile.has_right);
    }
  }
};

}  // namespace xk
