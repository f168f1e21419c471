// Copies of an operand's tiles, numbered along k, into shared memory.
//
// A loader works in two halves so that products can run between them:
//   start(tile, index)               issues the reads of a tile that is whole along k
//   start_short(tile, index, depth)  or of one of which `depth` exists; the rest becomes zero
//   finish(tile, part)               lands one of the Parts that travel through registers
//
// Rows past the operand's last hold anything, as their products are not stored.
#pragma once

#include <xk/chunk.h>
#include <xk/primitives.h>
#include <xk/shared_tile.h>

namespace xk {

// The part of an operand that a loader walks. Strides count elements.
template <class T>
struct Window {
  const T* corner;  // Of the first tile.
  i64 row_stride, k_stride;
  int rows;  // How many of a tile's rows exist.
};

// Shares a tile that lies along `Order` in global memory among a block's threads, in pieces of
// Width elements. A thread keeps to one position, in lines that are spread evenly over the tile,
// or that are neighbours if `Together`.
template <class Tile, Major Order, int Threads, int Width, bool Together = false>
struct TileShare {
  using T = typename Tile::Element;
  static constexpr bool KMajor = Order == Major::K;
  static constexpr int Lines = KMajor ? Tile::Rows : Tile::Depth;
  static constexpr int ThreadsPerLine = (KMajor ? Tile::Depth : Tile::Rows) / Width;
  static constexpr int LinesAtOnce = Threads / ThreadsPerLine;
  static constexpr int Pieces =
      greater(ceil_div(Lines, LinesAtOnce), Together ? 4 / int{sizeof(T)} : 1);
  static constexpr int LineStep = Together ? 1 : LinesAtOnce;
  static_assert(Threads % ThreadsPerLine == 0,
                "a stream's lines must be a power of two long, with no more chunks (or elements, "
                "without InChunks) than the block has threads: copy_tile takes any");

  const int first_line = u32(thread_index()) / ThreadsPerLine * (Together ? Pieces : 1);
  const int position = u32(thread_index()) % ThreadsPerLine * Width;
  const int rows;

  XK_DEVICE explicit TileShare(int rows) : rows(rows) {}

  XK_DEVICE int line(int piece) const { return first_line + piece * LineStep; }
  XK_DEVICE bool owns(int piece) const {
    return Pieces * LinesAtOnce == Lines || line(piece) < Lines;
  }

  // How many elements of a piece exist, in a tile of which `depth` along k does.
  XK_DEVICE int count(int piece, int depth) const {
    const int elements = greater(0, lesser(Width, (KMajor ? depth : rows) - position));
    return piece * LineStep < (KMajor ? rows : depth) - first_line ? elements : 0;
  }

  // Whether any of a piece does, in a whole tile.
  XK_DEVICE bool exists(int piece) const {
    return KMajor ? piece * LineStep < rows - first_line : position < rows && owns(piece);
  }

  XK_DEVICE T* slot(const Tile& tile, int piece) const {
    return tile.in_line(first_line, position, piece * LineStep);
  }
};

// Reads an operand whose lines are contiguous and start on chunk boundaries. The lines of one tile
// must ascend, and lie within 4 GiB: an address is then the block's pointer plus a lane's constant.
//
// Whole tiles are read with no predicate. A chunk that is past the last row repeats one that is
// not, and one that holds the last row is read to its end, into the padding before the next line.
template <class Tile, Major Order, int Threads, bool Together>
struct ChunkReader : TileShare<Tile, Order, Threads, PerChunk<typename Tile::Element>, Together> {
  using T = typename Tile::Element;
  using Share = TileShare<Tile, Order, Threads, PerChunk<T>, Together>;
  using Share::KMajor, Share::Pieces;

  const T* origin;
  u32 tile_stride, offsets[Pieces];  // In bytes.
  Chunk held[Pieces];

