// How work and keys reach the warpgroups of an attention kernel. One wave finds the block's works
// and queues them in shared memory. Others follow that queue, and feed rings of tiles by TMA.
#pragma once

#include <backend/sm90/tma.h>
#include <kernels/attention/schedule.h>

namespace xk::sm90 {

using attention::Arguments;
using attention::from_first_lane;
using attention::KeyRange;
using attention::Work;

constexpr KeyRange AllKeys{0, 1 << 30};

template <class T>
XK_DEVICE T* at_shared(u32 address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// A tile with lines of 128 bytes, the widest swizzle.
template <class T, int Rows, int Depth, Major Order = Major::K>
using WideTile = BoxedTile<T, Rows, Depth, Order, 128 / sizeof(T)>;

// A ring that one lane fills, and whose users are whole waves.
struct WaveRing : Ring {
  XK_DEVICE void initialize(u32 users) const {
#pragma unroll
    for (u32 index = 0; index < stages; ++index) {
      full(index).initialize(1);
      empty(index).initialize(users);
    }
  }

  XK_DEVICE void release(u32 index) const {
    sync_wave();
    empty(index).arrive(lane_index() == 0);
  }
  XK_DEVICE void release() { release(stage), advance(); }
};

// It has at least one block of keys, unless it is the queue's end.
struct alignas(16) Job {
  Work work;
  float scale, value_scale;  // With those of FP8 operands.
  int blocks;
  KeyRange unmasked;  // Keys of which the mask hides none.
};

struct JobQueue : WaveRing {
  XK_DEVICE Job& at(u32 index) const {
    return *at_shared<Job>(tiles + (index - stage) * stage_bytes);
  }

  XK_DEVICE const Job& next() const {
    wait_until_full();
    return at(stage);
  }

  XK_DEVICE void add(const Arguments& args, Work work, KeyRange unmasked = AllKeys) {
    // Its zeros are then written by the main loop, from a block that is all hidden.
    if (work.end_block <= work.first_block) work.sequence.keys = 0;
    const int batch = work.sequence.batch,
              member = work.first_head - work.kv_head * args.heads.group;
    const float of_scores =
        args.q_scales.at(batch, work.kv_head, member) * args.k_scales.at(batch, work.kv_head);
    push({work, args.scale * of_scores, args.v_scales.at(batch, work.kv_head),
          greater(work.end_block - work.first_block, 1), unmasked});
  }

  XK_DEVICE void close() { push({}); }

 private:
  XK_DEVICE void push(const Job& job) {
    wait_until_empty();
    if (elect_one()) at(stage) = job, full(stage).arrive();
    advance();
  }
};

// The tensor maps have the axes of the arrays, but one that is broadcast has a single element.
XK_DEVICE Corner corner_of(const attention::Array& array, int batch, int token, int head) {
  return {0, token, {array.head_stride ? head : 0, array.batch_stride ? batch : 0}};
}

// A box of queries has the packed heads of each of its tokens.
XK_DEVICE Corner corner_of_queries(const Arguments& args, const Work& work) {
  const int token = work.sequence.first_query + attention::row_of(args.heads, work, 0).query;
  const Corner at = corner_of(args.q, work.sequence.batch, token, work.first_head);
  return {0, at.batch[0], {token, at.batch[1]}};
}

template <class Tile>
XK_DEVICE void prefetch_lines(const TensorMap& map, Corner at,
                              CachePolicy policy = CachePolicy(false)) {
#pragma unroll 1
  for (int panel = 0; panel < Tile::Panels; ++panel, at.position += Tile::PanelLength) {
    map.prefetch(at, policy);
  }
}

template <class Tile>
XK_DEVICE void copy_lines(const TensorMap& map, Corner at, u32 shared, Barrier barrier,
                          CachePolicy policy) {
#pragma unroll
  for (int panel = 0; panel < Tile::Panels; ++panel, at.position += Tile::PanelLength) {
    map.copy(at, shared + panel * Tile::Lines * Tile::PanelBytes, barrier, 0, policy);
  }
}

// What the plan says of the keys, or of the values.
struct KeySource {
  TensorMap map;
  int box_lines;     // A tile's, unless it is made of several pages.
  int is_streamed;   // Whether a tile is of no more use once the blocks that share it have it.
  int clears_tails;  // Whether what follows a sequence may be NaN, which a weight of 0 would keep.
};

// One wave's work: to load the blocks of every job in the queue.
template <class Tile, bool Paged>
struct KeyLoader {
  static constexpr int Keys = Tile::Lines;

  const Arguments& args;
  const attention::Array& array;
  const KeySource& source;
  WaveRing ring;
  const Barrier landed;  // For a tile that is not ready until its tail is cleared.
  u32 landings = 0;

  // Calls before_block(blocks left, blocks of the job).
  template <class Hook>
  XK_DEVICE void run(JobQueue jobs, Hook before_block) {
    source.map.prefetch_descriptor();
    for (; from_first_lane(jobs.next().blocks); jobs.release()) {
      const Job& job = jobs.at(jobs.stage);
      int key = from_first_lane(job.work.first_block) * Keys,
          page = page_of(job.work.sequence, key, first_seen(job.work));
#pragma unroll 1
      for (int left = from_first_lane(job.blocks); left > 0; --left, key += Keys, ring.advance()) {
        before_block(left, job.blocks);
        const int next_page = page_of(job.work.sequence, key + Keys, 0);
        load(job.work, key, page);
        page = next_page;
      }
    }
  }

 private:
  XK_DEVICE int first_seen(const Work& work) const {
    return attention::band_of(args, work, 0, 1).any.first;
  }

  // Of the box that has this lane's number. One that ends before `first` may be another sequence's
  // by now, and hold NaN. Only a job's first block has such boxes.
  XK_DEVICE int page_of(const attention::Sequence& sequence, int key, int first) const {
    const int line = lane_index() * source.box_lines;
    if (!Paged || line >= Keys || key + line >= sequence.keys) return -1;
    if (key + line + source.box_lines <= first) return -1;
    return *args.pages.entry(sequence.batch, key + line);
  }

  XK_DEVICE void load(const Work& work, int key, int pages) {
    const int lines = from_first_lane(work.sequence.keys) - key;
    const bool clears = source.clears_tails && lines < Keys;
    const Barrier barrier = clears ? landed : ring.full(ring.stage);
    Corner at = corner_of(array, work.sequence.batch, work.sequence.first_key + key, work.kv_head);
    ring.wait_until_empty();
    if (elect_one()) barrier.arrive_expecting(Tile::Bytes);
#pragma unroll 1
    for (int box = 0, line = 0; line < Keys; ++box, line += Paged ? source.box_lines : Keys) {
      if constexpr (Paged) {
        const u32 page = shuffle(pages, box);
        at.line = args.pages.slot(key + line);
        at.batch[1] = page >= args.pages.count ? -1 : array.batch_stride ? int(page) : 0;
      }
      if (elect_one()) {
        copy_lines<Tile>(source.map, at, ring.tiles + line * Tile::PanelBytes, barrier,
                         CachePolicy(source.is_streamed));
      }
    }
    if (clears) clear_from(greater(lines, 0));
  }

  XK_DEVICE void clear_from(int line) {
    constexpr int PanelSize = Keys * Tile::PanelBytes;
    landed.wait(landings++ % 2);
#pragma unroll 1
    for (int offset = line * Tile::PanelBytes + lane_index() * VectorBytes; offset < PanelSize;
         offset += Lanes * VectorBytes) {
#pragma unroll
      for (int panel = 0; panel < Tile::Panels; ++panel) {
        *at_shared<Chunk>(ring.tiles + panel * PanelSize + offset) = {};
      }
    }
    publish_shared_writes();
    sync_wave();
    if (elect_one()) ring.full(ring.stage).arrive();
  }
};

}  // namespace xk::sm90
