#pragma once

#include "runtime/ir/program.hpp"

namespace weft::detail {

/// Joins each fused norm with the ReLU, hardtanh or leaky ReLU that alone reads it, so that forward
/// and backward each go over the tensor once. It is for the forward part of a training step, before
/// that is differentiated. Every value keeps its id, and compact() removes those that go unread.
void fuse_activations(Program& program);

}  // namespace weft::detail