  XK_DEVICE explicit ChunkReader(const Window<T>& window)
      : Share(window.rows), origin(window.corner) {
    const int rows = window.rows;
    const u32 line_stride = (KMajor ? window.row_stride : window.k_stride) * sizeof(T);
    tile_stride = Tile::Depth * (KMajor ? sizeof(T) : line_stride);
    const u32 position = KMajor || this->position < rows ? this->position : 0;
#pragma unroll
    for (int piece = 0; piece < Pieces; ++piece) {
      const u32 line = lesser(this->line(piece), (KMajor ? rows : Share::Lines) - 1);
      offsets[piece] = line * line_stride + position * u32{sizeof(T)};
    }
  }

  XK_DEVICE const u8* corner(int index) const {
    return reinterpret_cast<const u8*>(origin) + u64{tile_stride} * u32(index);
  }

  XK_DEVICE const T* source(int index, int piece) const {
    return reinterpret_cast<const T*>(corner(index) + offsets[piece]);
  }

  XK_DEVICE void start(const Tile&, int index) {
#pragma unroll
    for (int piece = 0; piece < Pieces; ++piece) {
      held[piece] = read_chunk(corner(index), offsets[piece]);
    }
  }

  XK_DEVICE void start_short(const Tile&, int index, int depth) {
#pragma unroll
    for (int piece = 0; piece < Pieces; ++piece) {
      const T* from = source(index, piece);
      const int count = this->count(piece, depth);
      if (count == PerChunk<T>) {
        held[piece] = load_global(reinterpret_cast<const Chunk*>(from));
      } else {
        held[piece] = count ? gather_chunk(from, 1, count) : Chunk{};
      }
    }
  }
};

// Keeps chunks as they are, on their way through registers.
template <class Tile, int Threads>
struct StagedChunkLoader : ChunkReader<Tile, Tile::Order, Threads, false> {
  using Reader = ChunkReader<Tile, Tile::Order, Threads, false>;
  using Reader::Reader;

  static constexpr int Parts = Reader::Pieces;

  XK_DEVICE void finish(const Tile& tile, int piece) const {
    if (this->owns(piece)) write_whole(this->slot(tile, piece), this->held[piece]);
  }
};

// Copies chunks straight to shared memory.
template <class Tile, int Threads>
struct AsyncChunkLoader : ChunkReader<Tile, Tile::Order, Threads, false> {
  using Reader = ChunkReader<Tile, Tile::Order, Threads, false>;
  using Reader::Reader;

  XK_DEVICE void start(const Tile& tile, int index) const {
#pragma unroll
    for (int piece = 0; piece < Reader::Pieces; ++piece) {
      // Most of a small tile may be missing, and the cache is slow to serve one chunk many times.
      // The product's planner avoids larger tiles that are mostly missing.
      const bool is_wanted = Tile::Rows > 64 ? this->owns(piece) : this->exists(piece);
      auto* const slot = this->slot(tile, piece);
      const auto* const source = this->source(index, piece);
      if (is_wanted) copy_async(slot, source, VectorBytes);
    }
  }

  XK_DEVICE void start_short(const Tile& tile, int index, int depth) const {
#pragma unroll
    for (int piece = 0; piece < Reader::Pieces; ++piece) {
      copy(tile, index, piece, this->count(piece, depth) * sizeof(typename Tile::Element));
    }
  }

  static constexpr int Parts = 0;
  XK_DEVICE void finish(const Tile&, int) const {}

 private:
  XK_DEVICE void copy(const Tile& tile, int index, int piece, int bytes) const {
    // A missing row would repeat the last. For a long line, that costs more than a predicate.
    constexpr bool SkipsMissingRows = Reader::KMajor && Tile::Panels > 1 && Tile::Rows <= 64;
    if (SkipsMissingRows ? this->line(piece) < this->rows : this->owns(piece)) {
      copy_async(this->slot(tile, piece), this->source(index, piece), bytes);
    }
  }
};

template <class Tile, int Threads>
using ChunkLoader =
    Select<AsyncCopy, AsyncChunkLoader<Tile, Threads>, StagedChunkLoader<Tile, Threads>>;

// Turns a Major::Row operand into a Major::K tile, for chips that cannot transpose as they read
// shared memory. A thread reads the same rows at neighbouring k, and transposes in its registers.
template <class Tile, int Threads>
struct TransposingLoader : ChunkReader<Tile, Major::Row, Threads, true> {
  using T = typename Tile::Element;
  using Reader = ChunkReader<Tile, Major::Row, Threads, true>;
  using Reader::Pieces, Reader::Reader;
  static_assert(Tile::Order == Major::K && sizeof(T) <= 2 && Pieces <= PerChunk<T>,
                "a thread's share of each row must be words that fit one chunk");

