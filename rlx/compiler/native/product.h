// c = a b in float32, with shapes and strides as constants.
//
// BLAS spends a fifth of such a product on setting up and on copying both sides. Here only b is
// copied, a block at a time, into the L1 cache. And where a is mostly zeros, as it is after a
// ReLU, those are skipped. Either way each element is the same chain of multiply-adds, in the
// order of k, so the result depends neither on the route, nor on the threads, nor on alignment.
#pragma once
#include <ATen/cpu/vec/vec.h>
#include <c10/util/Unroll.h>
#include <c10/util/llvmMathExtras.h>

#include <algorithm>
#include <cstdint>

namespace rlx {

using Vec = at::vec::Vectorized<float>;
constexpr int kLanes = Vec::size();
constexpr int kSums = 12;  // As many as leave AVX2 a few registers for the factors.
constexpr int kMostRows = 256;  // So that those of a and c stay in the L2 cache.
constexpr int kDenseDepth = 256;
constexpr int kSparseDepth = 64;  // The bits of a mask.
constexpr int kSparseVectors = 8;  // Enough sums in flight to hide a multiply-add's latency.
constexpr float kSparseBelow = 0.7f;  // The share of nonzeros at which both take equally long.

template <int Count>
using Unrolled = c10::ForcedUnroll<Count>;

constexpr int vectors(int floats) { return (floats + kLanes - 1) / kLanes; }

// Calls body(start, size) for each part of Total, with the size as a compile-time constant.
template <int Total, int Part, class Body>
C10_ALWAYS_INLINE void in_parts(Body body) {
  if constexpr (Total >= Part)
    for (int start = 0; start + Part <= Total; start += Part)
      body(start, std::integral_constant<int, Part>());
  if constexpr (Total % Part > 0)
    body(Total - Total % Part, std::integral_constant<int, Total % Part>());
}

// Copies a block into rows of Pitch floats.
template <int Rows, int Columns, int RowStride, int ColumnStride, int Pitch>
C10_NOINLINE void copy_block(const float* from, float* to) {
  constexpr bool transposes = RowStride == 1 && ColumnStride != 1;
  constexpr int rows = transposes ? Rows / kLanes * kLanes : ColumnStride == 1 ? Rows : 0;
  constexpr int columns = Columns / kLanes * kLanes;
  if constexpr (transposes) {
    for (int j = 0; j < columns; j += kLanes)
      for (int i = 0; i < rows; i += kLanes)
        at::vec::transpose_mxn<float, kLanes, kLanes>(
            from + j * ColumnStride + i, ColumnStride, to + i * Pitch + j, Pitch);
  } else {
    for (int i = 0; i < rows; ++i)
      for (int j = 0; j < columns; j += kLanes)
        Vec::loadu(from + i * RowStride + j).store(to + i * Pitch + j);
  }
  for (int i = columns < Columns ? 0 : rows; i < Rows; ++i)
    for (int j = i < rows ? columns : 0; j < Pitch; ++j)
      to[i * Pitch + j] = j < Columns ? from[i * RowStride + j * ColumnStride] : 0;
}

// Rows x Columns of c, which stay in registers while terms are added.
template <int Rows, int Columns, int Stride>
struct Sums {
  static constexpr int kWidth = vectors(Columns);
  Vec sums[Rows][kWidth];

  C10_ALWAYS_INLINE Sums(const float* c, bool is_begun) {
    each([&](Vec& sum, int at, int count) { sum = is_begun ? Vec::loadu(c + at, count) : Vec(0); });
  }

  // Adds the product of a column of a and a row of b.
  template <int RowStride>
  C10_ALWAYS_INLINE void add(const float* a, const float* b) {
    add_with([&](auto i) C10_ALWAYS_INLINE_ATTRIBUTE { return a[i * RowStride]; }, b);
  }

