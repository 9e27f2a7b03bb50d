// As convolution_dense.h, but skipping the zeros of x in the forward pass, and of dy in the others.
#pragma once
#include "convolution_layer.h"

namespace rlx::convolution::sparse {

constexpr int kColumns = kSparseVectors * kLanes;
constexpr int kMostWeights = 1 << 16;  // A weight gradient keeps its sums on the stack.

template <class L>
constexpr bool suits_forward = L::kHasChannelsLast && L::kHasWholeLines && L::kFilters >= kColumns &&
                               L::kRun >= kSparseDepth;
template <class L>
constexpr bool suits_weight_gradient = L::kRun % kLanes == 0 && L::kPatch >= kColumns &&
                                       L::kFilters >= 32 && L::kPatch * L::kFilters <= kMostWeights;
template <class L>
constexpr bool suits_input_gradient = L::kHasChannelsLast && L::kRun >= kColumns && L::kFilters >= 32;

template <class L, int Threads, bool Relu>
void forward(const float* x, const float* w, const float* bias, float* y, int thread_limit) {
  constexpr int O = L::kFilters, line = L::kWidth * L::kChannels;
  in_parallel<L::kPatches, kPixels, Threads>(thread_limit, [&](int first, auto pixels) {
    constexpr int P = decltype(pixels)::value;
    alignas(64) float block[kSparseDepth * kColumns];
    uint64_t masks[P];
    int rows[P];
    for (int p = 0; p < P; ++p) rows[p] = L::start(first + p);
    for (int down = 0; down < L::kFilterHeight; ++down)
      in_parts<L::kRun, kSparseDepth>([&](int at, auto depth) {
        constexpr int D = decltype(depth)::value;
        const float* from = x + down * line + at;
        const int k = down * L::kRun + at;
        for (int p = 0; p < P; ++p) masks[p] = nonzeros<D>(from + rows[p]);
        in_parts<O, kColumns>([&](int n, auto columns) {
          constexpr int C = decltype(columns)::value;
          copy_block<D, C, O, 1, vectors(C) * kLanes>(w + k * O + n, block);
          for (int p = 0; p < P; ++p) {
            float* place = y + (first + p) * O + n;
            Sums<1, C, O> sums(place, k);
            sums.add_nonzeros(from + rows[p], masks[p], block);
            if (k + D == L::kPatch) add_bias<Relu>(sums, bias + n);
            sums.store(place);
          }
        });
      });
  });
}

// The transpose of dw is summed here, with a patch's elements in the order of their addresses.
template <class L, int Threads>
void weight_gradient(const float* x, const float* dy, float* dw, int thread_limit) {
  constexpr int O = L::kFilters, parts = (L::kPatch + kColumns - 1) / kColumns;
  constexpr int share = (parts + Threads - 1) / Threads * kColumns;
  static constexpr auto elements = L::elements();
  in_parallel<L::kPatch, share, Threads>(thread_limit, [&](int first, auto own) {
    constexpr int K = decltype(own)::value;
    alignas(64) float totals[O * K] = {}, block[kSummedPixels * kColumns], factors[O * kSummedPixels];
    uint64_t masks[O];
    int rows[kSummedPixels], terms[K / kLanes];
    for (int v = 0; v < K / kLanes; ++v) terms[v] = elements[L::in_memory_order(first + v * kLanes)];
    in_parts<L::kPatches, kSummedPixels>([&](int p, auto pixels) {
      constexpr int P = decltype(pixels)::value;
      for (int i = 0; i < P; ++i) rows[i] = L::start(p + i);
      copy_block<O, P, 1, O, kSummedPixels>(dy + p * O, factors);
      for (int f = 0; f < O; ++f) masks[f] = nonzeros<P>(factors + f * kSummedPixels);
      in_parts<K, kColumns>([&](int k, auto columns) {
        constexpr int C = decltype(columns)::value;
        for (int i = 0; i < P; ++i)
          Unrolled<C / kLanes>{}([&](auto v) C10_ALWAYS_INLINE_ATTRIBUTE {
            Vec::loadu(x + rows[i] + terms[k / kLanes + v]).store(block + i * C + v * kLanes);
          });
        for (int f = 0; f < O; ++f) {
          Sums<1, C, K> sums(nullptr, false);
          sums.add_nonzeros(factors + f * kSummedPixels, masks[f], block);
          sums.add_to(totals + f * K + k);
        }
      });
    });
    for (int k = 0; k < K; ++k)
      for (int f = 0; f < O; ++f) dw[L::in_memory_order(first + k) * O + f] = totals[f * K + k];
  });
}

template <class L, int Threads>
void input_gradient(const float* dy, const float* w, float* dx, int thread_limit) {
  constexpr int O = L::kFilters, line = L::kWidth * L::kChannels;
  for_cleared_images<L, Threads>(dx, thread_limit, [&](int first, auto pixels, const int* rows) {
    constexpr int P = decltype(pixels)::value;
    alignas(64) float block[kSparseDepth * kColumns];
    uint64_t masks[P];
    in_parts<O, kSparseDepth>([&](int k, auto depth) {
      constexpr int D = decltype(depth)::value;
      for (int p = 0; p < P; ++p) masks[p] = nonzeros<D>(dy + (first + p) * O + k);
      for (int down = 0; down < L::kFilterHeight; ++down)
        in_parts<L::kRun, kColumns>([&](int n, auto columns) {
          constexpr int C = decltype(columns)::value;
          copy_block<D, C, L::kPatch, 1, vectors(C) * kLanes>(w + k * L::kPatch + down * L::kRun + n, block);
          for (int p = 0; p < P; ++p) {
            Sums<1, C, C> sums(nullptr, false);
            sums.add_nonzeros(dy + (first + p) * O + k, masks[p], block);
            sums.add_to(dx + rows[p] + down * line + n);
          }
        });
    });
  });
}

}  // namespace rlx::convolution::sparse
