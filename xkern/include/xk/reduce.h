// The reduction ladder: one value a thread, merged over lanes, waves and the blocks of a cluster.
//
// A value is any struct of 32-bit words, and `merge(earlier, later)` makes one of two. All the
// threads that take part merge the same values in the same order, so they end with equal bits, and
// with the same bits on every run.
#pragma once

#include <xk/primitives.h>

namespace xk {

template <class V>
struct Words {
  static constexpr int Count = sizeof(V) / sizeof(u32);
  static_assert(sizeof(V) % sizeof(u32) == 0, "lanes exchange whole 32-bit words: widen the value");
  u32 words[Count];
};

// Merges over the lanes whose indices differ only in `bits`: `width - 1` for groups of `width`
// neighbours, and `Lanes - 1` for the wave. The whole wave must make the call, with the same bits.
template <int Bit = 1, class V, class Merge>
XK_DEVICE V allreduce_lanes(V value, Merge merge, u32 bits = Lanes - 1) {
  if constexpr (Bit < Lanes) {
    if (bits & Bit) {
      Words<V> earlier = bit_cast<Words<V>>(value), later = earlier;
#pragma unroll
      for (int word = 0; word < Words<V>::Count; ++word) {
        const u32 own = earlier.words[word], other = shuffle_xor<Bit>(own);
        earlier.words[word] = lane_index() & Bit ? other : own;
        later.words[word] = lane_index() & Bit ? own : other;
      }
      value = merge(bit_cast<V>(earlier), bit_cast<V>(later));
    }
    return allreduce_lanes<2 * Bit>(value, merge, bits);
  } else {
    return value;
  }
}

// Merges over each group of `threads` neighbours, a power of two. The whole block must make the
// call. `slots` is shared memory for a value a wave, and is free again after the next sync_block().
template <class V, class Merge>
XK_DEVICE V allreduce_block(V value, Merge merge, int threads, V* slots) {
  value = allreduce_lanes(value, merge, threads - 1);
  if (threads <= Lanes) return value;
  const int wave = thread_index() / Lanes, wave_bits = threads / Lanes - 1;
  if (lane_index() == 0) slots[wave] = value;
  sync_block();
  return allreduce_lanes(slots[(wave & ~wave_bits) + (lane_index() & wave_bits)], merge, wave_bits);
}

// Merges over each group of `Width` neighbouring lanes. The whole wave must make the call.
template <int Width = Lanes, class V, class Merge>
XK_DEVICE V allreduce(V value, Merge merge) {
  static_assert(Width > 0 && (Width & (Width - 1)) == 0, "the width must be a power of two");
  static_assert(Width <= Lanes,
                "a wave of this target has fewer lanes than that: use allreduce_block");
  return allreduce_lanes(value, merge, Width - 1);
}

// Merges over each group of `Width` neighbours in a block of `Threads`, through static shared
// memory of its own. The whole block must make the call.
template <int Threads, int Width = Threads, class V, class Merge>
XK_DEVICE V allreduce_block(V value, Merge merge) {
  static_assert(Threads % Lanes == 0, "the block must be whole waves of this target");
  static_assert(Threads % Width == 0, "the block must be whole groups");
  if constexpr (Width <= Lanes) {
    return allreduce<Width>(value, merge);
  } else {
    static_assert(Width % Lanes == 0, "a group must be whole waves of this target");
    constexpr int Waves = Width / Lanes;
    __shared__ Words<V> slots[Threads / Lanes];
    value = allreduce_lanes(value, merge);
    if (lane_index() == 0) slots[thread_index() / Lanes] = bit_cast<Words<V>>(value);
    sync_block();
    const Words<V>* group = slots + thread_index() / Width * Waves;
    value = bit_cast<V>(group[0]);
#pragma unroll
    for (int wave = 1; wave < Waves; ++wave) value = merge(value, bit_cast<V>(group[wave]));
    sync_block();  // The next call writes the same slots.
    return value;
  }
}

// One exchange in which each block of a cluster gets `count` values from each, itself included.
// Every thread makes one, as early as it can, and then calls `connect` once.
template <class V>
struct ClusterExchange {
  static constexpr int InboxBytes = 16;

  u64* inbox;
  V* slots;  // [block][value]
  int blocks, count;

  // `shared` has room for the inbox and the slots. `blocks` is a power of two, and may be 1.
  XK_DEVICE ClusterExchange(u8* shared, int blocks, int count = 1)
      : inbox(reinterpret_cast<u64*>(shared)),
        slots(reinterpret_cast<V*>(shared + InboxBytes)),
        blocks(Clusters ? blocks : 1),
        count(count) {
    if constexpr (Clusters) {
      if (blocks > 1) open_inbox(inbox, blocks * count * sizeof(V));
    }
  }

  XK_DEVICE int rank() const { return block_index() & (blocks - 1); }
  // The shared memory after the slots, for the block's own rungs.
  XK_DEVICE V* after_slots() const { return slots + (blocks > 1 ? blocks * count : 0); }
  XK_DEVICE void connect() const {
    if constexpr (Clusters) wait_for_open_inboxes();
  }

