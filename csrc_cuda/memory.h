// Atomic and wide accesses to memory. Left to itself, the compiler often splits those into words.
#pragma once

#include <xk/types.h>

namespace xk {

template <class V>
XK_DEVICE V load_global(const V* source) {
  if constexpr (sizeof(V) == 16) {
    Chunk words;
    asm volatile("ld.global.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(source)
                 : "memory");
    return bit_cast<V>(words);
  } else if constexpr (sizeof(V) == 8) {
    u64 bits;
    asm volatile("ld.global.b64 %0, [%1];" : "=l"(bits) : "l"(source) : "memory");
    return bit_cast<V>(bits);
  } else if constexpr (sizeof(V) == 4) {
    u32 bits;
    asm volatile("ld.global.b32 %0, [%1];" : "=r"(bits) : "l"(source) : "memory");
    return bit_cast<V>(bits);
  } else {
    return *source;
  }
}

template <class V>
XK_DEVICE void store_global(V* target, const V& value) {
  if constexpr (sizeof(V) == 16) {
    const Chunk words = bit_cast<Chunk>(value);
    asm volatile("st.global.v4.b32 [%0], {%1,%2,%3,%4};" ::"l"(target), "r"(words[0]),
                 "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  } else if constexpr (sizeof(V) == 8) {
    const auto words = bit_cast<Vector<u32, 2>>(value);
    asm volatile("st.global.v2.b32 [%0], {%1,%2};" ::"l"(target), "r"(words[0]), "r"(words[1])
                 : "memory");
  } else if constexpr (sizeof(V) == 4) {
    asm volatile("st.global.b32 [%0], %1;" ::"l"(target), "r"(bit_cast<u32>(value)) : "memory");
  } else {
    *target = value;
  }
}

template <class T>
XK_DEVICE T atomic_add(T* target, T value) {
  return atomicAdd(target, value);
}
template <class T>
XK_DEVICE T atomic_max(T* target, T value) {
  return atomicMax(target, value);
}
template <class T>
XK_DEVICE T atomic_min(T* target, T value) {
  return atomicMin(target, value);
}

template <class T>
XK_DEVICE T atomic_replace(T* target, T expected, T value) {
  return atomicCAS(target, expected, value);
}

XK_DEVICE u32 atomic_load(const u32* source) {
  u32 value;
  asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(value) : "l"(source) : "memory");
  return value;
}
XK_DEVICE u64 atomic_load(const u64* source) {
  u64 value;
  asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(value) : "l"(source) : "memory");
  return value;
}
XK_DEVICE void atomic_store(u32* target, u32 value) {
  asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(target), "r"(value) : "memory");
}
XK_DEVICE void atomic_store(u64* target, u64 value) {
  asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(target), "l"(value) : "memory");
}

XK_DEVICE void prefetch_global(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace xk
