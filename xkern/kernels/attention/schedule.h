// Who attends to what. The host knows no lengths, so each block finds its own work from the item
// number that it is given.
//
// An entry is a tile of one sequence's rows, for every unit of heads. Unless keys are split, an
// item is one unit of one entry. Where there are too few of those to fill the chip, or their
// lengths may differ widely, the entries' blocks of keys are laid end to end, and that line is cut
// into equal parts. An item is then one column of one part. Columns are the units, and also the
// tiles of a sequence if one entry holds them all, so items that read the same keys run together.
#pragma once

#include <kernels/attention/masking.h>

namespace xk::attention {

XK_DEVICE u32 quotient(u32 value, const Divisor<u32>& divisor) {
  divisor.take(value);
  return value;
}

// Some of a sequence's rows, and the blocks of keys to visit for them. There may be none.
struct Work {
  Sequence sequence;
  int first_head, kv_head;
  int first_row, rows;
  int first_block, end_block;
  int partial;  // If other work has more keys for these rows, the first of their partial results.

  XK_DEVICE bool is_partial() const { return partial >= 0; }
};

struct Row {
  int query, head;
};

// Here and below, `row` counts from the work's first.
XK_DEVICE Row row_of(const Heads& heads, const Work& work, int row) {
  u32 query = work.first_row + row;
  const int member = heads.packed.take(query);
  return {int(query), work.first_head + member};
}

XK_DEVICE Band band_of(const Arguments& args, const Work& work, int row, int rows) {
  return {args.window, work.sequence, row_of(args.heads, work, row).query,
          row_of(args.heads, work, row + rows - 1).query};
}

// Work with all the keys that up to `rows` rows see. It may have no rows, and is then not done.
XK_DEVICE Work work_on(const Arguments& args, const Sequence& sequence, int first_row, int rows,
                       u32 unit) {
  const Heads& heads = args.heads;
  const Divisor<u32>& block_keys = args.schedule.block_keys;
  Work work{sequence, int(unit * heads.packed.value), int(quotient(unit, heads.units_per_key))};
  work.first_row = first_row;
  work.rows = lesser<int>(rows, sequence.queries * heads.packed.value - first_row);
  const KeyRange keys = band_of(args, work, 0, greater(work.rows, 1)).any;
  work.first_block = quotient(keys.first, block_keys);
  work.end_block = quotient(keys.end + block_keys.value - 1, block_keys);
  work.partial = -1;
  return work;
}

// The entry of a packed sequence's first tile. Each is given one entry more than its share of the
// rows, which is enough for its tiles and needs no sum over the sequences before it.
XK_DEVICE u32 first_entry(const Arguments& args, int sequence) {
  const u32 row = args.sequences.first_query(sequence) * args.heads.packed.value;
  return quotient(row, args.schedule.tile_rows) + sequence + 1;
}

XK_DEVICE Work work_on_entry(const Arguments& args, u32 entry, u32 unit = 0) {
  const Schedule& schedule = args.schedule;
  int sequence = -1, tile;
  if (args.sequences.q_offsets.data) {
    u32 first = 0;
    for (int last = args.sequences.count; sequence < last;) {
      const int middle = last - (last - sequence) / 2;
      const u32 found = first_entry(args, middle);
      if (found <= entry) {
        sequence = middle, first = found;
      } else {
        last = middle - 1;
      }
    }
    tile = lesser(entry - first, schedule.entries_per_sequence.value);
  } else {
    tile = schedule.entries_per_sequence.take(entry);
    sequence = entry;
  }
  const int rows = schedule.tiles_per_entry.value * schedule.tile_rows.value;
  return work_on(args, args.sequences.at(sequence), tile * rows, rows, unit);
}

// The work of an item where keys are not split. A section is some units whose keys are in the
// cache at once, and in it the last tiles, which a causal mask leaves longest, come first.
XK_DEVICE Work whole_work(const Arguments& args, u32 item) {
  const Schedule& schedule = args.schedule;
  u32 section = item, rank = schedule.section_items.take(section);
  const u32 member = section == schedule.last_section ? schedule.last_section_size.take(rank)
                                                      : schedule.section_size.take(rank);
  u32 sequence = section * schedule.section_size.value + member;
  const u32 unit = schedule.units.take(sequence);
  const u32 tiles =
      args.sequences.q_offsets.data ? schedule.entries : schedule.entries_per_sequence.value;
  return work_on_entry(args, (sequence + 1) * tiles - 1 - rank, unit);
}

// The line of all the entries' blocks. A whole wave makes one, and calls its functions together.
struct KeyLine {
  // An entry's place on the line: the overhead of starting it, and then its blocks.
  struct Stretch {
    u32 entry, start;
  };

  const Arguments& args;
  u32 run_length = 0, run_end;  // Of the run of entries that this lane has measured.
  u32 total, padded_total;      // A short line is padded, so that no part is too small.