  XK_DEVICE void send(int block, int index, const V& value) const {
    if constexpr (Clusters) {
      using Piece = Select<sizeof(V) % sizeof(u64) == 0, u64, u32>;
      struct Message {
        Piece pieces[sizeof(V) / sizeof(Piece)];
      };
      const Message message = bit_cast<Message>(value);
      Piece* place = reinterpret_cast<Piece*>(slots + rank() * count + index);
#pragma unroll
      for (Piece piece : message.pieces) send_to_block(block, inbox, place++, piece);
    }
  }

  // Waits until `slots` is full.
  XK_DEVICE void receive() const {
    if constexpr (Clusters) wait_for_inbox(inbox);
  }
};

// Merges the value that each block's threads share over the cluster. All must make the call.
template <class V, class Merge>
XK_DEVICE V allreduce_cluster(V value, Merge merge, const ClusterExchange<V>& exchange) {
  if (exchange.blocks == 1) return value;
  exchange.connect();
  if (thread_index() < exchange.blocks) exchange.send(thread_index(), 0, value);
  exchange.receive();
  const int block_bits = exchange.blocks - 1;
  return allreduce_lanes(exchange.slots[lane_index() & block_bits], merge, block_bits);
}

// Merges `count` values that are `stride` apart, in one thread.
template <class V, class Merge>
XK_DEVICE V merge_all(const V* first, int stride, int count, Merge merge) {
  V total = *first;
#pragma unroll 4
  for (int index = 1; index < count; ++index) total = merge(total, first[index * stride]);
  return total;
}

// Merges each of `values` over the lanes that are a multiple of `teams` apart, and calls
// take(index, total) in one of them. At each rung a lane hands half its values to its partner, so
// this is about one merge for each value, where an allreduce is one for each value and rung. The
// order of what is merged is fixed, but not that of the lanes.
template <int Bit = Lanes / 2, class V, int Count, class Merge, class Take>
XK_DEVICE void scatter_over_lanes(const V (&values)[Count], Merge merge, int teams, Take take,
                                  int first = 0) {
  static_assert((Count & (Count - 1)) == 0, "the values must be a power of two");
  if constexpr (Count == 1 || Bit == 0) {
    const u32 rest = Bit ? (2 * Bit - 1) & -teams : 0;
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      const V total = allreduce_lanes(values[index], merge, rest);
      if (!(lane_index() & rest)) take(first + index, total);
    }
  } else if (teams > Bit) {
    scatter_over_lanes<0>(values, merge, teams, take, first);
  } else {
    constexpr int Half = Count / 2;
    const bool is_upper = lane_index() & Bit;
    V halves[Half];
#pragma unroll
    for (int index = 0; index < Half; ++index) {
      Words<V> kept = bit_cast<Words<V>>(values[index]);
      Words<V> traded = bit_cast<Words<V>>(values[Half + index]);
#pragma unroll
      for (int word = 0; word < Words<V>::Count; ++word) {
        const u32 lower = kept.words[word], upper = traded.words[word];
        kept.words[word] = is_upper ? upper : lower;
        traded.words[word] = shuffle_xor<Bit>(is_upper ? lower : upper);
      }
      halves[index] = merge(bit_cast<V>(kept), bit_cast<V>(traded));
    }
    scatter_over_lanes<Bit / 2>(halves, merge, teams, take, first + is_upper * Half);
  }
}

// Merges each column of the values that a block of `threads` has just put in `slots`, over their
// layers and over the cluster. All then find the totals in the first layer.
template <class V, class Merge>
XK_DEVICE void merge_layers(V* slots, int columns, int layers, int threads, Merge merge,
                            const ClusterExchange<V>& exchange) {
  sync_block();
  // A column has one thread, so that no merge is made twice.
  if (exchange.blocks > 1) exchange.connect();
#pragma unroll 1
  for (int column = thread_index(); column < columns; column += threads) {
    const V total = slots[column] = merge_all(slots + column, columns, layers, merge);
    if (exchange.blocks == 1) continue;
#pragma unroll 1
    for (int block = 0; block < exchange.blocks; ++block) exchange.send(block, column, total);
  }
  if (exchange.blocks > 1) {
    exchange.receive();
#pragma unroll 1
    for (int column = thread_index(); column < columns; column += threads) {
      slots[column] = merge_all(exchange.slots + column, columns, exchange.blocks, merge);
    }
  }
  sync_block();
}

// The ladder for threads that hold columns: merges each of `values` over the threads that are a
// multiple of `teams` apart, in this block of `threads` and in the others of its cluster. Both are
// powers of two, and the exchange is for `teams * Count` values. `slots` is shared memory for as
// many from each wave, or from each `teams` threads if that is more than a wave.
template <class V, int Count, class Merge>
XK_DEVICE void allreduce_columns(V (&values)[Count], Merge merge, int teams, int threads, V* slots,
                                 const ClusterExchange<V>& exchange) {
  const int span = greater(teams, Lanes), team = thread_index() & (teams - 1);
  if (teams == threads && exchange.blocks == 1) return;

  const int columns = teams * Count, layers = threads / span;
  V* layer = slots + thread_index() / span * columns + team;
  scatter_over_lanes(values, merge, teams,
                     [&](int index, V total) { layer[index * teams] = total; });
  merge_layers(slots, columns, layers, threads, merge, exchange);
#pragma unroll
  for (int index = 0; index < Count; ++index) values[index] = slots[index * teams + team];
}

}  // namespace xk
