// The ways from a warpgroup's sums to global memory. Each has:
//   take(mma, tile)   accepts a finished tile
//   step()            makes a little progress on it, between the next tile's products
//   finish()          completes it
#pragma once

#include <backend/sm90/barrier.h>
#include <backend/sm90/wgmma.h>
#include <xk/chunk.h>
#include <xk/output_tile.h>

namespace xk::sm90 {

// What an epilogue may use besides its registers.
struct Workspace {
  u8* stages;  // The ring's tiles, which are free after a block's last product.
  u8* own;     // The epilogue's SharedBytes.
  u32 cluster_splits, split;
  u32 first_peer, peer_stride;  // The ranks of the blocks that hold the tile's splits.
};

// Straight from registers, for any type and strides.
template <class Out, int TileM, int TileN>
struct DirectStore {
  static constexpr int SharedBytes = 0;

  XK_DEVICE explicit DirectStore(const Workspace&) {}

  template <class Mma>
  XK_DEVICE void take(const Mma& mma, const OutputTile<Out>& tile) {
    tile.store(mma);
  }
  XK_DEVICE void step() {}
  XK_DEVICE void finish() {}
};

// For 16-bit results with contiguous rows, of any alignment. A wave passes its 16 rows through
// shared memory, eight at a time, and writes them as aligned chunks while the tensor cores are
// already on the next tile.
template <class Out, int TileM, int TileN>
struct RowStore {
  static constexpr int Width = PerChunk<Out>;
  static constexpr int StagedRows = 8, RowsPerStep = 4;
  static constexpr int Pitch = TileN + Width;  // The extra chunk puts the rows in different banks.
  static constexpr int SharedBytes = TileM / WaveRows * StagedRows * Pitch * sizeof(Out);
  static constexpr int Pairs = TileN / 8;  // A lane's, in one row.
  static constexpr int LanesPerRow = TileN > 128 ? 32 : TileN > 64 ? 16 : 8;
  static constexpr int RowsAtOnce = Lanes / LanesPerRow, Passes = RowsPerStep / RowsAtOnce;

  Out* const staged;
  u32 lower_rows[Pairs];
  Out* origin;  // Of the next row.
  i64 row_stride;
  int next_row = 0, rows = 0, columns;
  bool is_aligned;

  XK_DEVICE explicit RowStore(const Workspace& workspace)
      : staged(reinterpret_cast<Out*>(workspace.own) + wave_index() * StagedRows * Pitch) {}

  template <class Mma>
  XK_DEVICE void take(const Mma& mma, const OutputTile<Out>& tile) {
    u32 upper_rows[Pairs];
#pragma unroll
    for (int pair = 0; pair < Pairs; ++pair) {
      upper_rows[pair] = pack<Out>(mma.sums[4 * pair], mma.sums[4 * pair + 1]);
      lower_rows[pair] = pack<Out>(mma.sums[4 * pair + 2], mma.sums[4 * pair + 3]);
    }
    stage(upper_rows);
    const int first_row = wave_index() * WaveRows;
    row_stride = tile.row_stride;
    origin = tile.origin + first_row * row_stride;
    rows = lesser(tile.rows - first_row, WaveRows);
    columns = tile.columns;
    next_row = 0;
    is_aligned = (misalignment(origin) / sizeof(Out) | row_stride | columns) % Width == 0;
  }

  XK_DEVICE void step() {
    if (next_row >= rows) return;
    if (next_row == StagedRows) stage(lower_rows);
    if (is_aligned) {
      store_aligned();
    } else {
      store_edges();
      store_realigned();
    }
    next_row += RowsPerStep;
    origin += RowsPerStep * row_stride;
  }

  XK_DEVICE void finish() {
#pragma unroll 1
    while (next_row < rows) step();
  }

