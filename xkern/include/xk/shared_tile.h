// An operand's tile in shared memory, swizzled so that reads along either axis spread over banks.
#pragma once

#include <xk/types.h>

namespace xk {

// Which axis of an operand is contiguous: the one that is summed, or the other (M of a, N of b).
enum class Major { K, Row };

// A line runs along the contiguous axis. Lines are cut into panels at most 128 bytes wide, and the
// chunks of each line in a panel are permuted by the line's number.
template <class T, int RowCount, int KCount, Major MajorAxis>
struct SharedTile {
  using Element = T;
  static constexpr int Rows = RowCount, Depth = KCount;
  static constexpr Major Order = MajorAxis;
  static constexpr int Lines = Order == Major::K ? Rows : Depth;
  static constexpr int LineLength = Order == Major::K ? Depth : Rows;
  static constexpr int PanelBytes = lesser<int>(LineLength * sizeof(T), 128);
  static constexpr int PanelLength = PanelBytes / sizeof(T);
  static constexpr int Panels = ceil_div(LineLength, PanelLength);
  static constexpr int Bytes = Panels * Lines * PanelBytes;

  u8* base;

  XK_DEVICE T* in_line(u32 line, u32 position) const {
    const u32 twist = line / (128 / PanelBytes) % (PanelBytes / VectorBytes) * VectorBytes;
    const u32 within = (position % PanelLength * u32{sizeof(T)}) ^ twist;
    return reinterpret_cast<T*>(base + position / PanelLength * (Lines * PanelBytes) +
                                line * PanelBytes + within);
  }

  XK_DEVICE T* at(int row, int k) const {
    return Order == Major::K ? in_line(row, k) : in_line(k, row);
  }
};

}  // namespace xk
