// The launch that reads a boolean mask, once for all the heads that share it. It packs the mask
// into bits, and notes which blocks of keys a tile of queries sees wholly, in part, or not at all.
#pragma once

#include <backend/lanes.h>
#include <kernels/attention/arguments.h>

namespace xk::sm90 {

enum class Visibility : u8 { None, Some, All };

// The last axis of both arrays counts blocks of keys.
struct SurveyedMask {
  // Four words for each query and block: one for each lane that has a part of a row of scores,
  // with a bit for each of that lane's columns.
  attention::Array bits;
  attention::Array visibility;  // Its tokens are tiles of queries.
};

// A block of threads takes one tile of queries and one block of keys.
template <int Keys>
struct MaskSurvey {
  static constexpr int Threads = 512, BlocksPerUnit = 2;
  static constexpr int RowWords = 4, WaveQueries = Lanes / RowWords;

  struct Params {
    attention::Array mask;
    SurveyedMask surveyed;
    u32* counter;  // To clear, if the next launch has one.
    Divisor<u32> blocks, tiles, heads;
    int tile_queries, queries, keys;
  };

  XK_DEVICE static void run(const Params& params) {
    const auto& [bits, visibility] = params.surveyed;
    u32 batch = block_index();
    const int block = params.blocks.take(batch), tile = params.tiles.take(batch),
              head = params.heads.take(batch), lane = lane_index();
    const int first = tile * params.tile_queries,
              last = lesser(first + params.tile_queries, params.queries) - 1;
    // A lane reads the key of its own bit in each word. Past an end, the last one is repeated.
    const int bit = lesser(lane, Keys / RowWords - 1);
    i64 offsets[RowWords];
#pragma unroll
    for (int word = 0; word < RowWords; ++word) {
      const int key = block * Keys + bit / 2 * 8 + word * 2 + bit % 2;
      offsets[word] = lesser(key, params.keys - 1) * params.mask.column_stride;
    }
    let_next_kernel_start();
    wait_for_earlier_kernels();

    u32 any = 0, all = ~0u;
#pragma unroll 1
    for (int query = first + wave_index() * WaveQueries; query <= last;
         query += Threads / Lanes * WaveQueries) {
      u8 flags[Lanes];
#pragma unroll
      for (int index = 0; index < Lanes; ++index) {
        const u8* row =
            params.mask.template row<u8>(batch, lesser(query + index / RowWords, last), head);
        flags[index] = row[offsets[index % RowWords]];
      }
      u32 own = 0;
#pragma unroll
      for (int index = 0; index < Lanes; ++index) {
        const u32 word = __ballot_sync(AllLanes, flags[index]);
        if (index == lane) own = word;
      }
      any |= own, all &= own;
      u8* words = bits.template row<u8>(batch, query, head) + block * bits.column_stride;
      if (query + lane / RowWords <= last) reinterpret_cast<u32*>(words)[lane] = own;
    }
    const bool sees_any = __syncthreads_or(any), sees_all = __syncthreads_and(all == ~0u);
    if (thread_index() > 0) return;
    visibility.template row<Visibility>(batch, tile, head)[block] = Visibility(sees_any + sees_all);
    if (params.counter && block_index() == 0) *params.counter = 0;
  }
};

}  // namespace xk::sm90
