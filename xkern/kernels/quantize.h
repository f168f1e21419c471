// The scale of a block, and the fold that quantizes blocks which lie along one axis.
#pragma once

#include <kernels/fold.h>
#include <xk/indexing.h>

namespace xk {

template <class Out>
XK_DEVICE float scale_for(float absmax) {
  float largest = 127;
  if constexpr (IsFp8<Out>) largest = Out::Largest;
  // The least normal number, whose reciprocal is finite. NaN stays.
  return maximum(absmax / largest, 0x1p-126f);
}

// The largest magnitude at each place of some words that hold elements of type T. Magnitudes are
// ordered as their bits are, with NaN above all.
template <class T>
class WordAbsmax {
 public:
  static constexpr int PerWord = sizeof(u32) / sizeof(T);

  XK_DEVICE explicit WordAbsmax(u32 word) : bits(word & Magnitudes) {}

  XK_DEVICE void add(u32 word) {
    word &= Magnitudes;
    if constexpr (PerWord == 1) {
      bits = greater(bits, word);
    } else if constexpr (NativePairBounds) {
      bits = pair_maximum<T>(bits, word);
    } else {
      bits = (greater(bits, word) & 0xFFFF0000) | greater<u16>(bits, word);
    }
  }

  XK_DEVICE float at(int place) const { return to_floats<T>(Vector<u32, 1>{bits})[place]; }
  XK_DEVICE float overall() const { return PerWord == 1 ? at(0) : maximum(at(0), at(PerWord - 1)); }

 private:
  static constexpr u32 Magnitudes = PerWord == 1 ? 0x7FFFFFFF : 0x7FFF7FFF;
  u32 bits;
};

template <class T>
XK_DEVICE float absmax_of(const Chunk& chunk) {
  WordAbsmax<T> absmax(chunk[0]);
#pragma unroll
  for (int word = 1; word < 4; ++word) absmax.add(chunk[word]);
  return absmax.overall();
}

// Each line is a block.
template <class T, class Out>
struct Quantization {
  using In = T;
  using Value = float;
  using State = float;
  using Element = Out;
  using Result = float;
  using Params = Nothing;
  static constexpr bool Rereads = true;

  struct Summary {
    float scale, multiplier;
  };

  XK_DEVICE explicit Quantization(Params) {}

  XK_DEVICE static In neutral() { return In{}; }
  XK_DEVICE Value read(In element) const { return to_float(element); }
  XK_DEVICE State start() const { return 0; }
  XK_DEVICE State merge(State a, State b) const { return maximum(a, b); }

  template <int Count>
  XK_DEVICE void add(State& absmax, const Value (&values)[Count]) const {
#pragma unroll
    for (int at = 0; at < Count; ++at) absmax = maximum(absmax, magnitude_of(values[at]));
  }

  XK_DEVICE Summary summarize(State absmax) const {
    const float scale = scale_for<Out>(absmax);
    return {scale, 1 / scale};
  }

  XK_DEVICE Value map(const Summary& block, Value value) const { return value * block.multiplier; }
  XK_DEVICE Result result(const Summary& block) const { return block.scale; }

  template <int Count>
  XK_DEVICE Vector<Out, Count> elements(const Value* values) const {
    return from_floats<Out, Count>(values);
  }
};

// Between the two reads of an array: stores the scales, and turns each absmax into a multiplier.
template <class Out, int BlockThreads>
struct FindScales {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1;

  struct Params {
    u32 first_block;
    const float* absmax;  // Row-major.
    Strided<float> scales, multipliers;
    Axes<u64> axes;
    i64 count;
  };

  XK_DEVICE static void run(const Params& params) {
    const i64 index = i64{params.first_block + block_index()} * Threads + thread_index();
    float *scale = params.scales.data, *multiplier = params.multipliers.data;
    params.axes.locate(index, [&](int axis, i64 at) {
      scale += at * params.scales.strides[axis];
      multiplier += at * params.multipliers.strides[axis];
    });
    wait_for_earlier_kernels();
    let_next_kernel_start();
    if (index >= params.count) return;
    const float found = scale_for<Out>(params.absmax[index]);
    *scale = found;
    *multiplier = 1 / found;
  }
};

}  // namespace xk
