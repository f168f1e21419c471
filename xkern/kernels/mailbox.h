// Where one block leaves a state for others, in global memory.
#pragma once

#include <xk/primitives.h>

namespace xk {

// It has every bit set until then, so it is its own flag and needs no fence. A state is one or two
// floats, or two doubles, in which those bits would be NaN.
template <class State>
class Mailbox {
 public:
  XK_DEVICE explicit Mailbox(State* place) : words(reinterpret_cast<Word*>(place)) {}

  XK_DEVICE void post(const State& state) const {
#pragma unroll
    for (int at = 0; at < Count; ++at) atomic_store(words + at, letter(state, at));
  }

  // Where several blocks may post the same. It is a little slower.
  XK_DEVICE void post_if_first(const State& state) const {
#pragma unroll
    for (int at = 0; at < Count; ++at) atomic_replace(words + at, Empty, letter(state, at));
  }

  // What stands for a state that has not been seen.
  XK_DEVICE static State unseen() {
    return made_of([](int) { return Empty; });
  }
  XK_DEVICE static bool is_unseen(const State& state) {
    return bit_cast<Words>(state)[0] == Empty || bit_cast<Words>(state)[Count - 1] == Empty;
  }

  XK_DEVICE State look() const {
    return made_of([&](int at) { return atomic_load(words + at); });
  }

  XK_DEVICE State await() const {
    State state = look();
    while (is_unseen(state)) state = look();
    return state;
  }

 private:
  using Word = Select<sizeof(State) == sizeof(u32), u32, u64>;
  static constexpr Word Empty = ~Word{0};
  static constexpr int Count = sizeof(State) / sizeof(Word);
  using Words = Vector<Word, Count>;

  XK_DEVICE static Word letter(const State& state, int at) {
    return lesser<Word>(bit_cast<Words>(state)[at], Empty - 1);
  }

  template <class Make>
  XK_DEVICE static State made_of(Make word) {
    Words made;
#pragma unroll
    for (int at = 0; at < Count; ++at) made[at] = word(at);
    return bit_cast<State>(made);
  }

  Word* words;
};

}  // namespace xk
