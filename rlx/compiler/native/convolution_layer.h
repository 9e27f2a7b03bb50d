// The geometry of a convolution, and how its work is divided.
#pragma once
#include <array>

#include "product.h"

namespace rlx::convolution {

constexpr int kPixels = 240;  // At a time, so that their patches stay in the L2 cache.
constexpr int kSummedPixels = 64;  // For a weight gradient, a cache line of each must stay in L1.

// Images of C x H x W with any strides; O filters of Kh x Kw, which move by Dh and Dw.
template <int N, int C, int H, int W, int Sn, int Sc, int Sh, int Sw, int O, int Kh, int Kw, int Dh, int Dw>
struct Layer {
  static constexpr int kImages = N, kChannels = C, kHeight = H, kWidth = W;
  static constexpr int kFilters = O, kFilterHeight = Kh, kFilterWidth = Kw;
  static constexpr int kDown = (H - Kh) / Dh + 1, kAcross = (W - Kw) / Dw + 1;
  static constexpr int kPatches = N * kDown * kAcross, kPatch = Kh * Kw * C;
  // The elements of a patch that lie side by side in memory.
  static constexpr bool kHasChannelsLast = Sc == 1 && Sw == C, kHasWholeLines = Sh == W * C;
  static constexpr int kRun = kHasChannelsLast ? Kw * C : Sw == 1 ? Kw : 1;

  // Where a patch begins.
  static constexpr int start(int patch) {
    return patch / (kDown * kAcross) * Sn + patch / kAcross % kDown * Dh * Sh + patch % kAcross * Dw * Sw;
  }

  // Where each element of a patch lies from there, by row, column and channel.
  static constexpr std::array<int, kPatch> elements() {
    std::array<int, kPatch> found{};
    for (int k = 0; k < kPatch; ++k) found[k] = k / (Kw * C) * Sh + k / C % Kw * Sw + k % C * Sc;
    return found;
  }

  // Which of those elements is the nth by address, if a patch is made of runs.
  static constexpr int in_memory_order(int n) {
    return kHasChannelsLast ? n : n % (Kh * Kw) * C + n / (Kh * Kw);
  }
};

// As `in_parts`, with the parts shared among threads.
template <int Total, int Part, int Threads, class Body>
C10_ALWAYS_INLINE void in_parallel(int thread_limit, Body body) {
#pragma omp parallel for num_threads(std::min(Threads, thread_limit)) schedule(static) if (Threads > 1)
  for (int start = 0; start < Total; start += Part) {
    if constexpr (Total >= Part)
      if (start + Part <= Total) body(start, std::integral_constant<int, Part>());
    if constexpr (Total % Part > 0)
      if (start + Part > Total) body(start, std::integral_constant<int, Total % Part>());
  }
}

// For an input gradient. Threads share the images, and set their dx to zero. Then they call
// body(first patch, count, where each of these begins in dx) for some patches at a time.
template <class L, int Threads, class Body>
C10_ALWAYS_INLINE void for_cleared_images(float* dx, int thread_limit, Body body) {
  constexpr int each = L::kDown * L::kAcross, size = L::kHeight * L::kWidth * L::kChannels;
  in_parallel<L::kImages, std::max(1, kPixels / each), Threads>(thread_limit, [&](int image, auto images) {
    constexpr int I = decltype(images)::value;
    int rows[kPixels];
    std::fill_n(dx + image * size, I * size, 0.f);
    in_parts<I * each, kPixels>([&](int at, auto pixels) {
      for (int p = 0; p < pixels; ++p) rows[p] = L::start(image * each + at + p);
      body(image * each + at, pixels, rows);
    });
  });
}

template <bool Relu, int Rows, int Columns, int Stride>
C10_ALWAYS_INLINE void add_bias(Sums<Rows, Columns, Stride>& tile, const float* bias) {
  tile.each([&](Vec& sum, int at, int count) C10_ALWAYS_INLINE_ATTRIBUTE {
    sum = sum + Vec::loadu(bias + at % Stride, count);
    if constexpr (Relu) sum = at::vec::clamp_min(sum, Vec(0));  // It keeps a NaN.
  });
}

}  // namespace rlx::convolution
