// One operand of the portable product: its types, its ring of shared tiles, and what fills them.
#pragma once

#include <kernels/matmul_scales.h>
#include <kernels/schedule.h>
#include <xk/operand_tile.h>

namespace xk {

// How an operand lies in global memory, and as which type it is multiplied. Its lines can be read
// `ReadBytes` at a time. Short of a chunk, their lengths and strides are whole numbers of those.
template <class StoredType, class InputType, Major MajorAxis, int ReadBytes, Scaled How>
struct OperandAccess {
  using Stored = StoredType;
  using Input = InputType;
  using Element = Select<How == Scaled::ByElements, float, Stored>;  // In shared memory.
  static constexpr Major Order = MajorAxis;
  static constexpr bool Chunked = ReadBytes == VectorBytes;
  static constexpr int PieceBytes = ReadBytes;
  static constexpr Scaled Scaling = How;
  static constexpr bool Widens = sizeof(Stored) == 1 && sizeof(Input) == 2;

  struct Params {
    Strided<const Stored> data;  // As (..., row, k).
    Select<How == Scaled::Never, Absent, BlockScales> scales;
  };
};

// Copies pieces of a word or two straight to shared memory, each of one element or of several.
template <class Tile, int Threads, int Bytes, int Width = Bytes / sizeof(typename Tile::Element)>
struct AsyncWordLoader : PieceWalk<Tile, Threads, Width> {
  using T = typename Tile::Element;
  using Word = Select<Bytes == sizeof(double), double, u32>;
  using PieceWalk<Tile, Threads, Width>::PieceWalk;

  XK_DEVICE void start(const Tile& tile, int index) const {
    copy(tile, index, [&](int piece) { return this->exists(piece); }, [](Word*) {});
  }

  XK_DEVICE void start_short(const Tile& tile, int index, int depth) const {
    const auto exists = [&](int piece) { return this->count(piece, depth) > 0; };
    copy(tile, index, exists, [](Word* slot) { *slot = 0; });
  }

  static constexpr int Parts = 0;
  XK_DEVICE void finish(const Tile&, int) const {}

 private:
  template <class Exists, class Missing>
  XK_DEVICE void copy(const Tile& tile, int index, Exists exists, Missing missing) const {
    const T* from = this->origin + u32(index) * this->tile_stride;
    const i64 step = afresh(this->piece_stride);
#pragma unroll
    for (int piece = 0; piece < this->Pieces; ++piece, from += step) {
      Word* const slot = reinterpret_cast<Word*>(this->slot(tile, piece));
      if (exists(piece)) {
        copy_word_async(slot, reinterpret_cast<const Word*>(from));
      } else if (this->owns(piece)) {
        missing(slot);
      }
    }
  }
};

// Its tiles start `TilesAt` bytes into shared memory, and the stages' scales `ScalesAt`.
template <class Access, class Atom, int Rows, int Depth, int Teams, int Threads, int TilesAt,
          int ScalesAt>
struct OperandRing {
  using Stored = typename Access::Stored;
  using Element = typename Access::Element;
  static constexpr bool HasScales = Access::Scaling == Scaled::BySteps;
  using Tile = OperandTile<Atom, Element, Rows, Depth, Access::Order, Access::Chunked>;
  static constexpr bool CopiesWords = AsyncCopy && !Access::Chunked && Access::PieceBytes >= 4;
  using Loader =
      Select<Access::Scaling == Scaled::ByElements, DequantizingLoader<Stored, Tile, Threads>,
             Select<CopiesWords, AsyncWordLoader<Tile, Threads, Access::PieceBytes>,
                    LoaderOf<Tile, Access::Order, Threads, Access::Chunked>>>;

  Loader loader;
  Select<HasScales, ScaleLoader<Rows, Depth, Teams, Threads>, NoScaleLoader> scale_loader;

  // Of the operand's `extent` rows, those from `row` on.
  XK_DEVICE static OperandRing at(const typename Access::Params& params, const Schedule& schedule,
                                  u32 matrix, i64 row, i64 k, i64 extent) {
    const i64 row_stride = params.data.strides[1], k_stride = params.data.strides[0];
    const Stored* corner = schedule.matrix(params.data, matrix) + row * row_stride + k * k_stride;
    const Window<Stored> window{corner, row_stride, k_stride, int(lesser<i64>(Rows, extent - row))};
    ScaleWindow scales{};
    if constexpr (Access::Scaling != Scaled::Never) {
      scales = {&params.scales, schedule.matrix(params.scales.array, matrix), row, k};
    }
    if constexpr (Access::Scaling == Scaled::ByElements) {
      return {Loader(window, scales), {scales, window.rows}};
    } else {
      return {Loader(window), {scales, window.rows}};
    }
  }

  XK_DEVICE static Tile tile(int stage) {
    return {shared_memory() + TilesAt + stage * Tile::Bytes};
  }

  XK_DEVICE static float scale(int stage, int team, int row) {
    return HasScales ? scales(stage)[team * Rows + row] : 1;
  }

  XK_DEVICE void start(int stage, int index) {
    loader.start(tile(stage), index);
    scale_loader.start(scales(stage), index, Depth);
  }

  XK_DEVICE void start_short(int stage, int index, int depth) {
    loader.start_short(tile(stage), index, depth);
    scale_loader.start(scales(stage), index, depth);
  }

  XK_DEVICE void finish_part(int stage, int part) const { loader.finish(tile(stage), part); }
  XK_DEVICE void finish_scales(int stage) const { scale_loader.finish(scales(stage)); }

 private:
  XK_DEVICE static float* scales(int stage) {
    return reinterpret_cast<float*>(shared_memory() + ScalesAt) + stage * Teams * Rows;
  }
};

}  // namespace xk