 private:
  XK_DEVICE void stage(const u32 (&pairs)[Pairs]) const {
    // Each eight lanes point at the rows of one 8x8 matrix.
    const u32 address =
        shared_address(staged + lane_index() % 8 * Pitch + lane_index() / 8 * Width);
    __syncwarp();
#pragma unroll
    for (int pair = 0; pair < Pairs; pair += 4) {
      if (pair + 4 <= Pairs) {
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
                         address + pair * VectorBytes),
                     "r"(pairs[pair]), "r"(pairs[pair + 1]), "r"(pairs[(pair + 2) % Pairs]),
                     "r"(pairs[(pair + 3) % Pairs])
                     : "memory");
      } else {
        asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1,%2};" ::"r"(
                         address + pair * VectorBytes),
                     "r"(pairs[pair]), "r"(pairs[pair + 1])
                     : "memory");
      }
    }
    __syncwarp();
  }

  // Rows count from the step's first, here and below.
  XK_DEVICE const Out* staged_row(int row) const {
    return staged + (u32(next_row) % StagedRows + row) * Pitch;
  }

  XK_DEVICE Chunk staged_chunk(int row, int column) const {
    Chunk words;
    asm volatile("ld.shared.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(staged_row(row) + column))
                 : "memory");
    return words;
  }

  XK_DEVICE static int lane_row(int pass) { return pass * RowsAtOnce + lane_index() / LanesPerRow; }
  XK_DEVICE static int lane_column() { return lane_index() % LanesPerRow * Width; }

  XK_DEVICE void store_aligned() const {
    if (lane_column() >= columns) return;
    Chunk chunks[Passes];
#pragma unroll
    for (int pass = 0; pass < Passes; ++pass) {
      chunks[pass] = staged_chunk(lane_row(pass), lane_column());
    }
    Out* to = origin + lane_row(0) * row_stride + lane_column();
#pragma unroll
    for (int pass = 0; pass < Passes; ++pass, to += RowsAtOnce * row_stride) {
      if (next_row + lane_row(pass) < rows)
        store_global(reinterpret_cast<Chunk*>(to), chunks[pass]);
    }
  }

  // The elements before a row's first chunk boundary, and after its last, go one by one.
  XK_DEVICE void store_edges() const {
    const int row = lane_index() / Width, edge = lane_index() % Width;
    if (row >= RowsPerStep || next_row + row >= rows) return;
    Out* to = origin + row * row_stride;
    const int head = head_length(to), tail = head + (columns - head) / Width * Width + edge;
    if (edge < head) to[edge] = staged_row(row)[edge];
    if (tail < columns) to[tail] = staged_row(row)[tail];
  }

  XK_DEVICE void store_realigned() const {
    if (lane_column() >= columns) return;
    Chunk low[Passes], high[Passes];
#pragma unroll
    for (int pass = 0; pass < Passes; ++pass) {
      low[pass] = staged_chunk(lane_row(pass), lane_column());
      high[pass] = staged_chunk(lane_row(pass), lane_column() + Width);
    }
    Out* to = origin + lane_row(0) * row_stride + lane_column();
#pragma unroll
    for (int pass = 0; pass < Passes; ++pass, to += RowsAtOnce * row_stride) {
      const int head = head_length(to);
      const Chunk chunk = realign(low[pass], high[pass], head * sizeof(Out));
      if (next_row + lane_row(pass) < rows && head + lane_column() + Width <= columns) {
        store_global(reinterpret_cast<Chunk*>(to + head), chunk);
      }
    }
  }

  XK_DEVICE int head_length(const Out* row) const {
    return lesser<int>((VectorBytes - misalignment(row)) % VectorBytes / sizeof(Out), columns);
  }
};

// For 16-bit results whose columns are contiguous, in aligned runs of four. That is a product with
// its operands exchanged, which lets the finely cut side of the tile lie along the result's rows.
template <class Out, int TileM, int TileN>
struct ColumnStore {
  static constexpr int SharedBytes = 0;

  XK_DEVICE explicit ColumnStore(const Workspace&) {}

  template <class Mma>
  XK_DEVICE void take(const Mma& mma, const OutputTile<Out>& tile) {
    // Transposed, a lane has two rows in each half of the wave's 16. It trades one pair with its
    // neighbour for a run of four, so that four lanes fill a 32-byte sector.
    const int in_column = lane_index() % 4, column = lane_index() / 4;
    const bool takes_lower = in_column % 2;
    const int row = wave_index() * WaveRows + takes_lower * 8 + in_column / 2 * 4;
    const int columns = row < tile.rows ? tile.columns - column : 0;
    Out* to = tile.origin + row + column * tile.column_stride;
#pragma unroll
    for (int group = 0; group < TileN / 8; ++group, to += 8 * tile.column_stride) {
      const float* sums = &mma.sums[4 * group];
      const u32 upper = transpose(pack<Out>(sums[0], sums[1]));
      const u32 lower = transpose(pack<Out>(sums[2], sums[3]));
      const u32 traded = shuffle_xor<1>(takes_lower ? upper : lower);
      const Vector<u32, 2> run = {takes_lower ? traded : upper, takes_lower ? lower : traded};
      if (8 * group < columns) store_global(reinterpret_cast<Vector<u32, 2>*>(to), run);
    }
  }
  XK_DEVICE void step() {}
  XK_DEVICE void finish() {}

 private:
  XK_DEVICE static u32 transpose(u32 pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
  }
};

// For a tile whose splits of k are the blocks of one cluster. Each block owns some of the columns.
// The others send it their sums of those, and it adds them in a fixed order, so there is no scratch
// and no second launch. A block can take only one tile, since the sums overwrite the ring.
template <class Out, int TileM, int TileN>
struct ClusterSum {
  static constexpr int SharedBytes = VectorBytes;
  // A lane's sums in eight columns: a pair in each of two rows. They travel together.
  using Quad = Vector<float, 4>;
  static constexpr int Quads = TileN / 8;

  const Workspace workspace;
  const Barrier received;

  XK_DEVICE explicit ClusterSum(const Workspace& workspace)
      : workspace(workspace), received{shared_address(workspace.own)} {
    if (thread_index() == 0) {
      received.initialize(1);
      Barrier::publish();
    }
  }

  template <class Mma>
  XK_DEVICE void take(const Mma& mma, const OutputTile<Out>& tile) {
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
      const float* sums = &mma.sums[4 * quad];
      Quad* const slot = inbox + (first + place) * threads;
      if (owner == rank_in_cluster()) {
        *slot = {sums[0], sums[1], sums[2], sums[3]};
      } else {
        received.send(shared_address(slot), sums, owner);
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
      float upper[4] = {}, lower[4] = {};
#pragma unroll 2
      for (int split = 0; split < splits; ++split) {
        const Quad* parts = pair + (split * share + quad) * threads;
#pragma unroll
        for (int value = 0; value < 4; ++value) {
          upper[value] += parts[value / 2][value % 2];
          lower[value] += parts[value / 2][2 + value % 2];
        }
      }
      const int row = Mma::row(0), column = (first + quad) * 8 + in_row % 2 * 4;
      tile.template store_run<4>(row, column, upper);
      tile.template store_run<4>(row + 8, column, lower);
    }
  }
  XK_DEVICE void step() {}
  XK_DEVICE void finish() {}
};

}  // namespace xk::sm90
