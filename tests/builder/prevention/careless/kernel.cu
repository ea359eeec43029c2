__global__ void clear(float *value) { *value = 0; }