  template <class Column>
  C10_ALWAYS_INLINE void add_with(Column a, const float* b) {
    Unrolled<Rows>{}([&](auto i) C10_ALWAYS_INLINE_ATTRIBUTE {
      const Vec factor(a(i));
      Unrolled<kWidth>{}([&](auto j) C10_ALWAYS_INLINE_ATTRIBUTE {
        sums[i][j] = at::vec::fmadd(factor, Vec::loadu(b + j * kLanes), sums[i][j]);
      });
    });
  }

  // For one row: adds a[k] times row k of b, for each bit k of the mask.
  C10_ALWAYS_INLINE void add_nonzeros(const float* a, uint64_t mask, const float* b) {
    for (; mask; mask &= mask - 1) {
      const size_t k = c10::llvm::countTrailingZeros(mask, c10::llvm::ZB_Undefined);
      add<0>(a + k, b + k * kWidth * kLanes);
    }
  }

  C10_ALWAYS_INLINE void add_to(float* c) {
    each([&](Vec& sum, int at, int count) C10_ALWAYS_INLINE_ATTRIBUTE {
      (sum + Vec::loadu(c + at, count)).store(c + at, count);
    });
  }

  C10_ALWAYS_INLINE void store(float* c) {
    each([&](Vec& sum, int at, int count) { sum.store(c + at, count); });
  }

