// A convolution and its two gradients, for any values.
//
// Each is a matrix product of product.h's kind. One side would be a matrix of image patches, with a
// row for each output pixel, but it is never built: its elements are read from the images through
// two tables of offsets.
#pragma once
#include "convolution_layer.h"

namespace rlx::convolution::dense {

constexpr int kRows = 6;  // Of a tile. Each needs a register for its address.
constexpr int kColumns = 2 * kLanes;

// Adds a b, where the element (i, k) of a is x[rows[i] + terms[k]].
template <int Rows, int Columns, int Stride, int Depth>
C10_ALWAYS_INLINE void add_gathered(
    Sums<Rows, Columns, Stride>& tile, const float* x, const int* rows, const int* terms, const float* b) {
  const float* starts[Rows];
  Unrolled<Rows>{}([&](auto i) C10_ALWAYS_INLINE_ATTRIBUTE {
    starts[i] = x + rows[i];
#ifdef __GNUC__
    asm("" : "+r"(starts[i]));  // Or the compiler would add x again for each element.
#endif
  });
#pragma GCC unroll 4
  for (int k = 0; k < Depth; ++k) {
    const std::ptrdiff_t term = terms[k];
    tile.add_with([&](auto i) C10_ALWAYS_INLINE_ATTRIBUTE { return starts[i][term]; },
                  b + k * vectors(Columns) * kLanes);
  }
}

template <int Rows, int Columns, int Stride, int Depth, bool Relu>
C10_NOINLINE void forward_tile(const float* x, const int* rows, const int* terms, const float* b,
                               const float* bias, float* y, bool is_begun, bool is_last) {
  Sums<Rows, Columns, Stride> tile(y, is_begun);
  add_gathered<Rows, Columns, Stride, Depth>(tile, x, rows, terms, b);
  if (is_last) add_bias<Relu>(tile, bias);
  tile.store(y);
}

// y[patch, filter] = bias[filter] + the sum of x[patch, k] w[k, filter].
template <class L, int Threads, bool Relu>
void forward(const float* x, const float* w, const float* bias, float* y, int thread_limit) {
  constexpr int O = L::kFilters;
  static constexpr auto terms = L::elements();
  in_parallel<L::kPatches, kPixels, Threads>(thread_limit, [&](int first, auto pixels) {
    constexpr int P = decltype(pixels)::value;
    alignas(64) float block[kDenseDepth * kColumns];
    int rows[P];
    for (int p = 0; p < P; ++p) rows[p] = L::start(first + p);
    in_parts<L::kPatch, kDenseDepth>([&](int k, auto depth) {
      in_parts<O, kColumns>([&](int n, auto columns) {
        constexpr int D = decltype(depth)::value, C = decltype(columns)::value;
        copy_block<D, C, O, 1, vectors(C) * kLanes>(w + k * O + n, block);
        in_parts<P, kRows>([&](int p, auto count) {
          forward_tile<decltype(count)::value, C, O, D, Relu>(
              x, rows + p, &terms[k], block, bias + n, y + (first + p) * O + n, k, k + D == L::kPatch);
        });
      });
    });
  });
}

template <int Rows, int Columns, int Stride, int Depth>
C10_NOINLINE void weight_tile(const float* x, const int* rows, const int* terms, const float* b, float* dw) {
  const volatile bool is_begun = false;  // If g++ 12 knows this, it keeps the sums in memory.
  Sums<Rows, Columns, Stride> tile(dw, is_begun);
  add_gathered<Rows, Columns, Stride, Depth>(tile, x, rows, terms, b);
  tile.add_to(dw);  // At the end: one chain over all pixels would round much more.
}

// dw[k, filter] = the sum of x[patch, k] dy[patch, filter]. Threads share the values of k.
template <class L, int Threads>
void weight_gradient(const float* x, const float* dy, float* dw, int thread_limit) {
  constexpr int O = L::kFilters, tiles = (L::kPatch + kRows - 1) / kRows;
  constexpr int share = (tiles + Threads - 1) / Threads * kRows;
  static constexpr auto rows = L::elements();
  in_parallel<L::kPatch, share, Threads>(thread_limit, [&](int first, auto own) {
    constexpr int K = decltype(own)::value;
    alignas(64) float block[kSummedPixels * kColumns];
    int terms[kSummedPixels];
    std::fill_n(dw + first * O, K * O, 0.f);
    in_parts<L::kPatches, kSummedPixels>([&](int p, auto pixels) {
      constexpr int P = decltype(pixels)::value;
      for (int i = 0; i < P; ++i) terms[i] = L::start(p + i);
      in_parts<O, kColumns>([&](int n, auto columns) {
        constexpr int C = decltype(columns)::value;
        copy_block<P, C, O, 1, vectors(C) * kLanes>(dy + p * O + n, block);
        in_parts<K, kRows>([&](int k, auto count) {
          weight_tile<decltype(count)::value, C, O, P>(
              x, &rows[first + k], terms, block, dw + (first + k) * O + n);
        });
      });
    });
  });
}

template <int Rows, int Columns, int Depth, int Filters>
C10_NOINLINE void input_tile(const float* dy, const float* b, const int* rows, float* dx) {
  constexpr int pitch = vectors(Columns) * kLanes;
  Sums<Rows, Columns, pitch> tile(dx, false);
#pragma GCC unroll 4
  for (int k = 0; k < Depth; ++k) tile.template add<Filters>(dy + k, b + k * pitch);
  // One row after another, as patches overlap.
  tile.each([&](Vec& sum, int at, int count) C10_ALWAYS_INLINE_ATTRIBUTE {
    float* place = dx + rows[at / pitch] + at % pitch;
    (sum + Vec::loadu(place, count)).store(place, count);
  });
}

// Adds the sum of dy[patch, filter] w[filter, k] to each dx[patch, k].
// Here the layer's strides are those of dx, which has its channels last.
template <class L, int Threads>
void input_gradient(const float* dy, const float* w, float* dx, int thread_limit) {
  constexpr int O = L::kFilters, line = L::kWidth * L::kChannels, span = L::kFilterWidth * L::kChannels;
  for_cleared_images<L, Threads>(dx, thread_limit, [&](int first, auto pixels, const int* rows) {
    alignas(64) float block[kDenseDepth * kColumns];
    for (int down = 0; down < L::kFilterHeight; ++down)
      in_parts<O, kDenseDepth>([&](int k, auto depth) {
        in_parts<span, kColumns>([&](int n, auto columns) {
          constexpr int D = decltype(depth)::value, C = decltype(columns)::value;
          copy_block<D, C, L::kPatch, 1, vectors(C) * kLanes>(w + k * L::kPatch + down * span + n, block);
          in_parts<decltype(pixels)::value, kRows>([&](int p, auto count) {
            input_tile<decltype(count)::value, C, D, O>(
                dy + (first + p) * O + k, block, rows + p, dx + down * line + n);
          });
        });
      });
  });
}

}  // namespace rlx::convolution::dense
