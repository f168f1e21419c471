// Attention on any chip: prefill, paged decode and MLA are this one loop over blocks of keys.
//
// A block's waves form a grid with three axes. Along the first they have different rows. Along the
// second, in teams, they have different keys of each block, and blend their results at the end:
// that keeps them all busy with few rows. Along the third they have slices of a head that is too
// wide for one wave's registers, and add their parts of the scores in shared memory.
#pragma once

#include <kernels/attention/products.h>
#include <kernels/attention/results.h>

namespace xk::attention {

// Scores are products of ScoreInput, and the weighted sums are products of Input. Mask is the
// element of the mask array, or void.
template <class Q, class KV, class ScoreInput, class Input, class Out, class Mask, int Depth,
          int Width, int Strips, int WavesDown, int Teams, int Slices, int Keys, int Stages,
          int Resident, bool ValuesAreKeys, bool Capped, bool Split, bool InWords>
struct Portable {
  struct Params {
    Arguments args;
    int early_keys;  // Of each block, to prefetch while the kernel ahead ends.
  };
  static constexpr int Waves = WavesDown * Teams * Slices, Threads = Waves * Lanes;
  static constexpr int BlocksPerUnit = Resident;

  using Atom = AtomFor<Input>;
  using Layout = ScoreLayout<Atom>;
  using Softmax = OnlineSoftmax<Atom, false>;
  static constexpr int WaveRows = Strips * Atom::M, TeamKeys = Keys / Teams;
  static constexpr int Columns = Width / Slices;
  static_assert(TeamKeys % Atom::K == 0, "a team needs whole atoms of keys");
  using Blocks = KeyBlocks<Waves, Keys, Depth * sizeof(KV), !ValuesAreKeys * Width * sizeof(KV),
                           Stages, InWords>;
  using Queries = QueriesByKeys<ScoreInput, Q, KV, Layout, Strips, Keys, Depth, Slices>;
  using Values = WeightsByValues<Input, KV, Strips, Keys, Width, Columns>;
  using Scores = float[Strips][TeamKeys / Atom::N][Atom::Values];
  static constexpr int StripScores = SumCount<Scores> / Strips;

  // A mask may hold the least float, which has no room for the change of base.
  static constexpr bool Masked = !IsSame<Mask, void>;
  static constexpr float EarlyFactor = Masked ? 1 : Log2OfE, LateFactor = Masked ? Log2OfE : 1;
  // Decoding these keys in software leaves no registers to hold the mask meanwhile.
  static constexpr bool MasksLate = IsSame<KV, float8_e4m3fnuz> && !NativeFp8<KV>;

  const Arguments& args;
  const Work& work;
  const int lane = lane_index();
  const u32 wave = wave_index();
  const int slice = wave % Slices, team = wave / Slices % Teams;
  const int down = WavesDown > 1 ? wave / Slices / Teams : 0;

  XK_DEVICE static void run(const Params& params) {
    const Arguments& args = params.args;
    // A first round finds the work from lengths and pages that may yet change, only to prefetch.
#pragma unroll 1
    for (int round = AsyncCopy && params.early_keys ? 0 : 1; round < 2; ++round) {
      if (round) {
        wait_for_earlier_kernels();
        let_next_kernel_start();
      }
      walk_works<Split>(args, block_index(), [&](const Work& work) {
        Blocks blocks(args, work, sizeof(KV));
        if (round) {
          Portable{args, work}.attend(blocks);
        } else {
          blocks.prefetch(params.early_keys);
        }
        return round > 0;
      });
    }
  }

  // One of the wave's rows. Those that the work lacks repeat its last, and are not stored.
  XK_DEVICE Row wave_row(int row) const {
    return row_of(args.heads, work, lesser(down * WaveRows + row, work.rows - 1));
  }
  XK_DEVICE Row lane_row(int strip, int slot) const {
    return wave_row(strip * Atom::M + Layout::row(lane, slot));
  }

