#pragma once

#include <functional>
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
/// Both programs are numbered in order, and take the inputs, the weights, the constants and a
/// random key, in that order. They give the outputs; the one for training then gives each buffer's
/// new value.
struct PlanData {
  struct Weight {
    std::string name;
    Leaf::Role role = Leaf::Role::parameter;
    Array value;  ///< Without memory if it came in a training config, unless it is frozen.
  };

  std::vector<std::string> input_names;
  std::vector<std::string> output_names;  ///< Empty for "output", "output1" and so on.
  std::vector<Weight> weights;            ///< In the order of their names.
  std::vector<Array> constants;
  Program training;
  Program evaluation;
  std::shared_ptr<const ModelInfo> info;  ///< Or null. It is in files, and in no message.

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

/// The values that inputs of these specs give a plan's free lengths. Throws if they do not fit it.
Lengths lengths_of(const PlanData& plan, std::span<const Spec> inputs);

/// For work that needs shapes and has no data. Calls `attempt` with a length for all named lengths,
/// and again with others for as long as it throws, since a model may have a least or a greatest.
void try_example_lengths(const std::function<void(std::int64_t length)>& attempt);
/// The spec with two rows, and with `length` for each named length that `known` lacks.
Spec example_of(const Spec& port, std::int64_t length, Lengths known = {});

/// The random key for one evaluation of a plan.
Tensor evaluation_key(const PlanData& plan, const Place& place, Caller at);

/// Calls the ops of one of a plan's programs, where `key` is. Checks the inputs, and takes the free
/// lengths from them.
std::vector<Tensor> invoke(const PlanData& plan, const Program& program, std::vector<Tensor> inputs,
                           const WeightSource& weight, const ConstantSource& constant,
                           const Tensor& key);

/// The names of the weights that the patterns name, as in Plan::freeze. Throws if one names none.
std::set<std::string> matches(const PlanData& plan, const std::vector<std::string>& patterns);

/// The plan with its frozen weights as constants, which go wherever the plan goes.
Plan with_frozen_as_constants(const Plan& plan);

/// What backward would report of a model's outputs or, given a loss, of that. Computes nothing.
BackwardReport analyze(const PlanData& model, const PlanData* loss);

}  // namespace weft::detail