  XK_DEVICE explicit KeyLine(const Arguments& args) : args(args) {
    const u32 count = args.schedule.entries_per_lane;
#pragma unroll 1
    for (u32 index = 0; index < count; ++index) run_length += length(lane_index() * count + index);
    run_end = sum_up_to_lane(run_length);
    total = shuffle(run_end, Lanes - 1);
    padded_total = greater(total, args.schedule.least_total);
  }

  // Rows with no keys take a block's room, since someone must write their zeros.
  XK_DEVICE u32 length(const Work& entry) const {
    const u32 blocks = greater(entry.end_block - entry.first_block, 1);
    return entry.rows > 0 ? args.schedule.overhead + blocks : 0;
  }

  XK_DEVICE u32 start_of(u32 part) const {
    return quotient(part * padded_total, args.schedule.parts);
  }
  XK_DEVICE u32 part_at(u32 position) const {
    return ((position + 1) * args.schedule.parts.value - 1) / padded_total;
  }

  // The first entry of which is_before(entry, end) is false. There must be one.
  template <class IsBefore>
  XK_DEVICE Stretch find(IsBefore is_before) const {
    const u32 count = args.schedule.entries_per_lane, lane = lane_index();
    const u32 run = count_lanes(is_before((lane + 1) * count - 1, run_end));
    const Stretch first{run * count, shuffle(run_end - run_length, run)};
    if (count == 1) return first;
    const u32 own = lane < count ? length(first.entry + lane) : 0;
    const u32 end = first.start + sum_up_to_lane(own);
    const u32 found = count_lanes(is_before(first.entry + lane, end));
    return {first.entry + found, shuffle(end - own, found)};
  }

  XK_DEVICE Stretch at(u32 position) const {
    return find([&](u32, u32 end) { return end <= position; });
  }

 private:
  XK_DEVICE u32 length(u32 entry) const {
    return entry < args.schedule.entries ? length(work_on_entry(args, entry)) : 0;
  }

  XK_DEVICE static u32 count_lanes(bool counts) {
    return allreduce_lanes(u32{counts}, [](u32 a, u32 b) { return a + b; });
  }

  XK_DEVICE static u32 sum_up_to_lane(u32 value) {
#pragma unroll
    for (int distance = 1; distance < Lanes; distance *= 2) {
      const u32 earlier = shuffle(value, (lane_index() - distance) & (Lanes - 1));
      if (lane_index() >= distance) value += earlier;
    }
    return value;
  }
};

XK_DEVICE Work column_of(const Arguments& args, const Work& entry, u32 column) {
  const int rows = args.schedule.tile_rows.value, tile = args.schedule.tiles_per_entry.take(column);
  return work_on(args, entry.sequence, entry.first_row + tile * rows, rows, column);
}

// A part has at most two pieces of entries: one that an earlier part began, and one that it begins.
XK_DEVICE int partial_of(const Arguments& args, u32 part, bool begins, u32 column) {
  return ((2 * part + begins) * args.schedule.columns.value + column) * args.results.piece_rows;
}

// A compiler that knows that all lanes agree keeps the value out of their own registers.
template <class V>
XK_DEVICE V from_first_lane(const V& value) {
  Words<V> copy = bit_cast<Words<V>>(value);
#pragma unroll
  for (u32& word : copy.words) word = shuffle(word, 0);
  return bit_cast<V>(copy);
}

// Calls visit(Work) for each work of an item, while that returns true. With
// `Split`, the whole wave must make the call.
template <bool Split, class Visit>
XK_DEVICE void walk_works(const Arguments& args, u32 item, Visit visit) {
  if constexpr (!Split) {
    const Work work = whole_work(args, item);
    if (work.rows > 0) visit(work);
  } else {
    const KeyLine line(args);
    const u32 column = args.schedule.columns.take(item), part = item;
    const int begin = line.start_of(part), end = lesser(line.start_of(part + 1), line.total);
    if (begin >= end) return;
    const KeyLine::Stretch first = line.at(begin);
    u32 index = first.entry;
    for (int start = first.start; start < end && index < args.schedule.entries; ++index) {
      const Work entry = work_on_entry(args, index);
      const int origin = start + args.schedule.overhead;
      start += line.length(entry);
      const int from = greater(begin, origin), to = lesser(end, start);
      Work work = column_of(args, entry, column);
      if (from >= to || work.rows <= 0) continue;
      work.first_block = greater(work.first_block, entry.first_block + from - origin);
      work.end_block = lesser(work.end_block, entry.first_block + to - origin);
      work.end_block = greater(work.end_block, work.first_block);
      if (from > origin || to < start)
        work.partial = partial_of(args, part, from == origin, column);
      if (!visit(from_first_lane(work))) return;
    }
  }
}

template <bool Split, class Visit>
XK_DEVICE void for_each_work(const Arguments& args, u32 item, Visit visit) {
  walk_works<Split>(args, item, [&](const Work& work) { return visit(work), true; });
}

}  // namespace xk::attention
