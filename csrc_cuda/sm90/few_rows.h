// The product of up to 16 rows of 16-bit activations with a large matrix of weights, as in
// decoding. Memory sets its time, and so does the pause between two launches. So every unit takes
// an equal share of the weights' rows, and needs no other unit's sums.
//
// A block takes bands of rows, a wave to each 16, and several such teams of waves share out k.
// They use mma.sync, since so narrow a wgmma is slower than memory. That also lets a lane take k
// in any order, and so read whole chunks of both operands.
#pragma once

#include <backend/mma_sync.h>
#include <backend/sm90/tma.h>
#include <kernels/schedule.h>
#include <xk/widen.h>

namespace xk::sm90 {

// Scales of the weights that change along k.
struct LineScales {
  const float* data;
  int row_stride, k_stride;
  Divisor<u32> block_rows, block_lines;
};

// The result's rows are those of the weights, and its `Columns` are the rows of the activations.
template <class Weight, class Activation, int Columns, bool IsScaled, class Results, int MathWaves>
struct FewRows {
  static constexpr int MathThreads = MathWaves * Lanes, Threads = MathThreads + Lanes;
  static constexpr int BlocksPerUnit = 2;  // The other is the next kernel's, getting ready.
  static constexpr int MostBandRows = 64, TileRows = 16, Atoms = Columns / 8, LineBytes = 128;
  static constexpr int Growth = sizeof(Activation) / sizeof(Weight);

  // Both maps cut k into lines, which are their third axis. A step has a line of the weights for
  // each team.
  struct Params {
    TensorMap weights, activations;
    u32 columns, lines, steps;
    u32 bands, band_rows, longer_bands;
    u32 box_rows;  // Of the weights. It is even, and covers the longer bands.
    Divisor<u32> teams;
    u32 stages, stage_bytes, copied_bytes;
    u32 prefetched_steps;
    u32 signal_step;  // At which, counted over all its bands, a block lets the next kernel in.
    u32 is_streamed;  // Whether the weights should make way in the cache.
    Results out;
    LineScales scales;
  };

  using Sums = float[Atoms][4];
  // Shared memory holds the ring's stages, this, and the ring's barriers.
  using WaveSums = float[MathWaves][Columns][TileRows + 4];

  struct Band {
    u32 first_row, rows;

    XK_DEVICE Band(const Params& params, u32 index)
        : first_row(index * params.band_rows + lesser(index, params.longer_bands)),
          rows(params.band_rows + (index < params.longer_bands)) {}
  };

  XK_DEVICE static void run(const Params& params) {
    auto* const wave_sums =
        reinterpret_cast<WaveSums*>(shared_memory() + params.stages * params.stage_bytes);
    const Ring ring{shared_address(wave_sums + 1), params.stages, params.stage_bytes,
                    shared_address(shared_memory())};
    const u32 wave = wave_index();
    if (wave == MathWaves && elect_one()) {
      params.weights.prefetch_descriptor();
      params.activations.prefetch_descriptor();
    }
    if (thread_index() < params.stages) {
      ring.full(thread_index()).initialize(1);
      ring.empty(thread_index()).initialize(MathWaves);
      Barrier::publish();
    }
    sync_block();
    if (wave < MathWaves) {
      multiply(params, ring, wave, *wave_sums);
    } else if (elect_one()) {
      load(params, ring);
    }
  }

  XK_DEVICE static u32 activation_bytes(const Params& params) {
    return params.teams.value * Growth * Columns * LineBytes;
  }

  XK_DEVICE static void load(const Params& params, Ring ring) {
    const CachePolicy streamed(params.is_streamed), kept(false);
    const int teams = params.teams.value;
    // Memory would idle while the kernel before this one ends.
    const int first_row = Band(params, block_index()).first_row;
#pragma unroll 1
    for (int step = 0; step < params.prefetched_steps; ++step) {
      params.weights.prefetch({0, first_row, {step * teams}}, streamed);
    }
    wait_for_earlier_kernels();

    u32 until_signal = params.signal_step;
    for (u32 band = block_index(); band < params.bands; band += gridDim.x) {
      const int row = Band(params, band).first_row;
#pragma unroll 1
      for (int step = 0; step < params.steps; ++step, ring.advance()) {
        if (until_signal-- == 0) let_next_kernel_start();
        const Barrier full = ring.full(ring.stage);
        ring.wait_until_empty();
        full.arrive_expecting(params.copied_bytes);
        params.weights.copy({0, row, {step * teams}}, ring.tiles + activation_bytes(params), full,
                            0, streamed);
        params.activations.copy({0, 0, {step * teams * Growth}}, ring.tiles, full, 0, kept);
      }
    }
  }

  // The scales of a lane's two rows.
  struct RowScales {
    int offsets[2];

    XK_DEVICE RowScales(const LineScales& scales, const Band& band, u32 row) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        u32 block = band.first_row + lesser(row + 8 * half, band.rows - 1);
        scales.block_rows.take(block);
        offsets[half] = block * scales.row_stride;
      }
    }

    XK_DEVICE const float* address(const Params& params, int half, u32 line) const {
      u32 block = lesser(line, params.lines - 1);
      params.scales.block_lines.take(block);
      return params.scales.data + (offsets[half] + int(block) * params.scales.k_stride);
    }

