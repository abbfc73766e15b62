#pragma once

// The optimisers' update rules, as pure functions of tensors. Optimizer calls them, and a site
// traces them into its training step, so both use the same formulas.

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>
#include <weft/optim.hpp>

namespace weft::detail {

/// Throws if an option is out of range or not finite, and names it.
void check_options(const optim::Options& options);

void check_options(const optim::Clipping& clipping);
void check_options(const optim::LrSchedule& schedule);

double learning_rate(const optim::Options& options);

/// How many tensors of state each parameter has. They have its spec, and start at zero.
std::size_t state_count(const optim::Options& options);
/// The names of the state tensors, as they are saved in a file.
std::vector<std::string_view> state_names(const optim::Options& options);

/// Whether the update rule needs the step count, as Adam's bias correction does.
bool counts_steps(const optim::Options& options);

/// Returns the parameter after one step, and replaces the handles in `state`. `lr` and `step`,
/// which counts from 1, are float64 scalars at the parameter's place, so that a plan takes them as
/// inputs.
Tensor apply_rule(const optim::Options& options, const Tensor& parameter, const Tensor& gradient,
                  std::vector<Tensor>& state, const Tensor& lr, const Tensor& step);

/// What is added to a norm before the limit is divided by it.
inline constexpr double clip_norm_epsilon = 1e-6;

/// Replaces the handles in `gradients` with clipped gradients. If `clipping.norm` is set and there
/// are gradients, returns their total norm from before the clipping by norm.
std::optional<Tensor> clip(const optim::Clipping& clipping, std::vector<Tensor>& gradients);

}  // namespace weft::detail
