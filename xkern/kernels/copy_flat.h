// What lets a copy take dense arrays as one long line, though its masks or scales know of shorter
// ones. However odd those are, both arrays then move in aligned runs.
#pragma once

#include <kernels/copy_effects.h>

namespace xk {

// A run has a piece in up to Pieces lines, which lie along Rank axes.
template <int MostPieces, int LineRank>
struct FlatOf {
  static constexpr int Pieces = MostPieces, Rank = LineRank;
};
struct NotFlat;

// As an aligned RunReader, for a line whose last run may be short.
template <class T, int Width>
class FlatReader {
 public:
  template <class Index>
  XK_DEVICE void start(const T* first, i64, Index column, Index columns, u32 wanted) {
    is_short = column + Width > columns;
    whole.start(first, 1, column, columns, is_short ? 0 : wanted);
    this->first = first;
  }

  XK_DEVICE Run<T, Width> finish(i64, u32 wanted) const {
    Run<T, Width> runs[] = {whole.finish(1, wanted)};
    if (is_short) detail::gather_runs<T, Width>(runs, first, 1, wanted);
    return runs[0];
  }

 private:
  RunReader<T, Width, true> whole;
  const T* first;
  bool is_short;
};

// An Effect for each piece, which takes the piece for the start of a run.
template <class Effect, int Width, class Index, class Flat>
class OverPieces {
 public:
  struct Params {
    typename Effect::Params effect;
    Divisor<Index> extents[Flat::Rank];  // Of the effect's axes, but for the slowest.
  };

  XK_DEVICE void begin(const Params&) {}
  XK_DEVICE void move(const Params&, int, Index) {}

 protected:
  // Calls visit(effect, column, wanted) for those pieces of the run at `place` that are wanted.
  template <class Visit>
  XK_DEVICE void locate(const Params& params, Index place, u32 wanted, Visit visit) {
    Index line = place, column = params.extents[0].take(line), first = 0;
#pragma unroll
    for (int piece = 0; piece < Flat::Pieces; ++piece, ++line, column = 0) {
      Effect& effect = effects[piece];
      firsts[piece] = lesser<Index>(first, Width);
      first += params.extents[0].value - column;
      const u32 own =
          wanted >> firsts[piece] & elements_before<Width>(column, params.extents[0].value);
      if (piece > 0 && !own) continue;
      effect.begin(params.effect);
      effect.move(params.effect, 0, column);
      Index rest = line;
#pragma unroll
      for (int axis = 1; axis < Flat::Rank; ++axis) {
        effect.move(params.effect, axis, params.extents[axis].take(rest));
      }
      effect.move(params.effect, Flat::Rank, rest);
      visit(effect, column, own);
    }
  }

  Effect effects[Flat::Pieces];
  int firsts[Flat::Pieces];  // Where each starts in the run.
};

// Most pieces lie at an end of their line, where words of `where` would reach past it.
template <int Width, class Index, bool Varies, class Flat>
class FlatMask : public OverPieces<Mask<Width, Index, Varies, true>, Width, Index, Flat> {
 public:
  using Params = typename FlatMask::OverPieces::Params;

  XK_DEVICE void start(const Params& params, Index place, Index, u32 inside) {
    this->locate(params, place, inside, [&](auto& mask, Index column, u32 own) {
      mask.start(params.effect, column, params.extents[0].value, own);
    });
  }

  XK_DEVICE u32 finish(const Params& params) const {
    u32 chosen = 0;
#pragma unroll
    for (int piece = 0; piece < Flat::Pieces; ++piece) {
      chosen |= this->effects[piece].finish(params.effect) << this->firsts[piece];
    }
    return chosen;
  }
};

// Blocks are no shorter than a run, so a piece that starts a line has one scale.
template <int Width, class Index, class Flat>
class FlatScales : public OverPieces<BlockScales<Width, Index, 2>, Width, Index, Flat> {
 public:
  using Params = typename FlatScales::OverPieces::Params;

  XK_DEVICE static bool divides(const Params& params) { return params.effect.reciprocal; }

  XK_DEVICE void start(const Params& params, Index place, u32 wanted) {
    this->locate(params, place, wanted, [&](auto& scales, Index column, u32 own) {
      scales.start(params.effect, column, own);
    });
  }

  XK_DEVICE Vector<float, Width> finish(const Params& params) const {
    Vector<float, Width> factors = this->effects[0].finish(params.effect);
#pragma unroll
    for (int piece = 1; piece < Flat::Pieces; ++piece) {
      const float factor = this->effects[piece].of_first(params.effect);
#pragma unroll
      for (int index = piece; index < Width; ++index) {
        if (index >= this->firsts[piece]) factors[index] = factor;
      }
    }
    return factors;
  }
};

// For blocks or lines that are shorter than a run.
template <int Width, class Index, class Flat>
class FlatScalesByElement {
 public:
  using Params = typename FlatScales<Width, Index, Flat>::Params;

  XK_DEVICE static bool divides(const Params& params) { return params.effect.reciprocal; }
  XK_DEVICE void begin(const Params&) {}
  XK_DEVICE void move(const Params&, int, Index) {}

  XK_DEVICE void start(const Params& params, Index place, u32 wanted) {
#pragma unroll
    for (int index = 0; index < Width; ++index) {
      const float* scale = params.effect.scales.data;
      Index rest = place + index;
#pragma unroll
      for (int axis = 0; axis <= Flat::Rank; ++axis) {
        Index at = axis < Flat::Rank ? params.extents[axis % Flat::Rank].take(rest) : rest;
        params.effect.blocks[axis].take(at);
        scale += at * params.effect.scales.strides[axis];
      }
      scales[index] = wanted >> index & 1 ? *scale : 1;
    }
  }

  XK_DEVICE Vector<float, Width> finish(const Params& params) const {
    Vector<float, Width> factors = scales;
    if (!params.effect.reciprocal) return factors;
#pragma unroll
    for (float& factor : factors.values) factor = 1 / factor;
    return factors;
  }

 private:
  Vector<float, Width> scales;
};

}  // namespace xk
