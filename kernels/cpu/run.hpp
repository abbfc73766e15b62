#pragma once

// The CPU's kernels. They throw an Error on failure, which entry.cpp catches so that no exception
// leaves the shared object.

#include "kernels/cpu_library.hpp"

namespace weft::kernels::cpu {

// elementwise.cpp
void run(const Fill& kernel);
void run(const Iota& kernel);
void run(const Cast& kernel);
void run(const Copy& kernel);
void run(const Binary& kernel);
void run(const Where& kernel);

// secret_normal.cpp
void run(const SecretNormal& kernel, Host& host);

// unary.cpp
void run(const Unary& kernel);

// split.cpp: the kernels above, on several threads.
void run(const Fill& kernel, Host& host);
void run(const Cast& kernel, Host& host);
void run(const Copy& kernel, Host& host);
void run(const Unary& kernel, Host& host);
void run(const Binary& kernel, Host& host);
void run(const Where& kernel, Host& host);

// random.cpp
void run(const Uniform& kernel, Host& host);

// reduce.cpp
void run(const Reduce& kernel, Host& host);
void run(const LogSoftmax& kernel, Host& host);

// gemm.cpp
void run(const Gemm& kernel, Host& host);
void run(const PackMatrix& kernel, Host& host);
void run(const Multiply& kernel, Host& host);

// conv.cpp
void run(const Conv2d& kernel, Host& host);
void run(const Conv2dInputGrad& kernel, Host& host);
void run(const Conv2dWeightGrad& kernel, Host& host);
void run(const PooledConv2d& kernel, Host& host);

// conv_pool_backward.cpp
void run(const PooledConv2dInputGrad& kernel, Host& host);
void run(const PooledConv2dWeightGrad& kernel, Host& host);

// fused_elementwise.cpp
void run(const FusedElementwise& kernel, Host& host);

// pooling.cpp
void run(const MaxPool2d& kernel, Host& host);
void run(const MaxPool2dGrad& kernel, Host& host);

// attention.cpp
void run(const Attention& kernel, Host& host);
void run(const AttentionGrad& kernel, Host& host);

// normalize.cpp
void run(const Normalize& kernel, Host& host);
void run(const NormalizeGrad& kernel, Host& host);

// indexing.cpp
void run(const Gather& kernel, Host& host);
void run(const Scatter& kernel, Host& host);
void run(const Argsort& kernel);

}  // namespace weft::kernels::cpu
