// Predicated reads and writes of runs: Width neighbours along a line of an array in global memory.
//
// A line may have any stride, length and alignment. Where it is contiguous, a run moves in aligned
// accesses of its own size, and only the line's ends move element by element. With Aligned, the
// caller promises that lines are contiguous and made of whole, aligned runs.
#pragma once

#include <xk/chunk.h>
#include <xk/primitives.h>

namespace xk {

// A run in registers. Words stay as they are, where the compiler would take small elements apart.
template <class T, int Width>
using Run = Vector<u32, Width * sizeof(T) / sizeof(u32)>;

// A set of a run's elements has a bit for each, the first lowest.
template <int Width>
constexpr u32 WholeRun = (1u << Width) - 1;

// The elements of the run at `column` that lie before `end`.
template <int Width, class Index>
XK_DEVICE u32 elements_before(Index column, Index end) {
  return column < end ? (1u << lesser<Index>(end - column, Width)) - 1 : 0;
}

// The fewest elements that make whole words.
template <class T>
constexpr int Few = sizeof(T) < sizeof(u32) ? sizeof(u32) / sizeof(T) : 1;

namespace detail {

// `words` without their first few, and then `more`.
template <int Count, int More>
XK_DEVICE Vector<u32, Count> pushed(Vector<u32, Count> words, const Vector<u32, More>& more) {
#pragma unroll
  for (int word = 0; word < Count; ++word) {
    words[word] = word + More < Count ? words[word + More] : more[word + More - Count];
  }
  return words;
}

// Reads the `wanted` elements of runs that are `pitch` apart, and leaves zeros for the others. A
// few at a time take few registers, and after the first they are mostly in the cache.
template <class T, int Width, int Count>
XK_DEVICE void gather_runs(Run<T, Width> (&runs)[Count], const T* first, i64 stride, u32 wanted,
                           i64 pitch = 0, int count = Count) {
  constexpr int AtOnce = Count == 1 ? 4 : 1;  // A lone run would otherwise wait again and again.
#pragma unroll AtOnce
  for (int done = 0; done < Width; done += Few<T>, wanted >>= Few<T>, first += Few<T> * stride) {
    const T* line = first;
    if constexpr (Count > 1) pitch = afresh(pitch);
#pragma unroll
    for (int run = 0; run < Count; ++run, line += pitch) {
      Vector<T, Few<T>> elements;
#pragma unroll
      for (int index = 0; index < Few<T>; ++index) {
        elements[index] = run < count && wanted >> index & 1 ? line[index * stride] : T{};
      }
      runs[run] = pushed(runs[run], bit_cast<Run<T, Few<T>>>(elements));
    }
  }
}

// How many bytes `first` lies after an aligned Words.
template <class Words>
XK_DEVICE u32 bytes_into(const void* first) {
  return reinterpret_cast<u64>(first) % sizeof(Words);
}

template <class Words>
XK_DEVICE const Words* aligned_before(const void* first) {
  return reinterpret_cast<const Words*>(static_cast<const u8*>(first) - bytes_into<Words>(first));
}

}  // namespace detail

// Reads a run in two steps, so that a thread can have several on their way.
template <class T, int Width, bool Aligned>
class RunReader {
 public:
  using Words = Run<T, Width>;

  // `first` is at `column` of a line of `columns` elements, among which the `wanted` must be.
  // Nothing outside the line is read, and no aligned run that has no wanted element.
  template <class Index>
  XK_DEVICE void start(const T* first, i64 stride, Index column, Index columns, u32 wanted) {
    if constexpr (Aligned) {
      if (wanted) low = load_global(reinterpret_cast<const Words*>(first));
    } else {
      const u32 before = detail::bytes_into<Words>(first) / sizeof(T);
      const u32 reach = Width + -before % Width;
      const bool is_inside = (stride == 1) & (before <= column) & (column + reach <= columns);
      const u32 covered = is_inside ? wanted << before : 0;
      const Words* aligned = detail::aligned_before<Words>(first);
      if (covered & WholeRun<Width>) low = load_global(aligned);
      if (covered > WholeRun<Width>) high = load_global(aligned + 1);
      is_apart = !is_inside && wanted;
      this->first = first;
    }
  }

  // The arguments are those of `start`. Elements that are not wanted may hold anything.
  XK_DEVICE Words finish(i64 stride, u32 wanted) const {
    if constexpr (Aligned) return low;
    Words runs[] = {realign(low, high, detail::bytes_into<Words>(first))};
    if (is_apart) detail::gather_runs<T, Width>(runs, first, stride, wanted);
    return runs[0];
  }

