#pragma once

// The models of the benchmarks. peers/workloads.py has the same in PyTorch.

#include <cstdint>
#include <memory>
#include <weft/module.hpp>
#include <weft/plan.hpp>

namespace bench {

using Model = std::shared_ptr<weft::nn::Module>;

inline constexpr std::int64_t classes = 10;
inline constexpr std::int64_t vocabulary = 1000;

// For images of [1, 28, 28].
Model lenet();
Model small_cnn();
Model mlp();

/// For images of [3, 32, 32], so with a 3 x 3 stem and no pool after it.
Model resnet18();
/// For images of [3, 224, 224] in 1,000 classes.
Model imagenet_resnet18();

// For sequences of tokens.
Model lstm();
Model transformer();

/// The cross-entropy of any of their outputs.
weft::Plan class_loss();
/// From 0, and below `stop`.
weft::Tensor random_integers(const weft::Shape& shape, std::int64_t stop);

}  // namespace bench
