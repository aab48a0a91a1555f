"""The CPU back end: SIMD kernels that LLVM compiles for the host, and oneDNN's int8 convolution."""