    XK_DEVICE Vector<float, 2> read(const Params& params, u32 line) const {
      if constexpr (!IsScaled) return {1.0f, 1.0f};
      return {load_global(address(params, 0, line)), load_global(address(params, 1, line))};
    }
  };

  XK_DEVICE static void multiply(const Params& params, Ring ring, u32 wave, WaveSums& wave_sums) {
    u32 tile = wave;
    const u32 team = params.teams.take(tile), teams = params.teams.value;
    const u32 row = tile * TileRows + lane_index() / 4;
    const Offsets offsets(params, team, row);
    const Band first(params, block_index());
    if constexpr (IsScaled) {
      const RowScales scales(params.scales, first, row);
      prefetch_global(scales.address(params, 0, team + lane_index() * teams));
    }
    if constexpr (!Results::Plain) tile_of(params, first).prefetch(thread_index());
    wait_for_earlier_kernels();

    for (u32 index = block_index(); index < params.bands; index += gridDim.x) {
      const Band band(params, index);
      const RowScales scales(params.scales, band, row);
      auto next_factors = scales.read(params, team);
      Sums sums = {};
#pragma unroll 1
      for (u32 line = team; line < params.steps * teams; line += teams, ring.advance()) {
        const auto factors = next_factors;
        next_factors = scales.read(params, line + teams);
        ring.wait_until_full();
        const auto release = [&] {
          sync_wave();
          ring.empty(ring.stage).arrive(elect_one());
        };
        if (line < params.lines && tile * TileRows < band.rows) {
          const Fragments fragments(ring.tiles, offsets);
          finish_shared_reads();
          release();
          fragments.add_product(sums, factors);
        } else {
          release();
        }
      }
      if (index != block_index()) sync_some(1, MathThreads);
      finish(params, band, sums, wave, wave_sums);
    }
  }

  // Where in a stage a lane's first chunk of each operand lies. It takes a quarter of the line, and
  // some lanes start with the second half of that, so that none meet in a bank.
  struct Offsets {
    u32 weights, activations;

    XK_DEVICE Offsets(const Params& params, u32 team, u32 row) {
      // A line along k is a panel of the activations. Those of the weights follow on as one.
      using Panels = BoxedTile<u8, Columns, LineBytes, Major::K, LineBytes>;
      const u32 quarter = lane_index() % 4, chunk = 2 * quarter + quarter / 2;
      weights =
          activation_bytes(params) + chunk_offset<Panels>(team * params.box_rows + row, chunk);
      activations = chunk_offset<Panels>(lane_index() / 4, Growth * (8 * team + chunk));
    }
  };

  // Rows past the band's feed sums that are never stored.
  struct Fragments {
    Chunk upper[2], lower[2], activations[2][Atoms][Growth];

    XK_DEVICE Fragments(u32 stage, const Offsets& offsets) {
      const auto read = [&](u32 first, int chunk, int line) {
        return load_shared(((stage + first) ^ chunk * VectorBytes) + line * LineBytes);
      };
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        upper[half] = read(offsets.weights, half, 0);
        lower[half] = read(offsets.weights, half, 8);
#pragma unroll
        for (int index = 0; index < Atoms * Growth; ++index) {
          const int atom = index / Growth, part = index % Growth;
          activations[half][atom][part] = read(offsets.activations, Growth * half + part, 8 * atom);
        }
      }
    }

    XK_DEVICE void add_product(Sums& sums, const Vector<float, 2>& factors) const {
      Sums parts[2] = {};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto above = widened(upper[half]), below = widened(lower[half]);
#pragma unroll
        for (int index = 0; index < 2 * Growth * Atoms; ++index) {
          const int atom = index % Atoms, at = index / Atoms * 2;
          const Chunk a = {above[at], below[at], above[at + 1], below[at + 1]};
          const Chunk& b = activations[half][atom][at / 4];
          multiply_16x8<Activation, Activation>(parts[half][atom], a, b[at % 4], b[at % 4 + 1]);
        }
      }
#pragma unroll
      for (int index = 0; index < 4 * Atoms; ++index) {
        const int atom = index / 4, value = index % 4;
        const float part = parts[0][atom][value] + parts[1][atom][value];
        sums[atom][value] = fmaf(part, factors[value / 2], sums[atom][value]);
      }
    }

    XK_DEVICE static Vector<u32, 4 * Growth> widened(const Chunk& codes) {
      return bit_cast<Vector<u32, 4 * Growth>>(widen<Activation, Weight>(codes));
    }
  };

  // Adds the teams' sums in a fixed order, and stores them.
  XK_DEVICE static void finish(const Params& params, const Band& band, const Sums& sums, u32 wave,
                               WaveSums& wave_sums) {
#pragma unroll
    for (int index = 0; index < 4 * Atoms; ++index) {
      const int atom = index / 4, value = index % 4;
      wave_sums[wave][8 * atom + lane_index() % 4 * 2 + value % 2]
               [value / 2 * 8 + lane_index() / 4] = sums[atom][value];
    }
    sync_some(1, MathThreads);
    // One run a thread, so that all of an epilogue's reads are in flight together.
    constexpr int Run = Columns * MostBandRows / MathThreads;
    const u32 row = thread_index() % MostBandRows, column = thread_index() / MostBandRows * Run;
    if (row >= band.rows || column >= params.columns) return;
    const u32 teams = params.teams.value;
    float totals[Run] = {};
#pragma unroll
    for (int index = 0; index < MathWaves * Run; ++index) {
      const int team = index / Run, at = index % Run;
      if (team < teams)
        totals[at] += wave_sums[row / TileRows * teams + team][column + at][row % TileRows];
    }
    tile_of(params, band).template store_run<Run>(row, column, totals);
  }

  XK_DEVICE static auto tile_of(const Params& params, const Band& band) {
    return params.out.tile_in([](const auto& array) { return array.data; }, 0, band.first_row, 0,
                              band.rows, params.columns);
  }
};

}  // namespace xk::sm90