  // Calls visit(strip, value) for each of a lane's scores.
  template <class Visit>
  XK_DEVICE static void for_each_score(Visit visit) {
#pragma unroll
    for (int index = 0; index < SumCount<Scores>; ++index) {
      visit(index / StripScores, index % StripScores);
    }
  }

  XK_DEVICE void attend(Blocks& blocks) const {
    const Sequence& sequence = work.sequence;
    blocks.look_up_pages();
    // These loads go ahead of the keys', or they would queue behind every stage of them.
    const Queries queries(slice, args.depth, [&](int row) {
      const Row place = wave_row(row);
      return args.q.row<const Q>(sequence.batch, sequence.first_query + place.query, place.head);
    });
    const Band band(args.window, sequence, wave_row(0).query, wave_row(WaveRows - 1).query);
    float scales[Strips][Layout::Rows];
#pragma unroll
    for (int index = 0; index < Strips * Layout::Rows; ++index) {
      sum_at(scales, index) = scale_of(lane_row(index / Layout::Rows, index % Layout::Rows));
    }

    Softmax softmax[Strips];
    Values values;
    blocks.for_each([&](int first_key, u8* stage) {
      const int key = first_key + team * TeamKeys;
      bool sees = down * WaveRows < work.rows && band.sees_any(key, TeamKeys);
      Scores scores = {}, biases;
      if constexpr (Masked && !MasksLate) sees = sees && read_mask(biases, key);
      if (sees) queries.multiply(scores, stage, team * TeamKeys);
      if constexpr (Masked && MasksLate) sees = sees && read_mask(biases, key);
      if constexpr (Slices > 1) add_slices(scores);
      if (!sees) return;

      for_each_score([&](int strip, int value) {
        float& score = sum_at(scores[strip], value);
        score *= scales[strip][Layout::slot(value)];
        if constexpr (Capped) score = hyperbolic_tangent(score) * (args.softcap * EarlyFactor);
        if constexpr (Masked) {
          const float bias = sum_at(biases[strip], value);
          score = bias == -infinity<float>() ? bias : score + bias;
        }
      });
      if (band.hides_on_left(key) || band.hides_on_right(key, TeamKeys)) hide(scores, key);
#pragma unroll
      for (int strip = 0; strip < Strips; ++strip) {
        Softmax::rescale(values.sums[strip], softmax[strip].weigh(scores[strip], LateFactor));
      }
      values.multiply(scores, stage + Blocks::ValuesOffset, team * TeamKeys, slice * Columns);
    });
#pragma unroll
    for (int strip = 0; strip < Strips; ++strip) store(strip, softmax[strip], values);
  }

  XK_DEVICE float scale_of(const Row& row) const {
    const float scale = args.scale * (Capped ? 1 : EarlyFactor);
    if constexpr (!IsFp8<KV>) return scale;
    const int batch = work.sequence.batch, member = row.head - work.kv_head * args.heads.group;
    return scale * args.q_scales.at(batch, work.kv_head, member) *
           args.k_scales.at(batch, work.kv_head);
  }

  // What the mask adds to each score, and whether it leaves any of the wave's visible.
  XK_DEVICE bool read_mask(Scores& biases, int first_key) const {
    bool sees = false;
    const int own_key = first_key + Layout::column(lane, 0);
    const i64 stride = afresh(args.mask.column_stride);
    for_each_score([&](int strip, int value) {
      const Row row = lane_row(strip, Layout::slot(value));
      const u8* own =
          args.mask.row<u8>(work.sequence.batch, row.query, row.head) + own_key * stride;
      const auto* element = reinterpret_cast<const Mask*>(own + Layout::column(0, value) * stride);
      float& bias = sum_at(biases[strip], value) = -infinity<float>();
      if (own_key + Layout::column(0, value) >= work.sequence.keys) return;
      if constexpr (IsSame<Mask, u8>) {
        bias = *element ? 0 : bias;
      } else {
        bias = to_float(*element);
      }
      sees |= bias != -infinity<float>();
    });
    return allreduce_lanes(u32{sees}, [](u32 a, u32 b) { return a | b; });
  }

