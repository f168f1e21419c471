// The hints of <xk/no_hints.h>. ptxas orders and allocates anew, so few would reach the code.
#pragma once

#include <backend/execution.h>
#include <backend/memory.h>
#include <xk/no_hints.h>

namespace xk {

// Memory serves one long stretch faster than several short ones.
XK_DEVICE Chunk read_among_neighbours(const Chunk* source) {
#if __CUDA_ARCH__ >= 800
  Chunk words;
  asm volatile("ld.global.L2::256B.v4.b32 {%0,%1,%2,%3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(source)
               : "memory");
  return words;
#else
  return load_global(source);
#endif
}

XK_DEVICE Chunk read_last(const Chunk* source) {
  Chunk words;
  asm volatile("ld.global.cs.v4.b32 {%0,%1,%2,%3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(source)
               : "memory");
  return words;
}

template <class T, int Count>
XK_DEVICE void store_last(Vector<T, Count>* target, const Vector<T, Count>& value) {
  const auto words = bit_cast<Vector<u32, sizeof(value) / 4>>(value);
  if constexpr (sizeof(value) == 16) {
    asm volatile("st.global.cs.v4.b32 [%0], {%1,%2,%3,%4};" ::"l"(target), "r"(words[0]),
                 "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  } else if constexpr (sizeof(value) == 8) {
    asm volatile("st.global.cs.v2.b32 [%0], {%1,%2};" ::"l"(target), "r"(words[0]), "r"(words[1])
                 : "memory");
  } else {
    asm volatile("st.global.cs.b32 [%0], %1;" ::"l"(target), "r"(words[0]) : "memory");
  }
}

#if __CUDA_ARCH__ >= 800
// copy_async brings the chunk's whole line into the cache.
XK_DEVICE void copy_alone_async(Chunk* shared, const Chunk* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
               "l"(global)
               : "memory");
}

XK_DEVICE void copy_among_neighbours_async(Chunk* shared, const Chunk* global) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" ::"r"(shared_address(shared)),
               "l"(global)
               : "memory");
}
#endif

// Otherwise each access adds where shared memory starts.
XK_DEVICE u8* summed_address(u8* address) {
  u32 sum = shared_address(address);
  asm volatile("" : "+r"(sum));
  return static_cast<u8*>(__cvta_shared_to_generic(sum));
}

XK_DEVICE i64 afresh(i64 value) {
  asm volatile("" : "+l"(value));
  return value;
}

}  // namespace xk
