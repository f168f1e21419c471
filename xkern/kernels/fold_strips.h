// Runs a fold (see fold.h) down columns that are long, or whose rows are not aligned, in one read.
//
// A matrix is cut into strips of columns, and a strip's rows are dealt to a few blocks, its parts.
// Each keeps its tile on the chip, posts the states of its columns, collects those of the other
// parts, and writes the tile.
//
// Memory is slow where two blocks share a sector, and a little slow where they share a larger
// stretch. In each row a strip therefore starts early, at an aligned address. A wave takes rows
// that are misaligned alike, and a tile those that differ by less than Margin columns.
#pragma once

#include <kernels/fold_stash.h>
#include <kernels/mailbox.h>
#include <xk/indexing.h>
#include <xk/reduce.h>

namespace xk {

// Teams threads lie along a row. Each has its first Held chunks in registers, and stashes the rest.
template <class Fold, int BlockThreads, int Blocks, int Teams, int Margin, int Held>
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
  using Body = Share<Fold, PerChunk<In>, Held ? Held : 1, true, 8, Keeps>;
  static constexpr int Width = PerChunk<In>, Waves = Threads / Lanes;
  static constexpr u32 Columns = Teams * Width;    // Of a strip.
  static constexpr u32 Posted = Margin + Columns;  // The states of a tile.
  // Each look at a mailbox waits behind the unit's loads, so all should be on their way at once.
  static constexpr u32 Collectors = greater<u32>(1, Threads / Posted);
  static constexpr int AtOnce = sizeof(State) > 8 ? 4 : 8;
  static_assert(Margin <= Columns);

  // A launch ahead of this one sets every bit of the states.
  struct Params {
    const In* x;
    Element* elements;
    Result* results;
    // Each strip has `layers` rows of Columns: one for each part, and then those for margins.
    State* states;
    i64 x_pitch, element_pitch, result_gap;
    i64 x_matrix, element_matrix, result_matrix;  // From one matrix to the next.
    Divisor<u32> parts, strips;
    Divisor<u32> members;  // The rows from one chunk of a thread to its next.
    Divisor<u32> alike;    // The parts that start at the same column.
    // Powers of two that count elements: where strips start, and how much later each set of parts
    // starts than the one before.
    u32 alignment, stagger;
    // Rows are misaligned by multiples of 2^grain_bits. One that is `next_grain` rows further is
    // misaligned by one more of those. The waves of a tile have 2^kind_bits kinds of rows.
    u32 grain_bits, next_grain, kind_bits;
    u32 layers, tiles;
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
    State collected[Collectors][Posted];
    u32 gave_up;
  };

