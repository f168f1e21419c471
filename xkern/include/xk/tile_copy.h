// Predicated copies of an operand's tiles, one after another along k, into shared memory. What
// lies outside the operand is not read and becomes zero.
//
// A loader works in two halves so that products can run between them: start() issues the reads,
// and finish() lands whatever travels through registers.
#pragma once

#include <xk/chunk.h>
#include <xk/primitives.h>
#include <xk/shared_tile.h>

namespace xk {

// Shares a tile among a block's threads in pieces of Width elements, each thread keeping to one
// position in every LineStep-th line.
template <class Tile, int Threads, int Width>
struct TileShare {
  using T = typename Tile::Element;
  static constexpr bool KMajor = Tile::Order == Major::K;
  static constexpr int ThreadsPerLine = Tile::LineLength / Width;
  static constexpr int LineStep = Threads / ThreadsPerLine;
  static constexpr int Pieces = ceil_div(Tile::Lines, LineStep);
  static_assert(Threads % ThreadsPerLine == 0, "a line must not be longer than the block");

  const T* source;  // This thread's first piece of the next tile.
  i64 piece_stride, tile_stride;
  int line, position, rows;

  // `origin` is the first tile's corner, and `rows` counts the tile's rows that exist.
  XK_DEVICE TileShare(const T* origin, i64 row_stride, i64 k_stride, int rows) : rows(rows) {
    const i64 line_stride = KMajor ? row_stride : k_stride;
    const i64 element_stride = Width > 1 ? 1 : KMajor ? k_stride : row_stride;
    line = u32(thread_index()) / ThreadsPerLine;
    position = u32(thread_index()) % ThreadsPerLine * Width;
    source = origin + line * line_stride + position * element_stride;
    piece_stride = LineStep * line_stride;
    tile_stride = Tile::Depth * (KMajor ? element_stride : line_stride);
  }

  XK_DEVICE bool owns(int piece) const {
    return Tile::Lines % LineStep == 0 || line + piece * LineStep < Tile::Lines;
  }

  // What exists of this thread's share, in a tile of which `depth` along k does.
  struct Extent {
    int lines, elements;

    XK_DEVICE int count(int piece) const { return piece * LineStep < lines ? elements : 0; }
  };

  XK_DEVICE Extent extent(int depth) const {
    const int elements = greater(0, lesser(Width, (KMajor ? depth : rows) - position));
    return {elements ? (KMajor ? rows : depth) - line : 0, greater(elements, 1)};
  }

  template <class Piece>
  XK_DEVICE Piece* slot(const Tile& tile, int piece) const {
    return reinterpret_cast<Piece*>(tile.in_line(line + piece * LineStep, position));
  }

  template <class Piece>
  XK_DEVICE void store(const Tile& tile, const Piece (&held)[Pieces]) const {
#pragma unroll
    for (int piece = 0; piece < Pieces; ++piece) {
      if (owns(piece)) *slot<Piece>(tile, piece) = held[piece];
    }
  }
};

// For an operand whose lines are contiguous and start on chunk boundaries.
template <class Tile, int Threads>
struct ChunkLoader : TileShare<Tile, Threads, PerChunk<typename Tile::Element>> {
  using T = typename Tile::Element;
  using Share = TileShare<Tile, Threads, PerChunk<T>>;
  using Share::Share;

  Chunk held[Share::Pieces];

  XK_DEVICE void start(const Tile& tile, int depth) {
    if (this->rows == Tile::Rows && depth == Tile::Depth) {
      read<true>(tile, depth);
    } else {
      read<false>(tile, depth);
    }
    this->source += this->tile_stride;
  }

  XK_DEVICE void finish(const Tile& tile) const {
    if constexpr (!AsyncCopy) this->store(tile, held);
  }

 private:
  template <bool Whole>
  XK_DEVICE void read(const Tile& tile, int depth) {
#pragma unroll
    for (int piece = 0; piece < Share::Pieces; ++piece) {
      if (!this->owns(piece)) continue;
      const T* from = this->source + piece * this->piece_stride;
      const int count = Whole ? PerChunk<T> : this->extent(depth).count(piece);
      if constexpr (AsyncCopy) {
        copy_async(this->template slot<Chunk>(tile, piece), from, count * sizeof(T));
      } else if (count == PerChunk<T>) {
        held[piece] = *reinterpret_cast<const Chunk*>(from);
      } else {
        held[piece] = count ? gather_chunk(from, 1, count) : Chunk{};
      }
    }
  }
};

// For any strides and alignment. Neighbouring lanes read neighbours along the tile's major axis.
template <class Tile, int Threads>
struct ElementLoader : TileShare<Tile, Threads, 1> {
  using T = typename Tile::Element;
  using Share = TileShare<Tile, Threads, 1>;
  using Share::Share;

  T held[Share::Pieces];

  XK_DEVICE void start(const Tile&, int depth) {
    const T* from = this->source;
    const auto extent = this->extent(depth);
#pragma unroll
    for (int piece = 0; piece < Share::Pieces; ++piece, from += this->piece_stride) {
      held[piece] = extent.count(piece) ? *from : T{};
    }
    this->source += this->tile_stride;
  }

  XK_DEVICE void finish(const Tile& tile) const { this->store(tile, held); }
};

}  // namespace xk
