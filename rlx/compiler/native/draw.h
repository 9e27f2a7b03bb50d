// What torch.rand, torch.randn and torch.randint draw.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/DistributionsHelper.h>
#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cpu.h>

#include <cstring>
#include <stdexcept>

namespace rlx {

// A few numbers, without torch's set-up, which would take far longer.
template <class Distribution>
void draw(float* out, int count, Distribution distribution) {
  auto* generator = at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>();
  std::lock_guard<std::mutex> lock(generator->mutex_);
  for (int n = 0; n < count; ++n) out[n] = distribution(generator);
}

// Copies the result of one of torch's own operators, and frees it.
inline void take(AOTITorchError error, AtenTensorHandle* drawn, void* out, size_t bytes) {
  void* data;
  if (error || aoti_torch_get_data_ptr(*drawn, &data)) throw std::runtime_error("a draw failed");
  std::memcpy(out, data, bytes);
  aoti_torch_delete_tensor_object(*drawn);
}

inline void draw(float* out, int count, decltype(&aoti_torch_cpu_rand) function) {
  AtenTensorHandle drawn;
  const int64_t size = count;
  int32_t dtype = aoti_torch_dtype_float32();
  take(function(&size, 1, &dtype, nullptr, nullptr, 0, nullptr, &drawn), &drawn, out, 4 * size);
}

inline void draw(int64_t* out, int64_t size, int64_t low, int64_t high) {
  AtenTensorHandle drawn;
  int32_t dtype = aoti_torch_dtype_int64();
  take(aoti_torch_cpu_randint_low(low, high, &size, 1, &dtype, nullptr, nullptr, 0, nullptr, &drawn),
       &drawn, out, 8 * size);
}

}  // namespace rlx
