// MLA decode on Hopper: 64 rows of queries, over keys whose first 512 columns are also the values.
//
// The sums of those values fill the registers of two warpgroups, so a third computes the weights
// for both. It leaves them in the keys' last panel, which the values do not use, and goes on to the
// next tile while the others multiply.
#pragma once

#include <backend/sm90/attention_masks.h>
#include <backend/sm90/attention_stores.h>

namespace xk::sm90 {

template <class T, bool Capped, bool Split>
struct LatentAttention {
  static constexpr int Depth = 576, Width = 512, Keys = 64, Stages = 2, QueuedJobs = 2;
  static constexpr int SummingGroups = 2, SummingWaves = 4 * SummingGroups,
                       MathWaves = SummingWaves + 4;
  static constexpr int Threads = MathWaves * Lanes + GroupThreads;
  static constexpr int BlocksPerUnit = 1;
  static constexpr int SummingRegisters = 168, WeighingRegisters = 96, LoaderRegisters = 80;
  static constexpr int EarlyBlocks = 1;  // Of keys, to prefetch while the kernel ahead ends.
  // The assembler refuses a wider instruction, going by the registers that a thread starts with.
  static constexpr int SliceWidth = 128, Slices = Width / SummingGroups / SliceWidth;

  using QueryTile = WideTile<T, GroupRows, Depth>;
  using KeyTile = WideTile<T, Keys, Depth>;
  using ValueTile = WideTile<T, Width, Keys, Major::Row>;
  using WeightTile = WideTile<T, GroupRows, Keys>;

  struct Params {
    KeySource keys;
    Arguments args;
    u32 items;
  };

  // What goes with a tile's weights. `totals` are those of a job's last tile.
  struct RowNotes {
    float corrections[GroupRows];
    attention::Weight totals[GroupRows];
  };

  struct Shared {
    u8 keys[Stages][KeyTile::Bytes], queries[QueryTile::Bytes];
    Job jobs[QueuedJobs];
    RowNotes notes[Stages];
    u64 job_barriers[QueuedJobs][2], key_barriers[Stages][2], weighed[Stages], landed;
  };

  XK_DEVICE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
  XK_DEVICE static Barrier weighed(u32 stage) { return {shared_address(shared().weighed + stage)}; }

  XK_DEVICE static void run(const Params& params) {
    const Arguments& args = params.args;
    JobQueue jobs{shared_address(shared().job_barriers), QueuedJobs, sizeof(Job),
                  shared_address(shared().jobs)};
    const WaveRing keys{shared_address(shared().key_barriers), Stages, KeyTile::Bytes,
                        shared_address(shared().keys)};
    const Barrier landed{shared_address(&shared().landed)};
    const int wave = wave_index();
    if (wave == 0 && elect_one()) {
      jobs.initialize(MathWaves + 1);
      keys.initialize(SummingWaves);
      for (int stage = 0; stage < Stages; ++stage) weighed(stage).initialize(GroupThreads);
      landed.initialize(1);
      Barrier::publish();
    }
    sync_block();

    if (wave < SummingWaves) {
      take_registers<SummingRegisters>();
      sum_values(args, jobs, keys, wave);
    } else if (wave < MathWaves) {
      give_up_registers<WeighingRegisters>();
      weigh_keys(args, jobs, keys, wave % 4 * WaveRows);
    } else {
      give_up_registers<LoaderRegisters>();
      if (wave == MathWaves) find_work(params, jobs);
      if (wave == MathWaves + 1) {
        KeyLoader<KeyTile, true> loader{args, args.k, params.keys, keys, landed};
        loader.run(jobs, [](int, int) {});
      }
    }
  }

  // Memory would idle while the kernel ahead ends. So a first round finds the work from lengths and
  // pages that may yet change, only to prefetch.
  XK_DEVICE static void find_work(const Params& params, JobQueue jobs) {
    const Arguments& args = params.args;
    bool is_early = true;
#pragma unroll 1
    for (u32 item = block_index(); item < params.items; is_early = false) {
      attention::walk_works<Split>(args, item, [&](const Work& work) {
        if (is_early) {
          prefetch(params, work);
        } else {
          jobs.add(args, work);
        }
        return !is_early;
      });
      if (is_early) {
        wait_for_earlier_kernels();
        let_next_kernel_start();
      } else {
        item += cluster_count();
      }
    }
    jobs.close();
  }

  XK_DEVICE static void prefetch(const Params& params, const Work& work) {
    const Arguments& args = params.args;
    const int key = work.first_block * Keys + lane_index() * params.keys.box_lines;
    const int end = lesser(work.end_block, work.first_block + EarlyBlocks) * Keys;
    if (key >= lesser(end, work.sequence.keys)) return;
    const Corner at =
        corner_of(args.k, *args.pages.entry(work.sequence.batch, key), args.pages.slot(key), 0);
    prefetch_lines<KeyTile>(params.keys.map, at, CachePolicy(params.keys.is_streamed));
  }

