// The chunks of a thread's line that its registers have no room for. They wait in shared memory,
// where no other thread reads them, and come to the registers in rounds of a few.
#pragma once

#include <kernels/fold.h>

namespace xk {

template <class Fold, bool Across, bool Keeps = KeepsValues<Fold>>
class Stash {
 public:
  using In = typename Fold::In;
  // As many as leave the registers room for the rest.
  static constexpr int Steps = (Across && !Keeps) || sizeof(In) >= 4 ? 4 : 2;
  using Round = Share<Fold, PerChunk<In>, Steps, Across, 8, Keeps>;
  // Values that are kept take the place of the chunks that they came from.
  static constexpr int Slots = Keeps ? sizeof(typename Round::Kept) / VectorBytes : Steps;

  // Each thread has `room` slots. This one has `count` chunks.
  XK_DEVICE Stash(u8* shared, int room, int count)
      : first(reinterpret_cast<Chunk*>(shared) + thread_index() / Lanes * Lanes * room +
              lane_index()),
        count(count) {}

  XK_DEVICE void start_filling(const In* source, i64 stride) const {
    for_each_round([&](Round& round, Chunk* slots) {
      if constexpr (!AsyncCopy) round.load(source, stride);
#pragma unroll
      for (int step = 0; step < Steps; ++step, source += stride) {
        if (step >= round.count) break;
        if constexpr (AsyncCopy && Across) {
          copy_among_neighbours_async(slots + step * Lanes, reinterpret_cast<const Chunk*>(source));
        } else if constexpr (AsyncCopy) {
          copy_async(slots + step * Lanes, source, VectorBytes);
        } else {
          slots[step * Lanes] = round.pieces[step];
        }
      }
      if constexpr (AsyncCopy) commit_copies();
    });
  }

  // One more, which did not come whole from memory.
  XK_DEVICE void append(const Chunk& chunk) const {
    first[(count / Steps * Slots + count % Steps) * Lanes] = chunk;
    if constexpr (AsyncCopy) {
      if (count % Steps == 0) commit_copies();  // Each round is a group.
    }
  }

  XK_DEVICE void survey(typename Fold::State* states, const Fold& fold) const {
    if (!Fold::Surveys) return;
    finish_chunks();
    for_each_round([&](Round& round, const Chunk* slots) {
      round.take(slots, Lanes);
      round.survey(states, fold);
    });
  }

  XK_DEVICE void add_to(typename Fold::State* states, const Fold& fold) const {
    for_each_round([&](Round& round, Chunk* slots) {
      wait_for_round(round.count);
      round.take(slots, Lanes);
      round.add_to(states, fold);
      if constexpr (Keeps) {
        const auto kept = bit_cast<Vector<Chunk, Slots>>(round.kept);
#pragma unroll
        for (int slot = 0; slot < Slots; ++slot) slots[slot * Lanes] = kept[slot];
      }
    });
  }

  XK_DEVICE void store(typename Fold::Element* target, i64 stride,
                       const typename Fold::Summary* summaries, const Fold& fold,
                       u32 wanted = WholeRun<PerChunk<In>>) const {
    for_each_round([&](Round& round, const Chunk* slots) {
      if constexpr (Keeps) {
        Vector<Chunk, Slots> kept;
#pragma unroll
        for (int slot = 0; slot < Slots; ++slot) kept[slot] = slots[slot * Lanes];
        round.kept = bit_cast<typename Round::Kept>(kept);
      } else {
        round.take(slots, Lanes);
      }
      round.store(target, stride, summaries, fold, wanted);
      target += Steps * stride;
    });
  }

 private:
  // For the first of a thread's last `rest` chunks. It can then work while the others arrive.
  template <int Later = 3>
  XK_DEVICE static void wait_for_round(int rest) {
    if constexpr (AsyncCopy) {
      if (Later == 0 || rest > Later * Steps) return wait_copies<Later>();
      if constexpr (Later > 0) wait_for_round<Later - 1>(rest);
    }
  }

  template <class Visit>
  XK_DEVICE void for_each_round(Visit visit) const {
    Chunk* slots = first;
#pragma unroll 1
    for (int rest = count; rest > 0; rest -= Steps, slots += Slots * Lanes) {
      Round round;
      round.count = rest;
      visit(round, slots);
    }
  }

  Chunk* first;
  int count;
};

}  // namespace xk
