// The ways from a warpgroup's sums to global memory. row_store.h has one more. Each has:
//   prefetch(tile)     a chance to fill L2, some steps before the tile's end
//   prepare(tile)      a chance to read ahead, while the tile's last products run
//   take(sums, tile)   accepts a finished tile
//   step()             makes a little progress on it, between the next tile's products
//   finish()           completes it
#pragma once

#include <backend/sm90/barrier.h>
#include <backend/sm90/wgmma.h>
#include <xk/output_tile.h>

namespace xk::sm90 {

// What a store may use besides its registers.
struct Workspace {
  u8* stages;      // The ring's tiles, which are free after a block's last product.
  u8* own;         // The store's SharedBytes.
  i64 row_stride;  // The result's. A copy from each tile would take two registers.
  u32 cluster_splits, split;
  u32 first_peer, peer_stride;  // The ranks of the blocks that hold the tile's splits.
};

// Two neighbours, from a lane's sum number `first` on, as the result will hold them.
// `of_c` is their pair of c, if that was read ahead.
template <class Sums, class Out, class Finisher, class... OfC>
XK_DEVICE Vector<Out, 2> finished_pair(const Sums& sums, int first,
                                       const OutputTile<Out, Finisher>& tile,
                                       typename Finisher::RowTerms of_row,
                                       const Vector<typename Finisher::Terms, 2>& of_columns,
                                       OfC... of_c) {
  const int row = Sums::row(first), column = Sums::column(first);
  const auto left = tile.finish(sums.sums[first], of_row, of_columns[0], row, column, &of_c[0]...);
  const decltype(left) values[2] = {
      left, tile.finish(sums.sums[first + 1], of_row, of_columns[1], row, column + 1, &of_c[1]...)};
  return rounded<Out, 2>(values);
}

// For those that do all their work in take().
struct StoresAtOnce {
  template <class Tile>
  XK_DEVICE void prefetch(const Tile&) const {}
  template <class Tile>
  XK_DEVICE void prepare(const Tile&) const {}
  XK_DEVICE void step() {}
  XK_DEVICE void finish() {}
};

// Straight from registers, for any type and strides.
struct DirectStore : StoresAtOnce {
  static constexpr int SharedBytes = 0;

  XK_DEVICE explicit DirectStore(const Workspace&) {}

  template <class Sum, int TileN, class Tile>
  XK_DEVICE void take(const GroupSums<Sum, TileN>& sums, const Tile& tile) {
    if constexpr (Tile::Plain) {
      tile.store(sums);
    } else {
      // Sixteen columns at a time, since the registers could not hold what all of them read.
      const typename Tile::RowTerms of_rows[2] = {tile.row_terms(sums.row(0)),
                                                  tile.row_terms(sums.row(2))};
#pragma unroll
      for (int first = 0; first < TileN / 2; first += 8) {
        if (2 * first >= tile.columns) break;
        typename Tile::Value values[8];
#pragma unroll
        for (int at = first; at < first + 8; ++at) {
          const int row = sums.row(at), column = sums.column(at);
          values[at - first] = tile.finish(sums.sums[at], of_rows[at / 2 % 2],
                                           tile.column_terms(column), row, column);
        }
#pragma unroll
        for (int at = first; at < first + 8; at += 2) {
          tile.template store_finished<2>(sums.row(at), sums.column(at), values + at - first);
        }
      }
    }
  }
};

// For 16-bit results whose columns are contiguous, in aligned runs of four. That is a product with
// its operands exchanged, which lets the finely cut side of the tile lie along the result's rows.
struct ColumnStore : StoresAtOnce {
  static constexpr int SharedBytes = 0;

  XK_DEVICE explicit ColumnStore(const Workspace&) {}

