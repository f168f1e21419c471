// The builtins that move values between the lanes of a wave.
#pragma once

#include <sim/runtime/scheduler.h>

namespace xk_sim {

// Every lane's value. A block's last wave may lack some lanes, which hold zero.
template <class T>
struct Gathered {
  T values[MaxLanes];
  u64 mask;

  bool has(int lane) const { return lane >= 0 && (mask >> lane & 1); }
};

// Waits for the wave. The result lasts until this lane stops again.
template <class T>
const Gathered<T>& gather(Call call, const T* value, Stop stop = Stop::Wave) {
  static Gathered<T> gathered;
  const auto collect = [](Wave wave) {
    gathered.mask = wave.mask;
    for (int lane = 0; lane < MaxLanes; ++lane) {
      gathered.values[lane] = gathered.has(lane) ? read<T>(wave.lanes[lane].operand) : T{};
    }
  };
  stop_at(stop, call, collect, value);
  return gathered;
}

// The lane that `lane` reads under a DPP control, or -1 if that lies outside its row or wave.
inline int dpp_source(Call call, int lane, int control) {
  const int row = lane & ~15, place = lane & 15, amount = control & 15;
  const bool gfx9 = launch->lanes == 64;
  if (control >= 0 && control <= 0xFF) return (lane & ~3) + (control >> lane % 4 * 2 & 3);
  if (control > 0x100 && control <= 0x10F) return place + amount < 16 ? lane + amount : -1;
  if (control > 0x110 && control <= 0x11F) return place >= amount ? lane - amount : -1;
  if (control > 0x120 && control <= 0x12F) return row + ((place - amount) & 15);
  if (control == 0x140) return lane ^ 15;
  if (control == 0x141) return lane ^ 7;
  if (control >= 0x150 && control <= 0x15F) return row + amount;
  if (!gfx9 && control >= 0x160 && control <= 0x16F) return lane ^ amount;
  if (gfx9 && control == 0x130) return lane < 63 ? lane + 1 : -1;
  if (gfx9 && control == 0x134) return (lane + 1) & 63;
  if (gfx9 && control == 0x138) return lane - 1;
  if (gfx9 && control == 0x13C) return (lane - 1) & 63;
  if (gfx9 && control == 0x142) return row - 1;
  if (gfx9 && control == 0x143) return lane >= 32 ? 31 : -1;
  XK_SIM_FAIL_AT(call, "uses the DPP control 0x%X, which this architecture lacks", control);
}

inline int dpp(Call call, int old, int value, int control, int rows, int banks, bool zero_fill) {
  const int lane = lane_index(), source = dpp_source(call, lane, control);
  const auto& all = gather(call, &value);
  if (!(rows >> lane / 16 & 1) || !(banks >> lane / 4 % 4 & 1)) return old;
  return all.has(source) ? all.values[source] : zero_fill ? 0 : old;
}

inline u64 ballot(Call call, int vote) {
  const auto& all = gather(call, &vote);
  u64 mask = 0;
  for (int lane = 0; lane < MaxLanes; ++lane) mask |= u64(all.values[lane]) << lane;
  return mask;
}

// Each lane reads the place in `row` that its four bits of `high:low` name.
inline u32 permute_row(Call call, int row, u32 old, int value, u32 low, u32 high, bool zero_fill) {
  const int source = row + ((u64{high} << 32 | low) >> lane_index() % 16 * 4 & 15);
  const auto& all = gather(call, &value);
  return all.has(source) ? all.values[source] : zero_fill ? 0 : old;
}

// Swaps the odd groups of `width` lanes in `first` with the even ones in `second`.
inline Vec<u32, 2> swap_groups(Call call, int width, u32 first, u32 second) {
  const int lane = lane_index(), given = lane & width ? first : second;
  const u32 taken = gather(call, &given).values[lane ^ width];
  return lane & width ? Vec<u32, 2>{taken, second} : Vec<u32, 2>{first, taken};
}

// A transposing read: each lane addresses Count 16-bit values, and gets one from each of Count
// lanes, which `source` names.
template <class Result, int Count, class Source>
Result read_transposed(Call call, const void* address, Source source) {
  using Piece = Vec<u16, Count>;
  require_lds(call, address, sizeof(Piece));
  const auto& all = gather(call, static_cast<const Piece*>(address));
  if (~all.mask) XK_SIM_FAIL_AT(call, "runs %s in a wave that lacks some lanes", call.name);
  const int lane = lane_index();
  Piece result;
  for (int value = 0; value < Count; ++value) {
    result[value] = all.values[source(lane, value)][lane % Count];
  }
  return read<Result>(&result);
}

template <class Result>
Result read_tr16(Call call, const void* address) {
  return read_transposed<Result, 4>(call, address, [](int lane, int value) {
    return lane / 16 * 16 + 4 * value + lane % 16 / 4;
  });
}

inline Vec<__fp16, 8> read_m32x16(Call call, const void* address, short offset) {
  return read_transposed<Vec<__fp16, 8>, 8>(
      call, static_cast<const u8*>(address) + offset, [](int lane, int value) {
        return lane / 16 * 16 + 4 * (value % 4) + 2 * (value / 4) + lane % 16 / 8;
      });
}

namespace builtins {

int __builtin_amdgcn_update_dpp(int old, int value, int control, int rows, int banks, bool zero) {
  return dpp(XK_SIM_CALL, old, value, control, rows, banks, zero);
}

// Lanes that this does not write are undefined, so they get poison.
int __builtin_amdgcn_mov_dpp(int value, int control, int rows, int banks, bool zero) {
  return dpp(XK_SIM_CALL, -1, value, control, rows, banks, zero);
}

int __builtin_amdgcn_ds_swizzle(int value, int pattern) {
  if (pattern >= 0xC000) {
    XK_SIM_FAIL_AT(XK_SIM_CALL, "uses the ds_swizzle mode 0x%X, which is not simulated", pattern);
  }
  const int lane = lane_index();
  const int masked = ((lane & pattern) | pattern >> 5) ^ pattern >> 10;
  const int source =
      pattern & 0x8000 ? dpp_source({}, lane, pattern & 0xFF) : (lane & 32) + (masked & 31);
  return gather(XK_SIM_CALL, &value).values[source];
}

int __builtin_amdgcn_ds_bpermute(int byte, int value) {
  return gather(XK_SIM_CALL, &value).values[byte >> 2 & (launch->lanes - 1)];
}

int __builtin_amdgcn_readlane(int value, int lane) {
  const Vec<int, 2> own{value, lane};
  const auto& all = gather(XK_SIM_CALL, &own);
  if (all.values[0][1] != lane) {
    XK_SIM_FAIL_AT(XK_SIM_CALL, "gives readlane a lane that differs within its wave");
  }
  return all.values[lane & (launch->lanes - 1)][0];
}

// Kernels use this one in branches too, to tell the compiler that a value is uniform.
int __builtin_amdgcn_readfirstlane(int value) {
  const auto& all = gather(XK_SIM_CALL, &value, Stop::Subwave);
  return all.values[__builtin_ctzl(all.mask)];
}

u32 __builtin_amdgcn_ballot_w32(bool vote) { return ballot(XK_SIM_CALL, vote); }
u64 __builtin_amdgcn_ballot_w64(bool vote) { return ballot(XK_SIM_CALL, vote); }

u32 __builtin_amdgcn_permlane16(u32 old, u32 value, u32 low, u32 high, bool, bool zero) {
  return permute_row(XK_SIM_CALL, lane_index() & 16, old, value, low, high, zero);
}
u32 __builtin_amdgcn_permlanex16(u32 old, u32 value, u32 low, u32 high, bool, bool zero) {
  return permute_row(XK_SIM_CALL, ~lane_index() & 16, old, value, low, high, zero);
}

Vec<u32, 2> __builtin_amdgcn_permlane16_swap(u32 first, u32 second, bool, bool) {
  return swap_groups(XK_SIM_CALL, 16, first, second);
}
Vec<u32, 2> __builtin_amdgcn_permlane32_swap(u32 first, u32 second, bool, bool) {
  return swap_groups(XK_SIM_CALL, 32, first, second);
}

Vec<short, 4> __builtin_amdgcn_ds_read_tr16_b64_v4i16(const Vec<short, 4>* address) {
  return read_tr16<Vec<short, 4>>(XK_SIM_CALL, address);
}
Vec<__fp16, 4> __builtin_amdgcn_ds_read_tr16_b64_v4f16(const Vec<__fp16, 4>* address) {
  return read_tr16<Vec<__fp16, 4>>(XK_SIM_CALL, address);
}
Vec<__bf16, 4> __builtin_amdgcn_ds_read_tr16_b64_v4bf16(const Vec<__bf16, 4>* address) {
  return read_tr16<Vec<__bf16, 4>>(XK_SIM_CALL, address);
}

Vec<__fp16, 8> __builtin_amdgcn_ds_read_m32x16f16(const void* address, short offset) {
  return read_m32x16(XK_SIM_CALL, address, offset);
}
Vec<__fp16, 8> __builtin_hcu_ds_read_m32x16f16(const void* address, short offset) {
  return read_m32x16(XK_SIM_CALL, address, offset);
}

}  // namespace builtins
}  // namespace xk_sim
