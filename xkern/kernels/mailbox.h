// Where one block leaves a state for others, in global memory.
#pragma once

#include <xk/primitives.h>

namespace xk {

// It has every bit set until then, so it is its own flag and needs no fence. A state is one or two
// floats, in which those bits would be NaN.
template <class State>
class Mailbox {
 public:
  XK_DEVICE explicit Mailbox(State* place) : word(reinterpret_cast<Word*>(place)) {}

  XK_DEVICE void post(const State& state) const { atomic_store(word, letter(state)); }

  // Where several blocks may post. It is a little slower.
  XK_DEVICE void post_if_first(const State& state) const {
    atomic_replace(word, Empty, letter(state));
  }

  // What stands for a state that has not been seen.
  XK_DEVICE static State unseen() { return bit_cast<State>(Word{Empty}); }
  XK_DEVICE static bool is_unseen(const State& state) { return bit_cast<Word>(state) == Empty; }

  XK_DEVICE State look() const { return bit_cast<State>(atomic_load(word)); }

  XK_DEVICE State await() const {
    State state = look();
    while (is_unseen(state)) state = look();
    return state;
  }

 private:
  using Word = Select<sizeof(State) == sizeof(u32), u32, u64>;
  static constexpr Word Empty = ~Word{0};

  XK_DEVICE static Word letter(const State& state) {
    return lesser<Word>(bit_cast<Word>(state), Empty - 1);
  }

  Word* word;
};

}  // namespace xk
