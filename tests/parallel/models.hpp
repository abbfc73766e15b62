#pragma once

// Small models in float64, so that a parallel step can be compared with one node's very closely.

#include <functional>
#include <weft/weft.hpp>

namespace weft::test {

struct Problem {
  TrainingConfig config;
  Dataset rows;
};

using Loss = std::function<Tensor(const Tensor& output, const Tensor& labels)>;

/// A GPT with tied embeddings, dropout and a free length. Its blocks are "1" and "2".
Problem gpt_problem();
/// A U-Net with two skip connections. Its modules are down1, down2, middle, up2, up1 and head.
Problem unet_problem();
/// `body` on 23 rows of 6 features, whose labels are the classes 0 to 2, with the loss `loss`.
Problem classes_problem(const std::function<Tensor(const Tensor&)>& body, const Loss& loss);
/// The same with three linear layers, which are "0", "2" and "4".
Problem mlp_problem(const Loss& loss = {});

/// A float64 parameter with small random values.
Tensor random_parameter(const std::string& name, const Shape& shape);

/// Starts the nodes n0, n1 and so on in this process.
std::vector<Node> spawn_nodes(Cluster& cluster, std::int64_t count);

}  // namespace weft::test
