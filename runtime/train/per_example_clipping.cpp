#include "runtime/train/per_example_clipping.hpp"

#include <algorithm>
#include <limits>
#include <map>

#include "runtime/base/text.hpp"
#include "runtime/ops/helpers.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/transforms/differentiate.hpp"
#include "runtime/transforms/vectorize.hpp"

namespace weft::detail {
namespace {

/// A greater squared norm counts as infinite, since its scale would lose digits in float32.
constexpr double most_squares = 1e40;

/// For each value, whether it is computed from the program's first `count` inputs.
std::vector<bool> reached_from(const Program& program, std::size_t count) {
  std::vector<bool> reached(program.specs.size());
  for (std::size_t i = 0; i < count; ++i) reached[program.inputs[i]] = true;
  for (const Instruction& instruction : program.instructions) {
    const bool any = std::ranges::any_of(instruction.inputs, [&](Id id) { return reached[id]; });
    for (const Id id : instruction.outputs) reached[id] = any;
  }
  return reached;
}

/// Each row's squared norm, as float64[rows]. Squares that underflow are rounded up, since the norm
/// may be multiplied by that of a huge factor.
Tensor squared_norms(const Tensor& rows) {
  const double lost = rows.dtype() == DType::float32 ? std::numeric_limits<float>::min()
                                                     : std::numeric_limits<double>::min();
  return sum(rows * rows, 1).to(DType::float64) +
         lost * static_cast<double>(std::int64_t{rows.size(1)});
}

}  // namespace

ClippedSum::ClippedSum(const Plan& model_plan, const Plan& loss_plan,
                       std::span<const Spec> example) {
  const PlanData& model = model_plan.data();
  const PlanData& loss = loss_plan.data();
  const Untracked untracked;
  std::vector<Id> wanted;
  std::vector<std::size_t> positions;
  Seed seed;
  std::vector<Id> row_weight;
  {
    Recorder recorder;
    std::vector<Tensor> rows;
    for (const Spec& spec : example) rows.push_back(recorder.input(spec));
    const Tensor key = recorder.input(key_spec);
    std::map<std::string, Tensor> weights;
    for (const auto& [name, role, value] : model.weights) {
      const Tensor symbol = recorder.input(value.spec);
      if (role == Leaf::Role::parameter) {
        wanted.push_back(recorder.id_of(symbol));
        positions.push_back(weights.size());
      }
      weights[name] = symbol;
    }
    const auto weight = [&](const PlanData::Weight& entry) { return weights.at(entry.name); };
    const auto constant = [&](const Array& array) { return recorder.input(array.spec); };
    const auto labels = rows.begin() + std::ssize(model.input_names);
    auto values = invoke(model, model.training, {rows.begin(), labels}, weight, constant, key);
    values.resize(model.output_count());
    values.insert(values.end(), labels, rows.end());
    const auto losses = invoke(loss, loss.training, values, weight, constant, key + 1);
    const Tensor& value = losses[0];
    row_weight = {recorder.id_of(losses[1]), recorder.id_of(losses[2])};
    seed = {recorder.id_of(value), recorder.id_of(ones_like(value))};
    program_ = std::move(recorder.program);
  }
  const auto gradients = differentiate(program_, {&seed, 1}, wanted);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i]) continue;
    parameters_.push_back(positions[i]);
    program_.outputs.push_back(*gradients[i]);
  }
  factorize();
  program_.outputs.insert(program_.outputs.end(), row_weight.begin(), row_weight.end());
  program_ = compact(std::move(program_));

  const std::vector<bool> varies = reached_from(program_, example.size() + 1);
  for (const Instruction& instruction : program_.instructions) {
    const Id id = instruction.outputs[0];
    if (varies[id] && instruction.op != Op::reshape) bytes_ += program_.specs[id].bytes();
  }
}

