#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>
#include <weft/plan.hpp>

#include "runtime/ir/program.hpp"
#include "runtime/tensor/cell.hpp"
#include "runtime/tensor/free_length.hpp"

namespace weft {
struct ModelInfo;
}

namespace weft::detail {

/// What a Plan is made of.
///
/// Both programs number their values in order. Their inputs are the plan's inputs, the weights, the
/// constants and a random key, in that order. They return the plan's outputs, and the training
/// program then also returns each buffer's new value.
struct PlanData {
  struct Weight {
    std::string name;
    Leaf::Role role = Leaf::Role::parameter;
    Array value;  ///< In a plan decoded from a TrainingConfig, only frozen weights have memory.
  };

  std::vector<std::string> input_names;
  std::vector<std::string> output_names;  ///< Empty for "output", "output1" and so on.
  std::vector<Weight> weights;            ///< In the order of their names.
  std::vector<Array> constants;
  Program training;
  Program evaluation;
  /// May be null. It is saved in files, but never sent in a message.
  std::shared_ptr<const ModelInfo> info;
  /// The further names of tied weights, each with the weight's own name. They change nothing that
  /// the plan computes, so they are not part of the fingerprint.
  std::map<std::string, std::string> tied;
  /// By name, the digests of frozen weights that are known already. See frozen_weights.hpp.
  std::map<std::string, std::string> digests;

  /// The position of the weight that has this name, as its own or as a tied one.
  std::optional<std::size_t> find(const std::string& name) const;
  /// A weight's own name, and then its tied ones.
  std::vector<std::string> names_of(std::size_t weight) const;

  std::size_t output_count() const { return evaluation.outputs.size(); }
  const Spec& input(std::size_t i) const { return evaluation.specs[evaluation.inputs[i]]; }
  const Spec& output(std::size_t i) const { return evaluation.specs[evaluation.outputs[i]]; }

  /// Whether an input has a free length other than the batch size.
  bool has_named_lengths() const;

  /// For each weight, whether training leaves it as it is: a frozen parameter, or a buffer that
  /// nothing changes.
  std::vector<bool> frozen() const;

  /// Throws unless the parts fit each other as described above.
  void check() const;
};

inline const Spec key_spec{DType::int64, {}};

/// Gives the tensor for one of a plan's weights.
using WeightSource = std::function<Tensor(const PlanData::Weight&)>;
/// Gives the tensor for a constant.
using ConstantSource = std::function<Tensor(const Array&)>;

/// Limits the total time steps of a program's recurrent layers. Each step is unrolled into
/// instructions where the plan runs, so a small plan could otherwise exhaust a node's memory.
void check_unrolling(const Program& program, const Lengths& lengths = {});

/// The values that inputs of these specs give a plan's free lengths. Throws if they do not fit it.
Lengths lengths_of(const PlanData& plan, std::span<const Spec> inputs);

/// Finds example lengths for work that needs shapes and has no data. Calls `attempt` with one value
/// to use for all named lengths, and tries other values while it throws, since a model may have a
/// minimum or maximum length. If all fail, rethrows the first error.
void try_example_lengths(const std::function<void(std::int64_t length)>& attempt);
/// A fixed spec for `port`. Free lengths take their values from `known`. Otherwise the batch size
/// is 2, and a named length is `length`.
Spec example_of(const Spec& port, std::int64_t length, Lengths known = {});

/// The random key for one evaluation of a plan.
Tensor evaluation_key(const PlanData& plan, const Place& place, Caller at);

/// Runs one of a plan's programs by dispatching its ops at the place of `key`. Checks the inputs,
/// and takes the free lengths from their shapes.
std::vector<Tensor> invoke(const PlanData& plan, const Program& program, std::vector<Tensor> inputs,
                           const WeightSource& weight, const ConstantSource& constant,
                           const Tensor& key);

/// The names of the weights that match the patterns, as in Plan::freeze. Throws if a pattern
/// matches no weight.
std::set<std::string> matches(const PlanData& plan, const std::vector<std::string>& patterns);

/// Whether the glob `pattern` matches the weight's name, or the path of a module that holds it.
bool pattern_names(const std::string& pattern, const std::string& name);
/// Plan::freeze, for weights that are given by their own names.
Plan freeze_weights(PlanData plan, std::set<std::string> frozen);

/// The plan with its frozen weights turned into constants, whose values are always encoded with the
/// plan.
Plan with_frozen_as_constants(const Plan& plan);

/// The gradient report that backward would give for the model's outputs or, if `loss` is not null,
/// for the loss. Runs no kernels.
BackwardReport analyze(const PlanData& model, const PlanData* loss);

}  // namespace weft::detail
