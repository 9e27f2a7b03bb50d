// What torch.rand and torch.randn draw, without their set-up, which dwarfs a few numbers.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/DistributionsHelper.h>

namespace rlx {

template <class Distribution>
void draw(float* out, int count, Distribution distribution) {
  auto* generator = at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>();
  std::lock_guard<std::mutex> lock(generator->mutex_);
  for (int n = 0; n < count; ++n) out[n] = distribution(generator);
}

}  // namespace rlx
