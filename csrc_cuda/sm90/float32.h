// float32 products on the bfloat16 tensor cores. A float is exactly the sum of three bfloat16
// pieces, and six of the nine products of pieces give all that float32 can hold.
#pragma once

#include <xk/chunk.h>
#include <xk/convert.h>
#include <xk/indexing.h>

namespace xk::sm90 {

// The main loop's view of ordinary operands: a step for each tile along k.
struct OnePiece {
  static constexpr int Terms = 1;

  XK_DEVICE explicit OnePiece(u32 step) : k_tile(step) {}
  XK_DEVICE float weight() const { return 1.0f; }

  u32 k_tile;
  static constexpr u32 of_a = 0, of_b = 0;
};

// And of split ones: a step for each product of pieces, the smallest first.
struct ThreePieces {
  static constexpr int Terms = 6;
  // The lesser pieces are stored enlarged, so that those of tiny floats do not underflow.
  static constexpr float MiddleGain = 0x1p7f, LowGain = 0x1p16f;

  XK_DEVICE explicit ThreePieces(u32 step)
      : k_tile(step / Terms),
        of_a(0x001102u >> step % Terms * 4 & 3),
        of_b(0x010120u >> step % Terms * 4 & 3) {}

  XK_DEVICE float weight() const { return weight_of(of_a) * weight_of(of_b); }

  u32 k_tile, of_a, of_b;

 private:
  XK_DEVICE static float weight_of(u32 piece) {
    return piece == 0 ? 1.0f : piece == 1 ? 1 / MiddleGain : 1 / LowGain;
  }
};

// Cuts an operand into its three pieces, each an array with aligned lines.
template <int BlockThreads>
struct SplitFloats {
  static constexpr int Threads = BlockThreads;
  static constexpr int BlocksPerUnit = 1;
  static constexpr int Width = PerChunk<bfloat16>, Half = PerChunk<float>;

  struct Params {
    u32 first_block;
    Strided<const float> source;
    Strided<bfloat16> pieces;
    Axes<u64> axes;  // The last is counted in chunks of pieces.
    i64 chunks, columns, piece_stride;
  };

  XK_DEVICE static float rounded(float value) { return to_float(from_float<bfloat16>(value)); }

  XK_DEVICE static void split(float value, float& high, float& middle, float& low) {
    constexpr float Largest = 0x1.FEp127f, Least = 0x1p-133f;
    // An infinity must meet the high piece alone, as the others may be zero or of the other sign.
    // So it goes in the low piece, and the high piece of any number but zero is finite and not
    // zero.
    const bool is_finite = fabsf(value) <= 0x1.FFFFFEp127f;
    const float magnitude = is_finite ? fminf(fmaxf(fabsf(value), Least), Largest) : 1.0f;
    high = value == 0 ? value : copysignf(rounded(magnitude), value);
    const float rest = is_finite ? value - high : 0.0f;
    // The limit keeps the first two pieces of the very largest floats from adding up to infinity.
    middle = rounded(fmaxf(fminf(rest * ThreePieces::MiddleGain, Largest / 2), -Largest / 2));
    low =
        is_finite ? (rest - middle * (1 / ThreePieces::MiddleGain)) * ThreePieces::LowGain : value;
  }

  XK_DEVICE static void run(const Params& params) {
    const i64 index = i64{params.first_block + block_index()} * Threads + thread_index();
    const i64 stride = params.source.strides[0];
    const float* from = params.source.data;
    bfloat16* to = params.pieces.data;
    int count = 0;
    params.axes.locate(index, [&](int axis, i64 at) {
      if (axis == 0) count = lesser<i64>(Width, params.columns - (at *= Width));
      from += at * params.source.strides[axis];
      to += at * params.pieces.strides[axis];
    });
    wait_for_earlier_kernels();
    let_next_kernel_start();
    if (index >= params.chunks) return;

    Vector<Chunk, 2> halves;
    if (stride == 1 && count == Width && misalignment(from) == 0) {
      halves = {load_global(reinterpret_cast<const Chunk*>(from)),
                load_global(reinterpret_cast<const Chunk*>(from + Half))};
    } else {
      halves = {gather_chunk(from, stride, count),
                gather_chunk(from + Half * stride, stride, count - Half)};
    }
    const auto values = bit_cast<Vector<float, Width>>(halves);
    float pieces[3][Width];
#pragma unroll
    for (int at = 0; at < Width; ++at)
      split(values[at], pieces[0][at], pieces[1][at], pieces[2][at]);
#pragma unroll
    for (int piece = 0; piece < 3; ++piece) {
      store_global(reinterpret_cast<Vector<bfloat16, Width>*>(to + piece * params.piece_stride),
                   from_floats<bfloat16, Width>(pieces[piece]));
    }
  }
};

}  // namespace xk::sm90