  XK_DEVICE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }

  struct Tile {
    u32 part, strip, matrix;
    u32 strip_number;  // Over all matrices.
    u32 rank;          // Among the parts that start at the same column,
    u32 lag;           // which is so far into the strip.
    int left;          // The column of its first state.
    Element* elements;

    XK_DEVICE Tile(const Params& params, u32 number) : strip_number(number) {
      lag = part = params.parts.take(strip_number);
      matrix = strip_number;
      strip = params.strips.take(matrix);
      rank = params.alike.take(lag);
      lag *= params.stagger;
      elements = params.elements + matrix * params.element_matrix;
      const u32 early = params.alignment - params.stagger + (start() & (params.stagger - 1));
      left = strip * Columns - Margin - early + lag;
    }

    // The address of the matrix's result, in elements.
    XK_DEVICE u32 start() const { return reinterpret_cast<u64>(elements) / sizeof(Element); }

    XK_DEVICE bool has_column(const Params& params, u32 at) const {
      return left + at < u32(params.columns);
    }

    // That of a column in the first layer. Its last columns may be in the next strip.
    XK_DEVICE State* first_mailbox(const Params& params, u32 at) const {
      const u32 place = lag + at, strips = strip_number + place / Columns;
      return params.states + (u64{strips} * params.layers * Columns + place % Columns);
    }

    // The tile in the next strip has the other rows of its last Margin columns.
    XK_DEVICE State* own_mailbox(const Params& params, u32 at) const {
      return first_mailbox(params, at) +
             (at < Columns ? part : params.parts.value + rank) * Columns;
    }

    XK_DEVICE u32 layers_of(const Params& params, u32 at) const {
      return (lag + at) % Columns < params.alignment ? params.layers : params.parts.value;
    }
  };

  // One thread's chunks of a tile.
  struct Member {
    int row;            // The first.
    int lead;           // How many of the tile's states come before those of this thread's wave.
    int place, column;  // Of its first line: among those states, and in the matrix.
    int held, stashed;  // Its chunks in registers, and the later ones.
    bool is_cut;        // Whether the last would reach past the last row.

    XK_DEVICE Member(const Params& params, const Tile& tile) {
      const u32 wave = tile.rank * Waves + wave_index();
      lead = Margin - ((wave << params.grain_bits) & (params.stagger - 1));
      place = lead + lane_index() % Teams * Width;
      column = tile.left + place;

      // Rows in which the wave's first column is aligned come a period apart.
      const u32 period = params.alignment >> params.grain_bits;
      const u32 grains = -(tile.start() + tile.left + lead) >> params.grain_bits;
      row = (grains * params.next_grain & (period - 1)) + (wave >> params.kind_bits) * period +
            lane_index() / Teams * params.parts.value * Waves;

      u32 rows = params.rows + params.members.value - 1 - row;
      const bool has_last_row = params.members.take(rows) == 0;
      const int steps = column > -Width && column < params.columns ? rows : 0;
      is_cut = steps && has_last_row && column + Width > params.columns;
      held = lesser(steps - is_cut, Held);
      stashed = steps - held;
    }

    XK_DEVICE static Chunks chunks(const Params& params, int count) {
      return Chunks(shared_memory() + sizeof(Shared), params.stash_chunks, count);
    }

    // A chunk may reach into the rows before and after its own, but not past the last.
    XK_DEVICE void start_reading(const Params& params, const Tile& tile, Body& body) const {
      const In* x = params.x + tile.matrix * params.x_matrix + row * params.x_pitch + column;
      const i64 stride = params.members.value * params.x_pitch;
      body.count = held;
      if (Held) body.load(x, stride);
      x += held * stride;
      const Chunks whole = chunks(params, stashed - is_cut);
      whole.start_filling(x, stride);
      if (is_cut)
        whole.append(gather_chunk(x + (stashed - 1) * stride, 1, params.columns - column));
    }
  };

  // Reads a tile, and fills `of_waves`.
  XK_DEVICE static void fold_tile(const Params& params, const Tile& tile, const Fold& fold,
                                  Body& body) {
    // A look that missed the cache would wait for memory.
    if (thread_index() < Posted && tile.has_column(params, thread_index())) {
      prefetch_global(tile.own_mailbox(params, thread_index()));
    }
    const Member member(params, tile);
    member.start_reading(params, tile, body);
    if (thread_index() == 0) shared().gave_up = 0;
    State* of_wave = shared().of_waves[wave_index()];
    for (int at = lane_index(); at < Margin; at += Lanes) {
      of_wave[at < member.lead ? at : at + Columns] = fold.start();
    }
    State states[Width];
#pragma unroll
    for (State& state : states) state = Round::start(fold);
    if (Held) body.add_to(states, fold);
    member.chunks(params, member.stashed).add_to(states, fold);
    scatter_over_lanes(states, MergeOf<Fold>{fold}, Teams,
                       [&](int line, State state) { of_wave[member.place + line] = state; });
    sync_block();
  }

  XK_DEVICE static void post_states(const Params& params, const Tile& tile, const Fold& fold,
                                    bool is_own) {
#pragma unroll 1
    for (int at = thread_index(); at < Posted; at += Threads) {
      if (!tile.has_column(params, at)) continue;
      const Mailbox<State> box(tile.own_mailbox(params, at));
      const State state = merge_all(shared().of_waves[0] + at, Posted, Waves, MergeOf<Fold>{fold});
      is_own ? box.post(state) : box.post_if_first(state);
    }
  }

  // Merges what is posted in `count` layers for one column. False if it takes too long.
  XK_DEVICE static bool collect_column(State* first, int count, int patience, const Fold& fold,
                                       State& total) {
    using Box = Mailbox<State>;
    constexpr int Pitch = Collectors * Columns;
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
#pragma unroll 1
    for (u32 index = thread_index(); index < Collectors * Posted; index += Threads) {
      const u32 collector = index / Posted, at = index % Posted;
      const u32 layers = tile.has_column(params, at) ? tile.layers_of(params, at) : 0;
      State total = fold.start();
      if (!collect_column(tile.first_mailbox(params, at) + collector * Columns,
                          (layers + Collectors - 1 - collector) / Collectors, params.patience, fold,
                          total)) {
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
#pragma unroll 1
    for (u32 at = thread_index(); at < Posted; at += Threads) {
      const State total =
          merge_all(shared().collected[0] + at, Posted, Collectors, MergeOf<Fold>{fold});
      const Summary summary = shared().summaries[at] =
          Round::summarize(total, Round::start(fold), fold);
      if constexpr (!IsSame<Result, Nothing>) {
        if (tile.part == 0 && at < Columns && tile.has_column(params, at)) {
          params
              .results[tile.matrix * params.result_matrix + (tile.left + at) * params.result_gap] =
              fold.result(summary);
        }
      }
    }
    sync_block();
  }

  XK_DEVICE static void write(const Params& params, const Tile& tile, const Fold& fold,
                              Body& body) {
    const Member member(params, tile);
    body.count = member.held;
    Summary summaries[Width];
#pragma unroll
    for (int line = 0; line < Width; ++line)
      summaries[line] = shared().summaries[member.place + line];
    const Chunks chunks = member.chunks(params, member.stashed);
    Element* first = tile.elements + member.row * params.element_pitch + member.column;
    const i64 stride = params.members.value * params.element_pitch;
    if (tile.left >= 0 && tile.has_column(params, Posted - 1)) {
      if (Held) body.store(first, stride, summaries, fold);
      return chunks.store(first + member.held * stride, stride, summaries, fold);
    }
    const u32 wanted = elements_before<Width>(member.column, params.columns) &
                       ~elements_before<Width>(member.column, 0);
    if (Held) body.store(first, stride, summaries, fold, wanted);
    chunks.store(first + member.held * stride, stride, summaries, fold, wanted);
  }

  // A chip need not start the blocks that this one waits for until it has ended. When its patience
  // runs out, it therefore posts their states itself, bit for bit, and then reads its tile again.
  // It may find a tile overwritten in place, but only by a block that saw all its mailboxes full,
  // and what is posted first stays.
  XK_DEVICE static void run(const Params& params) {
    const Fold fold(params.fold);
    wait_for_earlier_kernels();
    let_next_kernel_start();
    // It waits for its own strip and those on either side, which are less than this far away.
    const int reach = 2 * params.parts.value;
#pragma unroll 1
    for (int others = 0;; --others, sync_block()) {
      const bool is_own = others == 0;
      const u32 number = block_index() + (is_own ? 0 : others - reach);
      if (number >= params.tiles) continue;
      const Tile unread(params, number);
      if (is_own && unread.left >= params.columns) return;  // The launch allows for any address.
      Body body;
      fold_tile(params, unread, fold, body);
      const Tile tile(params, afresh(i64{number}));  // Registers had no room to keep it.
      post_states(params, tile, fold, is_own);
      if (!is_own) continue;
      if (collect_states(params, tile, fold)) {
        summarize(params, tile, fold);
        return write(params, tile, fold, body);
      }
      others = 2 * reach;
    }
  }
};

}  // namespace xk