  // Each wave loads its own rows, which no other reads.
  XK_DEVICE static void load_queries(const Arguments& args, const Work& work, int first_row) {
    constexpr int InPanel = QueryTile::PanelBytes / VectorBytes, RowsAtOnce = Lanes / InPanel;
#pragma unroll 1
    for (int row = first_row + lane_index() / InPanel; row < first_row + WaveRows;
         row += RowsAtOnce) {
      const attention::Row place = attention::row_of(args.heads, work, lesser(row, work.rows - 1));
      const Chunk* source = args.q.row<const Chunk>(
          work.sequence.batch, work.sequence.first_query + place.query, place.head);
#pragma unroll
      for (int panel = 0; panel < QueryTile::Panels; ++panel) {
        const int chunk = panel * InPanel + lane_index() % InPanel;
        const bool exists = row < work.rows && chunk * PerChunk<T> < args.depth;
        copy_async(shared().queries + chunk_offset<QueryTile>(row, chunk),
                   source + (exists ? chunk : 0), exists ? VectorBytes : 0);
      }
    }
    commit_copies();
    wait_copies<0>();
    publish_shared_writes();
    sync_some(1, GroupThreads);
  }

  XK_DEVICE static void weigh_keys(const Arguments& args, JobQueue jobs, WaveRing keys,
                                   int first_row) {
    const int lane = lane_index();
    const TileDescriptor<QueryTile> queries(shared_address(shared().queries));
    Scores<Keys, Capped> scores(args, first_row);
    NoMask mask;
    for (; jobs.next().blocks; jobs.release()) {
      const Job& job = jobs.next();
      load_queries(args, job.work, first_row);
      scores.begin(job);
#pragma unroll 1
      for (int left = from_first_lane(job.blocks); left > 0; --left, keys.advance()) {
        keys.wait_until_full();
        scores.multiply(queries, TileDescriptor<KeyTile>(keys.tiles), 0, false);
        wait_for_batches<0>();
        const PerRow corrections = scores.weigh(job, mask).factors;
        Chunk weights[Keys / 16];
        scores.template take_weights<T>(weights);
        sync_some(1, GroupThreads);  // Every wave has read the panel that is overwritten.
#pragma unroll
        for (int part = 0; part < Keys / 16; ++part) {
          const u32 offset = chunk_offset<WeightTile>(first_row + lane % 16, 2 * part + lane / 16);
          store_matrices(keys.tiles + ValueTile::Bytes + offset, weights[part]);
        }
        RowNotes& notes = shared().notes[keys.stage];
#pragma unroll
        for (int slot = 0; slot < RowLayout::Rows; ++slot) {
          const int row = first_row + RowLayout::row(lane, slot);
          notes.corrections[row] = corrections[slot];
          if (left == 1) notes.totals[row] = scores.finish(slot);
        }
        publish_shared_writes();
        weighed(keys.stage).arrive();
      }
    }
  }

  XK_DEVICE static void sum_values(const Arguments& args, JobQueue jobs, WaveRing keys, int wave) {
    const int first_row = wave % 4 * WaveRows, column = wave / 4 * Slices * SliceWidth;
    const int rows[2] = {first_row + RowLayout::row(lane_index(), 0),
                         first_row + RowLayout::row(lane_index(), 1)};
    GroupSums<float, SliceWidth> slices[Slices];
    for (; jobs.next().blocks; jobs.release()) {
      const Job& job = jobs.next();
      const int blocks = from_first_lane(job.blocks);
      attention::Weight totals[2];
      int block = 0;
#pragma unroll 1
      do {
        weighed(keys.stage).wait(keys.lap);
        const RowNotes& notes = shared().notes[keys.stage];
        const PerRow corrections = {notes.corrections[rows[0]], notes.corrections[rows[1]]};
        totals[0] = notes.totals[rows[0]], totals[1] = notes.totals[rows[1]];
        const bool rescales =
            block > 0 && __any_sync(AllLanes, corrections[0] != 1 || corrections[1] != 1);
#pragma unroll
        for (int slice = 0; slice < Slices; ++slice) {
          if (rescales) Softmax::rescale(slices[slice].sums, corrections);
          slices[slice].settle();
        }
#pragma unroll
        for (int slice = 0; slice < Slices; ++slice) {
          slices[slice].multiply(TileDescriptor<WeightTile>(keys.tiles + ValueTile::Bytes),
                                 TileDescriptor<ValueTile>(keys.tiles), column + slice * SliceWidth,
                                 block > 0);
        }
        wait_for_batches<0>();
#pragma unroll
        for (int slice = 0; slice < Slices; ++slice) slices[slice].settle();
        keys.release();
      } while (++block < blocks);
      if (first_row >= job.work.rows) continue;
#pragma unroll
      for (int slot = 0; slot < RowLayout::Rows; ++slot) {
#pragma unroll
        for (int slice = 0; slice < Slices; ++slice) {
          store_means<T, Split>(args, job, first_row, slot, column + slice * SliceWidth,
                                slices[slice], totals[slot]);
        }
      }
    }
  }
};

}  // namespace xk::sm90