  XK_DEVICE void hide(Scores& scores, int key) const {
#pragma unroll
    for (int strip = 0; strip < Strips; ++strip) {
      KeyRange seen[Layout::Rows];
#pragma unroll
      for (int slot = 0; slot < Layout::Rows; ++slot) {
        seen[slot] = seen_by(args.window, work.sequence, lane_row(strip, slot).query);
      }
      hide_left<Layout>(scores[strip], key, seen);
      hide_right<Layout>(scores[strip], key, seen);
    }
  }

  // Every slice adds them in one order, and so they all come to the same weights.
  XK_DEVICE void add_slices(Scores& scores) const {
    using Four = Vector<float, 4>;
    constexpr int Fours = SumCount<Scores> / 4;
    Four* first = reinterpret_cast<Four*>(shared_memory() + Blocks::Bytes) +
                  (wave - slice) * Fours * Lanes + lane;
    const auto score = [&](int index) -> float& {
      return sum_at(scores[index / StripScores], index % StripScores);
    };
#pragma unroll
    for (int four = 0; four < Fours; ++four) {
      const Four own{score(4 * four), score(4 * four + 1), score(4 * four + 2),
                     score(4 * four + 3)};
      write_whole(first + (slice * Fours + four) * Lanes, own);
    }
    sync_block();
    for_each_score([&](int strip, int value) { sum_at(scores[strip], value) = 0; });
#pragma unroll 2
    for (int other = 0; other < Slices; ++other) {
#pragma unroll
      for (int four = 0; four < Fours; ++four) {
        const Four part = read_whole<Four>(first + (other * Fours + four) * Lanes);
#pragma unroll
        for (int index = 0; index < 4; ++index) score(4 * four + index) += part[index];
      }
    }
  }

  // Through shared memory, where the teams meet and columns come back into order.
  XK_DEVICE void store(int strip, const Softmax& softmax, const Values& values) const {
    constexpr int Run = PerChunk<Out>, Pitch = Width + Run, Lines = WavesDown * Atom::M;
    float* means = reinterpret_cast<float*>(shared_memory());
    Weight* weights = reinterpret_cast<Weight*>(means + Teams * Lines * Pitch);
    const auto line_of = [&](int slot) {
      return team * Lines + down * Atom::M + Layout::row(lane, slot);
    };
    const float scale = IsFp8<KV> ? args.v_scales.at(work.sequence.batch, work.kv_head) : 1;
    float factors[Layout::Rows];
#pragma unroll
    for (int slot = 0; slot < Layout::Rows; ++slot) {
      const Weight weight = softmax.finish(slot, LateFactor);
      factors[slot] = weight.total == 0 ? 0 : normalizer(weight) * scale;
      if (slice == 0 && !(lane & Layout::RowLanes)) weights[line_of(slot)] = weight;
    }
#pragma unroll
    for (int value = 0; value < Values::Atoms * Atom::Values; ++value) {
      const int slot = Layout::slot(value), column = slice * Columns + Values::column(lane, value);
      const float mean = sum_at(values.sums[strip], value) * factors[slot];
      means[line_of(slot) * Pitch + column] = factors[slot] == 0 ? 0 : mean;
    }
    sync_block();

#pragma unroll 1
    for (u32 index = thread_index(); index < Lines * Width / Run; index += Threads) {
      const u32 line = index / (Width / Run), column = index % (Width / Run) * Run;
      const int row = line / Atom::M * WaveRows + strip * Atom::M + line % Atom::M;
      if (row >= work.rows) break;
      Partial<Run> parts[Teams];
#pragma unroll
      for (int team = 0; team < Teams; ++team) {
        const float* own = means + (team * Lines + line) * Pitch + column;
        parts[team] = {weights[team * Lines + line],
                       *reinterpret_cast<const Vector<float, Run>*>(own)};
      }
      Destination<Out>(args, work, row).store(column, blend(parts));
    }
    sync_block();
  }
};

}  // namespace xk::attention
