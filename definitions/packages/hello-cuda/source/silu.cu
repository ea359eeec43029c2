#include "silu.h"

__global__ void silu_forward(float* values, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] /= 1 + expf(-values[i]);
}

__global__ void silu_backward(float* values, const float* gradients, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  float sigmoid = 1 / (1 + expf(-values[i]));
  values[i] = gradients[i] * sigmoid * (1 + values[i] * (1 - sigmoid));
}

const char* run_silu(std::vector<float>& values, const std::vector<float>* gradients) {
  int count = values.size(), blocks = count / 256 + 1;
  size_t bytes = count * sizeof(float);
  float* device;
  cudaError_t error = cudaMalloc(&device, 2 * bytes);
  if (error) return cudaGetErrorString(error);
  cudaMemcpy(device, values.data(), bytes, cudaMemcpyHostToDevice);
  if (gradients) {
    cudaMemcpy(device + count, gradients->data(), bytes, cudaMemcpyHostToDevice);
    silu_backward<<<blocks, 256>>>(device, device + count, count);
  } else {
    silu_forward<<<blocks, 256>>>(device, count);
  }
  error = cudaGetLastError();
  if (!error) error = cudaMemcpy(values.data(), device, bytes, cudaMemcpyDeviceToHost);
  cudaFree(device);
  return error ? cudaGetErrorString(error) : nullptr;
}

std::vector<int> compiled_targets() { return {__CUDA_ARCH_LIST__}; }