  static constexpr int Parts = PerChunk<T>;

  XK_DEVICE void finish(const Tile& tile, int row) const {
    if (!this->owns(0)) return;
    Vector<u32, Pieces / PerWord> run;
#pragma unroll
    for (int word = 0; word < Pieces / PerWord; ++word) {
      const u32 first = pairs(word * PerWord, row),
                second = pairs(word * PerWord + PerWord / 2, row);
      run[word] =
          row % PerWord < PerWord / 2 ? low_halves(first, second) : high_halves(first, second);
    }
    write_whole(tile.at(this->position, this->first_line, row), run);
  }

 private:
  static constexpr int PerWord = 4 / sizeof(T);

  // A word of which one half is two bytes of `row`, from line `piece` on.
  XK_DEVICE u32 pairs(int piece, int row) const {
    const u32 word = this->held[piece][row / PerWord];
    if constexpr (sizeof(T) == 2) {
      return word;
    } else {
      const u32 next = this->held[piece + 1][row / PerWord];
      constexpr u32 Even = 0x00FF00FF;
      return row % 2 ? (word >> 8 & Even) | (next & ~Even) : (word & Even) | (next << 8 & ~Even);
    }
  }
};

// Where a thread's pieces lie, for any strides. Neighbouring lanes take neighbours in a line.
template <class Tile, int Threads, int Width>
struct PieceWalk : TileShare<Tile, Tile::Order, Threads, Width> {
  using T = typename Tile::Element;
  using Share = TileShare<Tile, Tile::Order, Threads, Width>;
  using Share::KMajor;

  const T* origin;  // This thread's first piece of the first tile.
  i64 piece_stride, tile_stride;

  XK_DEVICE PieceWalk(const Window<T>& window) : Share(window.rows) {
    const i64 line_stride = KMajor ? window.row_stride : window.k_stride;
    const i64 element_stride = KMajor ? window.k_stride : window.row_stride;
    origin = window.corner + this->first_line * line_stride + this->position * element_stride;
    tile_stride = Tile::Depth * window.k_stride;
    piece_stride = Share::LineStep * line_stride;
  }
};

// For any strides and alignment.
template <class Tile, int Threads>
struct ElementLoader : PieceWalk<Tile, Threads, 1> {
  using T = typename Tile::Element;
  using Walk = PieceWalk<Tile, Threads, 1>;
  using Walk::KMajor, Walk::Pieces, Walk::origin, Walk::piece_stride, Walk::tile_stride, Walk::Walk;

  T held[Pieces];

  // A row that does not exist keeps the zeros that start_short() gave it.
  XK_DEVICE void start(const Tile&, int index) {
    if (KMajor || this->position < this->rows) {
      read_from<0>(origin + u32(index) * tile_stride, afresh(piece_stride));
    }
  }

  XK_DEVICE void start_short(const Tile&, int index, int depth) {
    const T* from = origin + u32(index) * tile_stride;
#pragma unroll
    for (int piece = 0; piece < Pieces; ++piece, from += piece_stride) {
      held[piece] = this->count(piece, depth) ? *from : T{};
    }
  }

  static constexpr int Parts = Pieces;

  XK_DEVICE void finish(const Tile& tile, int piece) const {
    if (this->owns(piece)) *this->slot(tile, piece) = held[piece];
  }

 private:
  // Stopping at the last row takes fewer registers than a predicate for each piece. As a loop, it
  // would be unrolled too late to keep `held` in registers.
  template <int Piece>
  XK_DEVICE void read_from(const T* from, i64 step) {
    if (KMajor ? Piece * Walk::LineStep >= this->rows - this->first_line : !this->owns(Piece))
      return;
    held[Piece] = *from;
    if constexpr (Piece + 1 < Pieces) read_from<Piece + 1>(from + step, step);
  }
};

}  // namespace xk
