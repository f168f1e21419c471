// Both results of quantize_with_transpose for a dense matrix with one short side, which would leave
// the patches of quantize_tiles.h part empty.
//
// A tile has all the short side. It goes to shared memory as it lies, and each result is made from
// there by element. One of them is a span of memory, and the other a piece of each of a few lines.
#pragma once

#include <kernels/fold_spans.h>
#include <kernels/quantize.h>
#include <xk/reduce.h>

namespace xk {

// A tile is Long x Short, and x has Short columns if Tall, or else Short rows. Each result has
// blocks along its own lines, of ShortBlock or LongBlock elements.
template <class In, class Out, bool Tall, int Long, int Short, int LongBlock, int ShortBlock,
          int BlockThreads, int ShortTeam, int LongTeam, int ShortSkip, int LongSkip>
struct QuantizeNarrow {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1024 / Threads;
  using Fold = Quantization<In, Out>;

  // Its strides go along the long side, and then along the short one.
  struct Scales {
    float* data;
    i64 strides[2];
  };

  struct Params {
    u32 first_block;
    In* x;
    Out *short_lines, *long_lines;
    Scales short_scales, long_scales;
    SpacedRows x_rows, long_rows;
    i64 length;
    int short_offset, long_offset;  // In shared memory.
  };

  // Of `Length` elements that are `step` apart, by a Team of neighbouring lanes. The whole wave
  // must make the call. It returns the scale.
  template <int Team, int Length>
  XK_DEVICE static float quantize(In* x, int step, Out* out, bool exists) {
    constexpr int Count = ceil_div(Length, Team), Padded = ceil_div(Count, Few<Out>) * Few<Out>;
    const int member = u32(thread_index()) % Team;
    const auto has = [&](int at) {
      return (at + 1) * Team <= Length || at * Team + member < Length;
    };
    const Fold fold({});
    x = reinterpret_cast<In*>(summed_address(reinterpret_cast<u8*>(x + member * step)));
    float values[Padded] = {}, absmax = fold.start();
#pragma unroll
    for (int at = 0; at < Count; ++at) {
      if (has(at)) values[at] = fold.read(x[at * Team * step]);
    }
    fold.add(absmax, values);
    const auto block = fold.summarize(allreduce<Team>(absmax, Max{}));
    if (!exists) return block.scale;
    out = reinterpret_cast<Out*>(summed_address(reinterpret_cast<u8*>(out + member)));
#pragma unroll
    for (float& value : values) value = fold.map(block, value);
#pragma unroll
    for (int first = 0; first < Padded; first += Few<Out>) {
      const auto elements = fold.template elements<Few<Out>>(values + first);
#pragma unroll
      for (int at = first; at < first + Few<Out>; ++at) {
        if (has(at)) out[at * Team] = elements[at - first];
      }
    }
    return block.scale;
  }

  // Calls visit(number, exists) with a Team for each of Count, and all the lanes of a wave alike.
  // Neighbouring teams are Skip numbers apart, which spares bank conflicts.
  template <int Team, int Count, int Skip, class Visit>
  XK_DEVICE static void for_each_team(Visit visit) {
#pragma unroll 1
    for (u32 index = thread_index(); index - lane_index() < Count * Team; index += Threads) {
      visit(lesser<u32>(index / Team, Count - 1) * Skip % Count,
            Count * Team % Lanes == 0 || index < Count * Team);
    }
  }

  XK_DEVICE static void quantize_short_line(In* x, int step, Out* out, float* scales,
                                            i64 scale_stride, bool exists) {
    const bool leads = exists && u32(thread_index()) % ShortTeam == 0;
#pragma unroll 1
    for (int block = 0; block < Short / ShortBlock; ++block) {
      const float scale = quantize<ShortTeam, ShortBlock>(x, step, out, exists);
      if (leads) *scales = scale;
      x += ShortBlock * step, out += ShortBlock, scales += scale_stride;
    }
    if constexpr (Short % ShortBlock > 0) {
      const float scale = quantize<ShortTeam, Short % ShortBlock>(x, step, out, exists);
      if (leads) *scales = scale;
    }
  }

  XK_DEVICE static void run(const Params& params) {
    const i64 first = i64{params.first_block + block_index()} * Long;
    const int length = lesser<i64>(params.length - first, Long);
    const int long_step = Tall ? Short : 1, short_step = Tall ? 1 : params.x_rows.shared_pitch;
    In* const source = params.x + first * long_step;
    Out* const short_target = params.short_lines + first * Short;
    Out* const long_target = params.long_lines + first;
    In* const x = placed_like(source, shared_memory());
    Out* const short_lines = placed_like(short_target, shared_memory() + params.short_offset);
    Out* const long_lines = placed_like(long_target, shared_memory() + params.long_offset);
    wait_for_earlier_kernels();
    let_next_kernel_start();

    if constexpr (Tall) {
      Span<In, Threads>(source, x, length * Short).load();
    } else {
      params.x_rows.template load<Threads>(x, source, Short, length);
    }
    sync_block();
    if (length < Long) {
#pragma unroll 1
      for (u32 at = length * Short + thread_index(); at < Long * Short; at += Threads) {
        x[at / Short * long_step + at % Short * short_step] = Fold::neutral();
      }
      sync_block();
    }

    for_each_team<LongTeam, Long / LongBlock * Short, LongSkip>([&](u32 number, bool exists) {
      const u32 line = number % Short, block = number / Short, place = block * LongBlock;
      const float scale = quantize<LongTeam, LongBlock>(
          x + place * long_step + line * short_step, long_step,
          long_lines + line * params.long_rows.shared_pitch + place, exists);
      const auto& [scales, strides] = params.long_scales;
      if (exists && place < length && u32(thread_index()) % LongTeam == 0) {
        scales[(first / LongBlock + block) * strides[0] + line * strides[1]] = scale;
      }
    });
    for_each_team<ShortTeam, Long, ShortSkip>([&](u32 line, bool exists) {
      const auto& [scales, strides] = params.short_scales;
      quantize_short_line(x + line * long_step, short_step, short_lines + line * Short,
                          scales + (first + line) * strides[0], strides[1],
                          exists && line < length);
    });
    sync_block();
    params.long_rows.template store<Threads>(long_target, long_lines, Short, length);
    Span<Out, Threads>(short_target, short_lines, length * Short).store();
  }
};

}  // namespace xk
