// Attention over many queries on Hopper. Blocks stay resident. In each, one wave finds the work and
// loads its queries, one loads keys, one loads values, one loads a mask that is added, and a
// warpgroup attends for every 64 rows.
#pragma once

#include <backend/sm90/attention_masks.h>
#include <backend/sm90/attention_stores.h>

namespace xk::sm90 {

// Queries and keys are of type Key, which may be FP8. Values and weights are of type Value. With
// `HoldsQueries`, queries stay in registers, so the next job's can be loaded a whole job ahead.
template <class Key, class Value, class Out, int Depth, int Width, int Groups, int Keys, int Stages,
          bool HoldsQueries, class Mask, bool Capped, bool Paged, bool Split>
struct Attention {
  static constexpr int Rows = Groups * GroupRows, MathWaves = Rows / WaveRows;
  static constexpr int Threads = (Groups + 1) * GroupThreads;
  static constexpr int BlocksPerUnit = Groups > 1 ? 1 : 2;
  static constexpr int LoaderRegisters = Split ? 72 : Groups > 2 ? 32 : 40;
  static constexpr int MathRegisters = (512 / BlocksPerUnit - LoaderRegisters) / Groups / 8 * 8;
  static constexpr int QueuedJobs = 4;
  static constexpr int CarefulBlocks = 8;  // How many follow a wrong guess.
  // How many blocks before the end of a job's keys the next job is chosen.
  static constexpr int Notice = 2;

  using QueryTile = WideTile<Key, Rows, Depth>;
  using KeyTile = WideTile<Key, Keys, Depth>;
  using ValueTile = WideTile<Value, Width, Keys, Major::Row>;

  struct Params {
    TensorMap queries;
    KeySource keys, values;
    Arguments args;
    u32* taken;  // Counts the items taken after each block's first. With none, they are dealt out.
    u32 items;
    typename Mask::Source mask;
  };

  struct Shared {
    u8 queries[QueryTile::Bytes], keys[Stages][KeyTile::Bytes], values[Stages][ValueTile::Bytes];
    u8 biases[greater(Mask::Stages * Mask::StageBytes, 1)];
    Job jobs[QueuedJobs];
    u64 job_barriers[QueuedJobs][2], query_barriers[2], key_barriers[Stages][2],
        value_barriers[Stages][2], bias_barriers[greater(Mask::Stages, 1)][2];
    u64 landed, job_wanted;
  };

  struct Rings {
    JobQueue jobs;
    WaveRing queries, keys, values, biases;
    Barrier landed, job_wanted;

    XK_DEVICE explicit Rings(const Shared& at)
        : jobs{shared_address(at.job_barriers), QueuedJobs, sizeof(Job), shared_address(at.jobs)},
          queries{shared_address(at.query_barriers), 1, QueryTile::Bytes,
                  shared_address(at.queries)},
          keys{shared_address(at.key_barriers), Stages, KeyTile::Bytes, shared_address(at.keys)},
          values{shared_address(at.value_barriers), Stages, ValueTile::Bytes,
                 shared_address(at.values)},
          biases{shared_address(at.bias_barriers), Mask::Stages, Mask::StageBytes,
                 shared_address(at.biases)},
          landed{shared_address(&at.landed)},
          job_wanted{shared_address(&at.job_wanted)} {}
  };

  XK_DEVICE static void run(const Params& params) {
    const Arguments& args = params.args;
    const Rings rings(*reinterpret_cast<const Shared*>(shared_memory()));
    const int wave = wave_index();
    if (wave == 0 && elect_one()) {
      rings.jobs.initialize(MathWaves + 2 + Mask::IsAdded);
      rings.queries.initialize(MathWaves);
      rings.keys.initialize(MathWaves);
      rings.values.initialize(MathWaves);
      rings.biases.initialize(MathWaves);
      rings.landed.initialize(1);
      rings.job_wanted.initialize(1);
      Barrier::publish();
    }
    clear_spare_rows(args, rings);
    sync_block();

    if (wave < MathWaves) {
      take_registers<MathRegisters>();
      Attender(params, rings, wave).run();
    } else {
      give_up_registers<LoaderRegisters>();
      if (wave == MathWaves) find_work(params, rings);
      if (wave == MathWaves + 1) {
        KeyLoader<KeyTile, Paged> loader{args, args.k, params.keys, rings.keys};
        loader.run(rings.jobs, [&](int left, int blocks) {
          if (left == lesser(blocks, Notice) && elect_one()) rings.job_wanted.arrive();
        });
      }
      if (wave == MathWaves + 2) {
        KeyLoader<ValueTile, Paged> loader{args, args.v, params.values, rings.values, rings.landed};
        loader.run(rings.jobs, [](int, int) {});
      }
      if constexpr (Mask::IsAdded) {
        if (wave == MathWaves + 3) Mask::load(params.mask, args, rings.jobs, rings.biases);
      }
    }
  }

