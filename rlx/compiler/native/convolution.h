// A 2D convolution without padding, and its two gradients, in float32 and with channels last.
//
// Each skips zeros if a sample of its operand has enough of them, as after a ReLU. No sum is shared
// between threads, so results do not depend on their number.
#pragma once
#include "convolution_dense.h"
#include "convolution_sparse.h"

namespace rlx::convolution {

template <class L>
bool has_many_zeros(const float* dy) {
  return looks_sparse<L::kPatches, L::kFilters, L::kFilters, 1>(dy);
}

template <class L, int Threads, bool Relu>
void forward(const float* x, const float* w, const float* bias, float* y, int thread_limit) {
  if constexpr (sparse::suits_forward<L>)
    if (looks_sparse<L::kWidth * L::kHeight, L::kChannels, L::kChannels, 1>(x))
      return sparse::forward<L, Threads, Relu>(x, w, bias, y, thread_limit);
  dense::forward<L, Threads, Relu>(x, w, bias, y, thread_limit);
}

template <class L, int Threads>
void weight_gradient(const float* x, const float* dy, float* dw, int thread_limit) {
  if constexpr (sparse::suits_weight_gradient<L>)
    if (has_many_zeros<L>(dy)) return sparse::weight_gradient<L, Threads>(x, dy, dw, thread_limit);
  dense::weight_gradient<L, Threads>(x, dy, dw, thread_limit);
}

template <class L, int Threads>
void input_gradient(const float* dy, const float* w, float* dx, int thread_limit) {
  if constexpr (sparse::suits_input_gradient<L>)
    if (has_many_zeros<L>(dy)) return sparse::input_gradient<L, Threads>(dy, w, dx, thread_limit);
  dense::input_gradient<L, Threads>(dy, w, dx, thread_limit);
}

}  // namespace rlx::convolution