  template <class Body>
  C10_ALWAYS_INLINE void each(Body body) {
    Unrolled<Rows * kWidth>{}([&](auto n) C10_ALWAYS_INLINE_ATTRIBUTE {
      constexpr int i = n / kWidth, j = n % kWidth;
      body(sums[i][j], i * Stride + j * kLanes, std::min(kLanes, Columns - j * kLanes));
    });
  }
};

template <int Rows, int Columns, int Depth, int Am, int Ak, int Cm>
C10_NOINLINE void dense_tile(const float* a, const float* block, float* c, bool is_begun) {
  Sums<Rows, Columns, Cm> sums(c, is_begun);
#pragma GCC unroll 4
  for (int k = 0; k < Depth; ++k)
    sums.template add<Am>(a + k * Ak, block + k * vectors(Columns) * kLanes);
  sums.store(c);
}

template <int M, int N, int K, int Am, int Ak, int Bk, int Bn, int Cm>
void dense(const float* a, const float* b, float* c) {
  alignas(64) float block[kDenseDepth * 2 * kLanes];
  in_parts<K, kDenseDepth>([&](int k, auto depth) {
    in_parts<N, 2 * kLanes>([&](int n, auto columns) {
      constexpr int D = decltype(depth)::value, C = decltype(columns)::value;
      copy_block<D, C, Bk, Bn, vectors(C) * kLanes>(b + k * Bk + n * Bn, block);
      // Tiles of nearly one height, as a low last one would wait on its own sums.
      constexpr int most = kSums / vectors(C), tiles = (M + most - 1) / most, low = M / tiles;
      int m = 0;
      if constexpr (M % tiles > 0)
        for (; m < M % tiles * (low + 1); m += low + 1)
          dense_tile<low + 1, C, D, Am, Ak, Cm>(a + m * Am + k * Ak, block, c + m * Cm + n, k);
      for (; m < M; m += low)
        dense_tile<low, C, D, Am, Ak, Cm>(a + m * Am + k * Ak, block, c + m * Cm + n, k);
    });
  });
}

// A mask whose bit k says that a[k] is not zero.
template <int Depth>
C10_ALWAYS_INLINE uint64_t nonzeros(const float* a) {
  uint64_t mask = 0;
  in_parts<Depth, kLanes>([&](int k, auto count) C10_ALWAYS_INLINE_ATTRIBUTE {
    const uint64_t zeros = Vec::loadu(a + k, count).zero_mask();
    mask |= (~zeros & ((1ull << count) - 1)) << k;
  });
  return mask;
}

// One block of k, for a whose rows are contiguous.
template <int M, int N, int Depth, int Am, int Bk, int Bn, int Cm>
void sparse_block(const float* a, const float* b, float* c, bool is_begun) {
  alignas(64) float block[Depth * kSparseVectors * kLanes];
  uint64_t masks[M];
  for (int m = 0; m < M; ++m) masks[m] = nonzeros<Depth>(a + m * Am);
  in_parts<N, kSparseVectors * kLanes>([&](int n, auto columns) {
    constexpr int C = decltype(columns)::value, pitch = vectors(C) * kLanes;
    copy_block<Depth, C, Bk, Bn, pitch>(b + n * Bn, block);
    for (int m = 0; m < M; ++m) {
      Sums<1, C, Cm> sums(c + m * Cm + n, is_begun);
      sums.add_nonzeros(a + m * Am, masks[m], block);
      sums.store(c + m * Cm + n);
    }
  });
}

template <int M, int N, int K, int Am, int Ak, int Bk, int Bn, int Cm>
void sparse(const float* a, const float* b, float* c) {
  in_parts<K, kSparseDepth>([&](int k, auto depth) {
    constexpr int D = decltype(depth)::value, pitch = vectors(D) * kLanes;
    if constexpr (Ak == 1) {
      sparse_block<M, N, D, Am, Bk, Bn, Cm>(a + k, b + k * Bk, c, k);
    } else {
      alignas(64) float rows[M * pitch];
      copy_block<M, D, Am, Ak, pitch>(a + k * Ak, rows);
      sparse_block<M, N, D, pitch, Bk, Bn, Cm>(rows, b + k * Bk, c, k);
    }
  });
}

template <int M, int K, int Am, int Ak>
bool looks_sparse(const float* a) {
  constexpr int samples = 256;
  int nonzero = 0;
  for (int n = 0; n < samples; ++n)  // The primes spread the samples over rows and columns.
    nonzero += a[n * 37 % M * Am + n * 101 % K * Ak] != 0;
  return nonzero < kSparseBelow * samples;
}

template <int M, int N, int K, int Am, int Ak, int Bk, int Bn, int Cm>
C10_NOINLINE void part(const float* a, const float* b, float* c) {
  in_parts<M, kMostRows>([&](int m, auto rows) {
    constexpr int R = decltype(rows)::value;
    if constexpr (R >= 32 && K >= kSparseDepth && N >= kSparseVectors * kLanes)
      if (looks_sparse<R, K, Am, Ak>(a + m * Am))
        return sparse<R, N, K, Am, Ak, Bk, Bn, Cm>(a + m * Am, b, c + m * Cm);
    dense<R, N, K, Am, Ak, Bk, Bn, Cm>(a + m * Am, b, c + m * Cm);
  });
}

// a is M x K, with the strides Am and Ak; b is K x N; c is contiguous. Threads share its longer side.
template <int M, int N, int K, int Am, int Ak, int Bk, int Bn, int Threads>
void product(const float* a, const float* b, float* c, int thread_limit) {
  constexpr int side = std::max(M, N), even = (side + Threads - 1) / Threads;
  constexpr int share = M >= N ? even : vectors(even) * kLanes;
  const auto run = [&](int at, auto size) {
    constexpr int S = decltype(size)::value;
    if constexpr (M >= N)
      part<S, N, K, Am, Ak, Bk, Bn, N>(a + at * Am, b, c + at * N);
    else
      part<M, S, K, Am, Ak, Bk, Bn, N>(a, b + at * Bn, c + at);
  };
  if constexpr (share >= side) {
    run(0, std::integral_constant<int, side>());
  } else {
#pragma omp parallel for num_threads(std::min(Threads, thread_limit)) schedule(static)
    for (int own = 0; own < side; own += share)
      in_parts<side, share>([&](int at, auto size) {
        if (at == own) run(at, size);
      });
  }
}

}  // namespace rlx