  // A tile has whole sets of packed heads, which may leave rows that no job loads. Stray numbers
  // there would make the softmax guess wrong.
  XK_DEVICE static void clear_spare_rows(const Arguments& args, const Rings& rings) {
    constexpr int Chunks = QueryTile::Bytes / Rows / VectorBytes;
    const u32 first = args.schedule.tile_rows.value * Chunks + thread_index();
#pragma unroll 1
    for (u32 index = first; index < Rows * Chunks; index += Threads) {
      const u32 offset = chunk_offset<QueryTile>(index / Chunks, index % Chunks);
      *at_shared<Chunk>(rings.queries.tiles + offset) = {};
      publish_shared_writes();
    }
  }

  // Items come longest first. A block that took its next one early would spoil that balance.
  XK_DEVICE static void find_work(const Params& params, Rings rings) {
    const Arguments& args = params.args;
    params.queries.prefetch_descriptor();
    const attention::Sequences& sequences = args.sequences;
    if (Paged || sequences.q_offsets.data || sequences.kv_offsets.data) wait_for_earlier_kernels();
    for (u32 item = block_index(), round = 1; item < params.items; ++round) {
      attention::for_each_work<Split>(args, item, [&](Work work) {
        const Corner at = corner_of_queries(args, work);
        const CachePolicy policy(true);
        WaveRing& queries = rings.queries;
        if (elect_one()) {
          prefetch_lines<QueryTile>(params.queries, at);
          if (!Paged && item == block_index()) prefetch_keys(params, work);
        }
        wait_for_earlier_kernels();
        const KeyRange unmasked = Mask::narrow(params.mask, args, work);
        rings.jobs.add(args, work, unmasked);
        queries.wait_until_empty();
        if (elect_one()) {
          queries.full(0).arrive_expecting(QueryTile::Bytes / Rows * args.schedule.tile_rows.value);
          copy_lines<QueryTile>(params.queries, at, queries.tiles, queries.full(0), policy);
        }
        rings.job_wanted.wait(queries.lap);
        queries.advance();
      });
      if (params.taken) {
        item =
            cluster_count() + from_first_lane(lane_index() == 0 ? atomic_add(params.taken, 1u) : 0);
      } else {
        item = 2 * round * cluster_count() - 1 - item;  // Rounds are dealt there and back.
      }
    }
    wait_for_earlier_kernels();
    rings.jobs.close();
    let_next_kernel_start();
  }

  // A block's first keys and values, while the kernel ahead ends.
  XK_DEVICE static void prefetch_keys(const Params& params, const Work& work) {
    const Arguments& args = params.args;
    const int batch = work.sequence.batch, key = work.sequence.first_key + work.first_block * Keys;
    prefetch_lines<KeyTile>(params.keys.map, corner_of(args.k, batch, key, work.kv_head));
    prefetch_lines<ValueTile>(params.values.map, corner_of(args.v, batch, key, work.kv_head));
  }

  // One of the waves that do the arithmetic. It issues a block's scores together with the sums of
  // the block before, even if that was another job's, and weighs the scores while those sums run.
  struct Attender : Rings {
    using Rings::jobs;
    using Rings::keys;
    using Rings::queries;
    using Rings::values;
    using Totals = Vector<attention::Weight, RowLayout::Rows>;
    static constexpr int QueryParts = TileDescriptor<QueryTile>::Parts;

    const int group;
    Mask mask;
    Scores<Keys, Capped, Mask::IsAdded> scores;
    GroupSums<float, Width> sums;
    Chunk held_queries[QueryParts], weights[Keys / 16];
    int block, blocks;      // The job's block that is scored next, and how many it has.
    bool has_sums = false;  // Whether any of the job's weights have met their values.
    int next_guess;         // The block from which to try guess_through().

