// Raw buffer loads and stores. Each dword that is not wholly inside the buffer reads as zero, or
// is not written.
#pragma once

#include <sim/runtime/launch.h>

namespace xk_sim {

// Calls `copy(memory, position in the value, bytes)` for each part of an access that is in range.
template <u32 Bytes, class Copy>
void access_buffer(Buffer buffer, u32 lane_offset, u32 wave_offset, Copy copy) {
  constexpr u32 Part = Bytes < 4 ? Bytes : 4;
  for (u32 position = 0; position < Bytes; position += Part) {
    const u64 offset = u64{lane_offset} + position;
    if (offset + Part > buffer.bytes) continue;
    if (offset + wave_offset + Part > buffer.bytes) {
      fail("leaves a buffer through its scalar offset, which not every chip checks");
    }
    copy(buffer.base + offset + wave_offset, position, Part);
  }
}

namespace builtins {

Buffer __builtin_amdgcn_make_buffer_rsrc(const void* base, short stride, i64 bytes, int) {
  if (stride) fail("makes a buffer with a stride, which is not simulated");
  return {static_cast<u8*>(const_cast<void*>(base)), u32(bytes)};
}

#define XK_SIM_BUFFER_ACCESS(bits, ...)                                                          \
  __VA_ARGS__ __builtin_amdgcn_raw_buffer_load_b##bits(Buffer buffer, int lane, int wave, int) { \
    __VA_ARGS__ value{};                                                                         \
    access_buffer<bits / 8>(buffer, lane, wave, [&](u8* memory, u32 position, u32 bytes) {       \
      __builtin_memcpy(reinterpret_cast<u8*>(&value) + position, memory, bytes);                 \
    });                                                                                          \
    return value;                                                                                \
  }                                                                                              \
  void __builtin_amdgcn_raw_buffer_store_b##bits(__VA_ARGS__ value, Buffer buffer, int lane,     \
                                                 int wave, int) {                                \
    access_buffer<bits / 8>(buffer, lane, wave, [&](u8* memory, u32 position, u32 bytes) {       \
      __builtin_memcpy(memory, reinterpret_cast<u8*>(&value) + position, bytes);                 \
    });                                                                                          \
  }

XK_SIM_BUFFER_ACCESS(8, u8)
XK_SIM_BUFFER_ACCESS(16, u16)
XK_SIM_BUFFER_ACCESS(32, u32)
XK_SIM_BUFFER_ACCESS(64, Vec<u32, 2>)
XK_SIM_BUFFER_ACCESS(96, Vec<u32, 3>)
XK_SIM_BUFFER_ACCESS(128, Vec<u32, 4>)

}  // namespace builtins
}  // namespace xk_sim
