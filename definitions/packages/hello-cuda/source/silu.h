#pragma once
#include <vector>

// Replaces `values` by their SiLU, or, given `gradients`, by the gradients of the inputs.
// Returns CUDA's error message, or null.
const char* run_silu(std::vector<float>& values, const std::vector<float>* gradients);

// The compute capabilities that the kernels were compiled for, such as 900.
std::vector<int> compiled_targets();