    XK_DEVICE Attender(const Params& params, const Rings& rings, int wave)
        : Rings(rings),
          group(wave / 4),
          mask(params.mask, params.args, rings.biases, wave * WaveRows),
          scores(params.args, wave * WaveRows) {}

    XK_DEVICE void run() {
      if (!begin_job()) return;
      fetch_mask();
      keys.wait_until_full();
      issue_scores();
      wait_for_batches<0>();
      weigh();
      end_block();

      Totals ended;
#pragma unroll 1
      while (true) {
        if (!Mask::IsAdded && block >= next_guess)
          guess_through(lesser(block + scores.plain_blocks(), blocks - !HoldsQueries));
        const u32 job = jobs.stage;
        if (block == blocks) {
          ended = {scores.finish(0), scores.finish(1)};
          jobs.advance();
          if (!begin_job()) {
            values.wait_until_full();
            issue_sums();
            end_sums();
            return store(job, ended);
          }
        }
        issue_both();
        fetch_mask();
        wait_for_batches<1>();
        const Corrections corrections = weigh();
        // Outside a branch, the assembler would move the wait for the sums above the softmax.
        if (block == 0) {
          end_sums();
          store(job, ended);
          jobs.release(job);
        } else {
          end_sums();  // A group's waves must all wait at one instruction, and only some rescale.
          if (corrections.are_needed) Softmax::rescale(sums.sums, corrections.factors);
          sums.settle();
        }
        end_block();
      }
    }

   private:
    // The loop that takes most of the time. Each branch in it would cost a percent or two.
    XK_DEVICE void guess_through(int end) {
#pragma unroll 1
      while (block < end) {
        issue_both();
        wait_for_batches<1>();
        if (!scores.try_to_weigh(1 + group)) {
          // The block is scored again, along with sums that must then add nothing.
          wait_for_batches<0>();
          sums.settle();
          scores.clear();
          scores.template take_weights<Value>(weights);
          next_guess = block + CarefulBlocks;
          return;
        }
        keys.release();
        end_sums();
        end_block();
      }
    }

    XK_DEVICE bool begin_job() {
      const Job& job = jobs.next();
      blocks = from_first_lane(job.blocks);
      if (!blocks) return false;
      block = 0, next_guess = 1;
      scores.begin(job);
      queries.wait_until_full();
      if constexpr (HoldsQueries) {
        const int line = scores.first_row + lane_index() % WaveRows;
#pragma unroll
        for (int part = 0; part < QueryParts; ++part) {
          const u32 offset = chunk_offset<QueryTile>(line, 2 * part + lane_index() / WaveRows);
          held_queries[part] = load_matrices<false>(at_shared<u8>(queries.tiles + offset));
        }
      }
      return true;
    }

    XK_DEVICE void issue_scores() {
      const TileDescriptor<KeyTile> tile(keys.tiles);
      if constexpr (HoldsQueries) {
        scores.multiply(held_queries, tile, 0, false);
      } else {
        const u32 own = queries.tiles + group * GroupRows * QueryTile::PanelBytes;
        scores.multiply(TileDescriptor<QueryTile>(own), tile, 0, false);
      }
    }

    XK_DEVICE void issue_sums() {
      sums.multiply(weights, TileDescriptor<ValueTile>(values.tiles), 0, has_sums);
      has_sums = block > 0;
    }

    XK_DEVICE void issue_both() {
      keys.full(keys.stage).wait_with(keys.lap, values.full(values.stage), values.lap);
      issue_scores();
      issue_sums();
    }

    XK_DEVICE void fetch_mask() {
      if (!scores.is_plain()) mask.fetch(jobs.at(jobs.stage).work, scores.key);
    }

    XK_DEVICE Corrections weigh() {
      keys.release();
      if (block == (HoldsQueries ? 0 : blocks - 1)) queries.release();
      return scores.weigh(jobs.at(jobs.stage), mask);
    }

    XK_DEVICE void end_sums() {
      wait_for_batches<0>();
      sums.settle();
      values.release();
    }

    XK_DEVICE void end_block() {
      scores.template take_weights<Value>(weights);
      ++block;
    }

    XK_DEVICE void store(u32 job, const Totals& totals) const {
#pragma unroll
      for (int slot = 0; slot < RowLayout::Rows; ++slot) {
        store_means<Out, Split>(scores.args, jobs.at(job), scores.first_row, slot, 0, sums,
                                totals[slot]);
      }
    }
  };
};

}  // namespace xk::sm90