 private:
  Words low = {}, high = {};
  const T* first = nullptr;
  bool is_apart = false;  // Whether the elements are to be read one by one.
};

// `values` where they are `chosen`, and the low bytes of `other` everywhere else.
template <class T, int Width>
XK_DEVICE Run<T, Width> blend(Run<T, Width> values, u32 chosen, u64 other) {
#pragma unroll
  for (int word = 0; word < sizeof(values) / sizeof(u32); ++word) {
    if constexpr (sizeof(T) >= sizeof(u32)) {
      constexpr int Words = sizeof(T) / sizeof(u32);
      if (!(chosen >> word / Words & 1)) values[word] = other >> word % Words * 32;
    } else {
      // The first product moves each element's bit to its lowest place, and the others spread it.
      constexpr u32 PerWord = 4 / sizeof(T), Ones = (1u << 8 * sizeof(T)) - 1, Lowest = ~0u / Ones;
      constexpr u32 Scatter = sizeof(T) == 1 ? 0x204081 : 0x8001;
      const u32 bits = ((chosen >> word * PerWord & WholeRun<PerWord>)*Scatter & Lowest) * Ones;
      values[word] = (values[word] & bits) | (u32(other) * Lowest & ~bits);
    }
  }
  return values;
}

// Reads the runs at `column` of the first `count` of some lines that are `pitch` apart and have
// `columns` elements. What is outside them is zero. If they `are_flanked`, two runs on either side
// of each may be read, which spares their ends the way by element.
template <class T, int Width, bool Aligned, int Count>
XK_DEVICE void read_runs(Run<T, Width> (&runs)[Count], const T* first, i64 stride, i64 pitch,
                         int count, i64 column, i64 columns, bool are_flanked) {
  using Words = Run<T, Width>;
  constexpr int Margin = Aligned ? 0 : Width;
  const bool is_inside =
      stride == 1 &&
      (!Aligned && are_flanked ? column < columns
                               : column >= Margin && column + Width + Margin <= columns);
  const u32 wanted = elements_before<Width>(column, columns);
  if (!Aligned && !is_inside) {
#pragma unroll
    for (Words& run : runs) run = {};
    if (wanted) detail::gather_runs<T, Width>(runs, first, stride, wanted, pitch, count);
    return;
  }
  Words high[Count];
#pragma unroll
  for (int run = 0; run < Count; ++run) {
    const u8* start = reinterpret_cast<const u8*>(first + run * pitch);
    // Both reads then share one address.
    if constexpr (!Aligned) start += afresh(-i64{detail::bytes_into<Words>(start)});
    const Words* aligned = reinterpret_cast<const Words*>(start);
    runs[run] = high[run] = {};
    if (is_inside && run < count) {
      runs[run] = load_global(aligned);
      if (!Aligned) high[run] = load_global(aligned + 1);
    }
  }
  if constexpr (!Aligned) {
#pragma unroll
    for (int run = 0; run < Count; ++run) {
      runs[run] = realign(runs[run], high[run], detail::bytes_into<Words>(first + run * pitch));
    }
    if (are_flanked && wanted != WholeRun<Width>) {
#pragma unroll
      for (Words& run : runs) run = blend<T, Width>(run, wanted, 0);
    }
  }
}

// How the lines of an array that is written lie.
enum class Fit : int { Aligned, Misaligned, Strided };

// Stores the `wanted` elements. A run that is whole and contiguous must be aligned to its size.
template <class T, int Width>
XK_DEVICE void store_run(T* first, i64 stride, const Run<T, Width>& values, u32 wanted) {
  static_assert(Width <= PerChunk<T>);
  if (stride == 1 && wanted == WholeRun<Width>) {
    return store_global(reinterpret_cast<Run<T, Width>*>(first), values);
  }
  Run<T, Width> rest = values;
#pragma unroll 1
  for (; wanted; wanted >>= Few<T>, rest = detail::pushed(rest, Run<T, Few<T>>{})) {
    const auto elements = bit_cast<Vector<T, Width>>(rest);
#pragma unroll
    for (int index = 0; index < Few<T>; ++index, first += stride) {
      if (wanted >> index & 1) *first = elements[index];
    }
  }
}

// As store_run, for contiguous runs of several chunks. Lanes trade halves until neighbours have
// neighbouring chunks, since stores with gaps are slow. The whole wave must make the call.
template <class T, int Width>
XK_DEVICE void store_long_run(T* first, const Run<T, Width>& values, u32 wanted) {
  if constexpr (Width <= PerChunk<T>) {
    store_run<T, Width>(first, 1, values, wanted);
  } else {
    constexpr int Half = Width / 2, Partner = Half / PerChunk<T>, Words = sizeof(values) / 8;
    const bool upper = lane_index() & Partner;
    Run<T, Half> of_lower, of_upper;  // This lane's half of the run of each of the two.
#pragma unroll
    for (int word = 0; word < Words; ++word) {
      const u32 traded = shuffle_xor<Partner>(upper ? values[word] : values[Words + word]);
      of_lower[word] = upper ? traded : values[word];
      of_upper[word] = upper ? values[Words + word] : traded;
    }
    const u64 address = reinterpret_cast<u64>(first);
    T* other_first = reinterpret_cast<T*>(u64{shuffle_xor<Partner>(address >> 32)} << 32 |
                                          shuffle_xor<Partner>(address));
    const u32 other_wanted = shuffle_xor<Partner>(wanted);
    store_long_run<T, Half>(upper ? other_first + Half : first, of_lower,
                            upper ? other_wanted >> Half : wanted & WholeRun<Half>);
    store_long_run<T, Half>(upper ? first + Half : other_first, of_upper,
                            upper ? wanted >> Half : other_wanted & WholeRun<Half>);
  }
}

}  // namespace xk