  template <class Sum, int TileN, class Tile>
  XK_DEVICE void take(const GroupSums<Sum, TileN>& sums, const Tile& tile) {
    using Terms = Vector<typename Tile::Terms, 2>;
    const typename Tile::RowTerms of_rows[2] = {tile.row_terms(sums.row(0)),
                                                tile.row_terms(sums.row(2))};
    // Transposed, a lane has two rows in each half of the wave's 16. It trades one pair with its
    // neighbour for a run of four, so that four lanes fill a 32-byte sector.
    const int in_column = lane_index() % 4, column = lane_index() / 4;
    const bool takes_lower = in_column % 2;
    const int row = wave_index() * WaveRows + takes_lower * 8 + in_column / 2 * 4;
    const int columns = row < tile.rows ? tile.columns - column : 0;
    auto* to = tile.origin + row + column * tile.column_stride;
#pragma unroll
    for (int group = 0; group < TileN / 8; ++group, to += 8 * tile.column_stride) {
      const int first = 4 * group;
      const Terms of_columns = {tile.column_terms(sums.column(first)),
                                tile.column_terms(sums.column(first + 1))};
      const u32 upper =
          transpose(bit_cast<u32>(finished_pair(sums, first, tile, of_rows[0], of_columns)));
      const u32 lower =
          transpose(bit_cast<u32>(finished_pair(sums, first + 2, tile, of_rows[1], of_columns)));
      const u32 traded = shuffle_xor<1>(takes_lower ? upper : lower);
      const Vector<u32, 2> run = {takes_lower ? traded : upper, takes_lower ? lower : traded};
      if (8 * group < columns) store_global(reinterpret_cast<Vector<u32, 2>*>(to), run);
    }
  }

 private:
  XK_DEVICE static u32 transpose(u32 pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
  }
};

// For a tile whose splits of k are the blocks of one cluster. Each block owns some of the columns.
// The others send it their sums of those, and it adds them in a fixed order, so there is no scratch
// and no second launch. A block can take only one tile, since the sums overwrite the ring.
struct ClusterSum : StoresAtOnce {
  static constexpr int SharedBytes = VectorBytes;

  const Workspace workspace;
  const Barrier received;

  XK_DEVICE explicit ClusterSum(const Workspace& workspace)
      : workspace(workspace), received{shared_address(workspace.own)} {
    if (thread_index() == 0) {
      received.initialize(1);
      Barrier::publish();
    }
  }

  template <class Sum, int TileN, class Tile>
  XK_DEVICE void take(const GroupSums<Sum, TileN>& sums, const Tile& tile) {
    // A lane's sums in eight columns: a pair in each of two rows. They travel together.
    using Quad = Vector<Sum, 4>;
    constexpr int Quads = TileN / 8;
    const int splits = workspace.cluster_splits;
    const int share = 2 * ceil_div(Quads / 2, splits), first = workspace.split * share;
    const int owned = greater(0, lesser(share, Quads - first));
    const int waves = ceil_div(greater(tile.rows, 0), WaveRows), threads = waves * Lanes;
    // A quad goes to the thread of its own number: [split][quad of the share][thread].
    Quad* const inbox = reinterpret_cast<Quad*>(workspace.stages) + thread_index();
    if (thread_index() == 0)
      received.arrive_expecting((splits - 1) * owned * threads * sizeof(Quad));
    sync_cluster();  // Every ring is free now.
    if (wave_index() >= waves) return;

    u32 owner = workspace.first_peer;
    int place = 0;
#pragma unroll
    for (int quad = 0; quad < Quads; ++quad) {
      const Sum* values = &sums.sums[4 * quad];
      const Quad sent = {values[0], values[1], values[2], values[3]};
      Quad* const slot = inbox + (first + place) * threads;
      if (owner == rank_in_cluster()) {
        *slot = sent;
      } else {
        received.send(shared_address(slot), bit_cast<Chunk>(sent), owner);
      }
      if (++place == share) place = 0, owner += workspace.peer_stride;
    }

    received.wait_for_cluster(0);
    __syncwarp();
    // A lane adds up the quads of two neighbours, so that four lanes fill a 32-byte sector.
    const int in_row = lane_index() % 4;
    const Quad* const pair = inbox - in_row + in_row % 2 * 2;
#pragma unroll 1
    for (int quad = in_row / 2; quad < owned; quad += 2) {
      Sum upper[4] = {}, lower[4] = {};
#pragma unroll 2
      for (int split = 0; split < splits; ++split) {
        const Quad* parts = pair + (split * share + quad) * threads;
#pragma unroll
        for (int value = 0; value < 4; ++value) {
          upper[value] += parts[value / 2][value % 2];
          lower[value] += parts[value / 2][2 + value % 2];
        }
      }
      const int row = sums.row(0), column = (first + quad) * 8 + in_row % 2 * 4;
      tile.template store_run<4>(row, column, upper);
      tile.template store_run<4>(row + 8, column, lower);
    }
  }
};

}  // namespace xk::sm90
