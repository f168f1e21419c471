// Attention over many queries on Hopper. Blocks stay resident. In each, one wave finds the work and
// loads its queries, one loads keys, one loads values, and a warpgroup attends for every 64 rows.
#pragma once

#include <backend/sm90/attention_rows.h>

namespace xk::sm90 {

// Queries and keys are of type Key, which may be FP8. Values and weights are of type Value. With
// `HoldsQueries`, queries stay in registers, so the next job's can be loaded a whole job ahead.
template <class Key, class Value, class Out, int Depth, int Width, int Groups, int Keys, int Stages,
          bool HoldsQueries, bool Capped, bool Paged>
struct Attention {
  static constexpr int Rows = Groups * GroupRows, MathWaves = Rows / WaveRows;
  static constexpr int Threads = (Groups + 1) * GroupThreads;
  static constexpr int BlocksPerUnit = 1;
  static constexpr int MathRegisters = Groups > 2 ? 160 : 232,
                       LoaderRegisters = Groups > 2 ? 32 : 40;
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
  };

  struct Shared {
    u8 queries[QueryTile::Bytes], keys[Stages][KeyTile::Bytes], values[Stages][ValueTile::Bytes];
    Job jobs[QueuedJobs];
    u64 job_barriers[QueuedJobs][2], query_barriers[2], key_barriers[Stages][2],
        value_barriers[Stages][2];
    u64 landed, job_wanted;
  };

  struct Rings {
    JobQueue jobs;
    WaveRing queries, keys, values;
    Barrier landed, job_wanted;

    XK_DEVICE explicit Rings(const Shared& at)
        : jobs{shared_address(at.job_barriers), QueuedJobs, sizeof(Job), shared_address(at.jobs)},
          queries{shared_address(at.query_barriers), 1, QueryTile::Bytes,
                  shared_address(at.queries)},
          keys{shared_address(at.key_barriers), Stages, KeyTile::Bytes, shared_address(at.keys)},
          values{shared_address(at.value_barriers), Stages, ValueTile::Bytes,
                 shared_address(at.values)},
          landed{shared_address(&at.landed)},
          job_wanted{shared_address(&at.job_wanted)} {}
  };

  XK_DEVICE static void run(const Params& params) {
    const Arguments& args = params.args;
    const Rings rings(*reinterpret_cast<const Shared*>(shared_memory()));
    const int wave = wave_index();
    if (wave == 0 && elect_one()) {
      rings.jobs.initialize(MathWaves + 2);
      rings.queries.initialize(MathWaves);
      rings.keys.initialize(MathWaves);
      rings.values.initialize(MathWaves);
      rings.landed.initialize(1);
      rings.job_wanted.initialize(1);
      Barrier::publish();
    }
    sync_block();

    if (wave < MathWaves) {
      take_registers<MathRegisters>();
      Attender(args, rings, wave).run();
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
    }
  }

  // Items come longest first. A block that took its next one early would spoil that balance.
  XK_DEVICE static void find_work(const Params& params, Rings rings) {
    const Arguments& args = params.args;
    params.queries.prefetch_descriptor();
    wait_for_earlier_kernels();
    for (u32 item = block_index(); item < params.items;) {
      attention::for_each_work<false>(args, item, [&](const Work& work) {
        const int token = work.sequence.first_query + work.first_row;
        const Corner at = corner_of(args.q, work.sequence.batch, token, work.first_head);
        const CachePolicy policy(true);
        WaveRing& queries = rings.queries;
        rings.jobs.add(args, work);
        if (!HoldsQueries && elect_one()) {
#pragma unroll
          for (Corner box = at; box.position < Depth; box.position += QueryTile::PanelLength) {
            params.queries.prefetch(box, CachePolicy(false));
          }
        }
        queries.wait_until_empty();
        if (elect_one()) {
          queries.full(0).arrive_expecting(QueryTile::Bytes);
          copy_lines<QueryTile>(params.queries, at, queries.tiles, queries.full(0), policy);
        }
        rings.job_wanted.wait(queries.lap);
        queries.advance();
      });
      if (params.taken)
        item = from_first_lane(lane_index() == 0 ? atomic_add(params.taken, 1u) : 0);
      item += cluster_count();
    }
    rings.jobs.close();
    let_next_kernel_start();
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
    Scores<Keys, Capped> scores;
    GroupSums<float, Width> sums;
    Chunk held_queries[QueryParts], weights[Keys / 16];
    int block, blocks;  // The job's block that is scored next, and how many it has.
    int next_guess;     // The block from which to try guess_through().

    XK_DEVICE Attender(const Arguments& args, const Rings& rings, int wave)
        : Rings(rings), group(wave / 4), scores(args, wave * WaveRows) {}

    XK_DEVICE void run() {
      if (!begin_job()) return;
      keys.wait_until_full();
      issue_scores();
      wait_for_batches<0>();
      weigh();
      end_block();

      Totals ended;
#pragma unroll 1
      while (true) {
        if (block >= next_guess)
          guess_through(lesser(block + scores.plain_blocks(), blocks - !HoldsQueries));
        const u32 job = jobs.stage;
        const bool has_sums = block > 1;
        if (block == blocks) {
          ended = {scores.softmax.finish(0, 1), scores.softmax.finish(1, 1)};
          jobs.advance();
          if (!begin_job()) {
            values.wait_until_full();
            issue_sums(has_sums);
            end_sums();
            return store(job, ended);
          }
        }
        issue_both(has_sums);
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
        issue_both(true);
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
      block = 0, next_guess = 2;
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

    XK_DEVICE void issue_sums(bool has_sums) {
      sums.multiply(weights, TileDescriptor<ValueTile>(values.tiles), 0, has_sums);
    }

    // Returns once the scores are there.
    XK_DEVICE void issue_both(bool has_sums) {
      keys.full(keys.stage).wait_with(keys.lap, values.full(values.stage), values.lap);
      issue_scores();
      issue_sums(has_sums);
      wait_for_batches<1>();
    }

    XK_DEVICE Corrections weigh() {
      keys.release();
      if (block == (HoldsQueries ? 0 : blocks - 1)) queries.release();
      return scores.weigh(jobs.at(jobs.stage));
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
        store_means<Out, false>(scores.args, jobs.at(job), scores.first_row, slot, 0, sums,
                                totals[slot]);
      }
    }
  };
};

}  // namespace xk::sm90
