// Which family of chips this is a build for. backends/hip/architectures.py has the same rows.
#pragma once

#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define XK_CDNA
#elif defined(__gfx928__) || defined(__gfx936__) || defined(__gfx938__)
#define XK_HYGON
#elif defined(__gfx1100__) || defined(__gfx1101__) || defined(__gfx1102__) || \
    defined(__gfx1103__) || defined(__gfx1150__) || defined(__gfx1151__)
#define XK_RDNA3
#elif defined(__gfx1200__) || defined(__gfx1201__)
#define XK_RDNA4
#else
#error "xkern has no device primitives for this architecture"
#endif