// Replaces each gradient that is an outer product by its two factors, so that it is never formed
// for a single example. The norm of an outer product is the product of its factors' norms, and a
// weighted sum of outer products is one matrix product.
void ClippedSum::factorize() {
  std::map<Id, std::vector<Id>> factors;
  for (const Instruction& instruction : program_.instructions) {
    if (instruction.op != Op::matmul) continue;
    const Shape& left = program_.specs[instruction.inputs[0]].shape;
    const bool transposed = Settings{instruction.attributes}.integer(0) != 0;
    if (left.rank() == 2 && left[transposed ? 0 : 1] == one) {
      factors[instruction.outputs[0]] = instruction.inputs;
    }
  }
  for (const Id gradient : std::exchange(program_.outputs, {})) {
    const std::vector<Id> own =
        factors.contains(gradient) ? factors[gradient] : std::vector{gradient};
    program_.outputs.insert(program_.outputs.end(), own.begin(), own.end());
    factor_counts_.push_back(own.size());
  }
}

ClippedSum::Result ClippedSum::operator()(const Examples& examples,
                                          const std::vector<Tensor>& shared, double clip) const {
  const std::int64_t count = examples.keys.size(0);
  std::vector<PerExample> inputs;
  inputs.reserve(examples.rows.size() + 1 + shared.size());
  for (const Tensor& rows : examples.rows) inputs.push_back({unsqueeze(rows, 1), true});
  inputs.push_back({examples.keys, true});
  for (const Tensor& tensor : shared) inputs.push_back({tensor});
  const auto [outputs, sound] = vectorize(program_, inputs, count);

  // Each factor as a matrix, with a row for each example.
  std::vector<std::vector<Tensor>> gradients;
  Tensor squares = zeros({count}, DType::float64);
  auto output = outputs.begin();
  for (const std::size_t factor_count : factor_counts_) {
    std::vector<Tensor>& factors = gradients.emplace_back();
    while (factors.size() < factor_count) {
      const Tensor all = (output++)->spread(count);
      factors.push_back(shaped(all, {count, all.numel() / count}));
    }
    const Tensor first = squared_norms(factors[0]);
    squares = squares + (factor_count == 1 ? first : first * squared_norms(factors[1]));
  }

  const Tensor usable = sound * lt(squares, most_squares);  // False for NaN too.
  // Clipping every row to the same norm would undo the labels' weights, so a row with a lower
  // weight is clipped to a lower norm.
  const Tensor limit = output[0].spread(count) * clip;
  const Tensor unclipped = output[1].spread(count);
  const Tensor scales =
      unsqueeze(where(usable * examples.present, minimum(limit / sqrt(squares), unclipped), 0), 1);
  Result result{{}, sum(examples.present * eq(usable, false))};
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    // Multiplying by a scale of 0 would keep a NaN. gate() gives 0 wherever the scale is 0.
    const std::vector<Tensor>& factors = gradients[i];
    const Tensor scale = scales.to(factors[0].dtype());
    const Tensor left = factors.size() == 1 ? scale : gate(factors[0], scale) * scale;
    const Tensor total =
        apply(Op::matmul, {left, gate(factors.back(), scale)}, {std::int64_t{1}, std::int64_t{0}});
    result.sums.push_back(shaped(total, shared[parameters_[i]].shape()));
  }
  return result;
}

void check_buffers_ignore_rows(const Plan& model) {
  const PlanData& plan = model.data();
  const std::vector<bool> from_rows = reached_from(plan.training, plan.input_names.size());
  std::string names;
  std::size_t output = plan.output_count();
  for (const auto& weight : plan.weights) {
    if (weight.role != Leaf::Role::buffer || !from_rows[plan.training.outputs[output++]]) continue;
    names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", printable(weight.name));
  }
  require(names.empty(),
          "under differential privacy no buffer may be updated from the rows, and these are: {}; "
          "freeze them, or use group_norm or layer_norm in place of batch norm",
          names);
}

}  // namespace weft::detail
