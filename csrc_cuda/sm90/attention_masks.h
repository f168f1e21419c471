// How a call's `mask` reaches the scores. Each kind of mask has a struct, which the waves that have
// scores hold. Its Source is what the plan says of the mask.
#pragma once

#include <backend/sm90/attention_rows.h>
#include <backend/sm90/mask_survey.h>

namespace xk::sm90 {

struct NoMask {
  struct Source {};
  static constexpr bool IsAdded = false;
  static constexpr int Stages = 0, StageBytes = 0;  // Of a ring in shared memory.

  NoMask() = default;
  XK_DEVICE NoMask(const Source&, const Arguments&, const WaveRing&, int first_row) {}

  // Drops the blocks that are hidden at either end of the work. Gives keys that are all visible.
  template <class Source>
  XK_DEVICE static KeyRange narrow(const Source&, const Arguments&, Work&) {
    return AllKeys;
  }

  // Comes before visible(), for the block that starts at `key`.
  XK_DEVICE void fetch(const Work&, int key) {}

  // A bit for each of the lane's columns, in one of its two rows.
  XK_DEVICE u32 visible(int slot) const { return ~0u; }
};

// A boolean mask, as MaskSurvey leaves it.
template <int Keys>
struct BitMask : NoMask {
  using Source = SurveyedMask;

  const attention::Array& bits;
  const Arguments& args;
  const int first_row;
  u32 words[RowLayout::Rows];

  XK_DEVICE BitMask(const Source& source, const Arguments& args, const WaveRing&, int first_row)
      : bits(source.bits), args(args), first_row(first_row) {}

  // The whole wave must make the call.
  XK_DEVICE static KeyRange narrow(const Source& source, const Arguments& args, Work& work) {
    const int tile = attention::quotient(work.first_row, args.schedule.tile_rows);
    const Visibility* blocks =
        source.visibility.row<Visibility>(work.sequence.batch, tile, work.first_head);
    const int end = work.end_block;
    int first_seen = end, last_seen = -1, first_plain = end, end_plain = end;
#pragma unroll 1
    for (int block = work.first_block + lane_index(); block < end; block += Lanes) {
      if (blocks[block] == Visibility::None) continue;
      first_seen = lesser(first_seen, block), last_seen = block;
      if (blocks[block] == Visibility::All) first_plain = lesser(first_plain, block);
    }
    work.first_block = __reduce_min_sync(AllLanes, first_seen);
    work.end_block = __reduce_max_sync(AllLanes, last_seen) + 1;
    first_plain = __reduce_min_sync(AllLanes, first_plain);
#pragma unroll 1
    for (int block = first_plain + lane_index(); block < end_plain; block += Lanes) {
      if (blocks[block] != Visibility::All) end_plain = block;
    }
    return {first_plain * Keys, __reduce_min_sync(AllLanes, end_plain) * Keys};
  }

  XK_DEVICE void fetch(const Work& work, int key) {
    // A job with no keys has one block all the same, which may lie past the mask's end.
    const int block = work.sequence.keys ? key / u32{Keys} : 0;
    const u8* own = bits.row<u8>(work.sequence.batch, 0, work.first_head) +
                    block * bits.column_stride + lane_index() % 4 * sizeof(u32);
#pragma unroll
    for (int slot = 0; slot < RowLayout::Rows; ++slot) {
      const int row = lesser(first_row + RowLayout::row(lane_index(), slot), work.rows - 1);
      const i64 offset = attention::row_of(args.heads, work, row).query * bits.token_stride;
      words[slot] = load_global(reinterpret_cast<const u32*>(own + offset));
    }
  }

  XK_DEVICE u32 visible(int slot) const { return words[slot]; }
};

// A mask of type T to add. Its tiles have a line for each query, or one that all of them share.
template <class T, int Lines, int Keys, int StageCount>
struct Biases : NoMask {
  // TMA would round floats, so it is told of 16-bit elements.
  static constexpr int Halves = sizeof(T) / sizeof(u16);
  using Tile = WideTile<u16, Lines, Keys * Halves>;
  static constexpr bool IsAdded = true;
  static constexpr int Stages = StageCount, StageBytes = Tile::Bytes;

  struct Source {
    TensorMap map;
    int box_lines;
    int is_streamed;  // Whether one job alone reads a tile.
  };

  WaveRing ring;
  u32 starts[Halves];  // Where in a tile the lane points for the first keys.

  XK_DEVICE Biases(const Source& source, const Arguments& args, const WaveRing& ring, int first_row)
      : ring(ring) {
    const int lane = lane_index();
#pragma unroll
    for (int slot = 0; slot < Halves; ++slot) {
      const int row = Halves == 1 ? lane % WaveRows : RowLayout::row(lane, slot);
      const int query = attention::quotient(first_row + row, args.heads.packed);
      const u32 byte =
          Halves == 1 ? lane / WaveRows * VectorBytes : RowLayout::column(lane, 0) * sizeof(T);
      starts[slot] = chunk_offset<Tile>(lesser(query, source.box_lines - 1), byte / VectorBytes) +
                     byte % VectorBytes;
    }
  }

  // One wave's work: to load the tiles of every job in the queue.
  XK_DEVICE static void load(const Source& source, const Arguments& args, JobQueue jobs,
                             WaveRing ring) {
    source.map.prefetch_descriptor();
    for (; from_first_lane(jobs.next().blocks); jobs.release()) {
      const Job& job = jobs.at(jobs.stage);
      const Work& work = job.work;
      const int query = args.mask.token_stride ? attention::row_of(args.heads, work, 0).query : 0;
      Corner at = corner_of(args.mask, work.sequence.batch, query, work.first_head);
      at.position = work.first_block * Keys * Halves;
#pragma unroll 1
      for (int left = from_first_lane(job.blocks); left > 0; --left, ring.advance()) {
        ring.wait_until_empty();
        if (elect_one()) {
          const Barrier full = ring.full(ring.stage);
          full.arrive_expecting(Tile::Panels * Tile::PanelBytes * source.box_lines);
          copy_lines<Tile>(source.map, at, ring.tiles, full, CachePolicy(source.is_streamed));
        }
        at.position += Keys * Halves;
      }
    }
  }

  // Calls visit(value, bias) for each of the lane's scores, once `ring` is full.
  template <class Visit>
  XK_DEVICE void for_each(Visit visit) const {
#pragma unroll
    for (int first = 0; first < Keys / 2; first += 8) {
      Vector<float, 8> biases;
      if constexpr (Halves == 1) {
        biases = to_floats<T>(load_matrices<false>(at_shared<u8>(address(0, first))));
      } else {
#pragma unroll
        for (int value = 0; value < 8; value += 2) {
          // Volatile, or the compiler would keep all that it read for a second visit.
          asm volatile("ld.volatile.shared.v2.f32 {%0,%1}, [%2];"
                       : "=f"(biases[value]), "=f"(biases[value + 1])
                       : "r"(address(RowLayout::slot(value), first + value))
                       : "memory");
        }
      }
#pragma unroll
      for (int value = 0; value < 8; ++value) visit(first + value, biases[value]);
    }
  }

 private:
  XK_DEVICE u32 address(int slot, int value) const {
    const u32 byte = RowLayout::column(0, value) * sizeof(T), panel = byte / Tile::PanelBytes;
    return ((ring.tiles + starts[slot]) ^ byte % Tile::PanelBytes) +
           panel * Lines * Tile::PanelBytes;
  }
};

}  // namespace xk::sm90
