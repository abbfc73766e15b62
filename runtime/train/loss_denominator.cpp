#include "runtime/train/loss_denominator.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <weft/functional.hpp>

#include "runtime/ir/op_definition.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft::detail {
namespace {

bool is_one_of(Op op, std::initializer_list<Op> ops) {
  return std::ranges::count(ops, op) > 0;
}

/// What is known of one value of a loss's program.
struct Facts {
  const Instruction* producer = nullptr;
  bool from_model = false;  ///< Depends on the model's outputs, its weights or the random key.
  bool from_labels = false;
  /// Depends on the labels by a path that has no division by a sum over the labels.
  bool from_labels_undivided = false;
  bool by_label = false;  ///< It has an element for each label, in their order.
  bool is_mask = false;   ///< Each element is 0 or one constant.
  /// If every row were repeated k times, the value would grow by k to this power. NaN if unknown.
  double growth = 0;

  bool is_constant() const { return !from_model && !from_labels; }
};

/// Finds the sums over the labels that a loss divides by, and the weights of its labels.
class Analysis {
 public:
  /// The weights of a batch's labels. Each of `values` is an element of `table` or, if
  /// `may_be_one`, may be 1.
  struct LabelWeights {
    Id values = 0;
    Id table = 0;
    bool may_be_one = false;
  };

  Analysis(const PlanData& plan, const Program& mode, std::size_t outputs)
      : program_(compact(mode)), facts_(program_.specs.size()) {
    const std::vector<Id>& inputs = program_.inputs;
    const std::size_t ports = plan.input_names.size();
    if (ports > outputs) label_count_ = plan.input(outputs).shape.numel();
    for (std::size_t i = 0; i < ports + plan.weights.size(); ++i) {
      const bool is_label = i >= outputs && i < ports;
      facts_[inputs[i]] = {.from_model = !is_label,
                           .from_labels = is_label,
                           .from_labels_undivided = is_label,
                           .by_label = is_label && plan.input(i).shape.numel() == label_count_};
    }
    facts_[inputs.back()].from_model = true;
    for (const Instruction& instruction : program_.instructions) analyze_instruction(instruction);
    if (facts_[loss()].from_labels_undivided) counts_.clear();
  }
  Analysis(const Analysis&) = delete;
  Analysis& operator=(const Analysis&) = delete;

  const Program& program() const { return program_; }
  const Facts& operator[](Id id) const { return facts_[id]; }
  Id loss() const { return program_.outputs[0]; }
  /// Maps each sum in the denominator to the value that it sums. Empty if the denominator is the
  /// number of rows.
  const std::map<Id, Id>& counts() const { return counts_; }

  /// Records the program again, with 1 in the place of a divisor that is 0 for lack of labels.
  void record(Recorder& recorder) const {
    recorder.program = {program_.specs, program_.inputs};
    for (Instruction instruction : program_.instructions) {
      if (means_.contains(instruction.outputs[0])) {
        const Frame frame(instruction.source);
        const Tensor divisor = recorder.symbol(instruction.inputs[1]);
        instruction.inputs[1] = recorder.id_of(where(eq(divisor, 0), 1, divisor));
      }
      recorder.program.instructions.push_back(std::move(instruction));
    }
  }

  /// Matches a value that looks up each label's weight in a constant list, and may then mask some.
  std::optional<LabelWeights> class_weights(Id values) const {
    for (const Instruction* step = facts_[values].producer; step != nullptr;) {
      const std::vector<Id>& in = step->inputs;
      if (step->op == Op::gather && facts_[in[0]].is_constant() &&
          program_.specs[in[0]].shape.rank() == 1) {
        return LabelWeights{values, in[0]};
      }
      if (is_one_of(step->op, {Op::cast, Op::reshape})) {
        step = facts_[in[0]].producer;
      } else if (step->op == Op::where && is_number(in[2], 0)) {
        step = facts_[in[1]].producer;
      } else if (step->op == Op::mul && (facts_[in[0]].is_mask || facts_[in[1]].is_mask)) {
        step = facts_[in[facts_[in[0]].is_mask ? 1 : 0]].producer;
      } else {
        break;
      }
    }
    return {};
  }

  /// Finds the first class weights or `pos_weight` that multiply a value computed from the model.
  std::optional<LabelWeights> factors() const {
    for (const Instruction& step : program_.instructions) {
      if (step.op != Op::mul || !facts_[step.outputs[0]].from_model) continue;
      for (const Id id : step.inputs) {
        if (facts_[id].from_model || !facts_[id].from_labels) continue;
        if (const auto weights = class_weights(id)) return weights;
        if (const auto weights = positive_weights(id)) return weights;
      }
    }
    return {};
  }

 private:
  /// The instruction that produces the value, looking through casts. Null unless its op is `op`.
  const Instruction* made_by(Id id, Op op) const {
    const Instruction* step = facts_[id].producer;
    while (step != nullptr && step->op == Op::cast) step = facts_[step->inputs[0]].producer;
    return step != nullptr && step->op == op ? step : nullptr;
  }

  bool is_number(Id id, double number) const {
    const Instruction* step = made_by(id, Op::full);
    return step != nullptr && Settings{step->attributes}.real(2) == number;
  }

  /// Matches a value that is (pos_weight - 1) * labels + 1.
  std::optional<LabelWeights> positive_weights(Id values) const {
    const Instruction* add = made_by(values, Op::add);
    if (add == nullptr || !is_number(add->inputs[1], 1)) return {};
    const Instruction* mul = made_by(add->inputs[0], Op::mul);
    const Instruction* sub = mul == nullptr ? nullptr : made_by(mul->inputs[0], Op::sub);
    if (sub == nullptr || !is_number(sub->inputs[1], 1) || !facts_[sub->inputs[0]].is_constant()) {
      return {};
    }
    return LabelWeights{values, sub->inputs[0], true};
  }

  /// If a divisor is a sum over the labels, returns that sum, without any guard against 0 such as
  /// `+ 1e-8`.
  std::optional<Id> count_in(Id id) const {
    if (facts_[id].from_model || facts_[id].growth != 1) return {};
    while (facts_[id].from_labels && facts_[id].producer != nullptr) {
      const Instruction& step = *facts_[id].producer;
      if (step.op == Op::sum) return id;
      if (!is_one_of(step.op, {Op::cast, Op::reshape, Op::add, Op::maximum, Op::where})) break;
      const auto varies = [&](Id input) { return facts_[input].from_labels; };
      const auto values = std::span(step.inputs).subspan(step.op == Op::where ? 1 : 0);
      if (std::ranges::count_if(values, varies) != 1) break;
      id = *std::ranges::find_if(values, varies);
    }
    return {};
  }

  Id terms_of(Id count) const {
    while (facts_[count].producer != nullptr &&
           is_one_of(facts_[count].producer->op, {Op::sum, Op::cast, Op::reshape})) {
      count = facts_[count].producer->inputs[0];
    }
    return count;
  }

  int batch_axes(Id id) const { return program_.specs[id].shape.numel().degree(); }

  double growth_of(const Instruction& step) const {
    const auto of = [&](std::size_t input) { return facts_[step.inputs[input]].growth; };
    const auto greater = [](double a, double b) { return std::isnan(b) ? b : std::max(a, b); };
    const int axes = batch_axes(step.outputs[0]);
    switch (step.op) {
      case Op::full: return Settings{step.attributes}.shape(4).numel().degree();
      case Op::sum: return of(0) + batch_axes(step.inputs[0]) - axes;
      case Op::mul: return of(0) + of(1);
      case Op::div: return of(0) - of(1);
      case Op::add:
      case Op::sub:
      case Op::maximum: return greater(of(0), of(1));
      case Op::where: return greater(of(1), of(2));
      case Op::check_length:
      case Op::neg:
      case Op::cast:
      case Op::reshape: return of(0);
      default: break;
    }
    const auto is_steady = [&](Id id) { return facts_[id].growth == 0 && batch_axes(id) <= axes; };
    return std::ranges::all_of(step.inputs, is_steady) ? 0 : std::nan("");
  }

  void analyze_instruction(const Instruction& step) {
    const Id out = step.outputs[0];
    const Spec& spec = program_.specs[out];
    Facts facts{.producer = &step, .growth = growth_of(step)};
    facts.by_label =
        spec.shape.numel() == label_count_ &&
        !is_one_of(step.op, {Op::permute, Op::cat, Op::matmul, Op::argsort, Op::scatter});
    facts.is_mask = is_one_of(step.op, {Op::cast, Op::reshape, Op::broadcast, Op::mul});
    for (const Id id : step.inputs) {
      const Facts& input = facts_[id];
      facts.from_model = facts.from_model || input.from_model;
      facts.from_labels = facts.from_labels || input.from_labels;
      facts.from_labels_undivided = facts.from_labels_undivided || input.from_labels_undivided;
      facts.by_label = facts.by_label && (input.by_label || !input.from_labels);
      facts.is_mask = facts.is_mask && input.is_mask;
    }
    if (step.op == Op::where) {
      facts.is_mask = facts_[step.inputs[1]].is_mask && is_number(step.inputs[2], 0);
    }
    if (step.op == Op::full || spec.dtype == DType::boolean) facts.is_mask = true;

    const bool is_scalar = spec.shape.numel() == Dim(1);
    // A scalar computed from the labels, such as the condition in where(count > 0, total / count,
    // 0), does not count as an undivided use of them.
    if (is_scalar && !facts.from_model) facts.from_labels_undivided = false;
    if (is_scalar && step.op == Op::div && facts_[step.inputs[0]].from_model) {
      if (const std::optional<Id> count = count_in(step.inputs[1])) {
        means_.insert(out);
        counts_[*count] = terms_of(*count);
        facts.from_labels_undivided = false;
      }
    }
    for (const Id id : step.outputs) facts_[id] = facts;
  }

  Program program_;
  Dim label_count_ = 0;       ///< The number of elements in the first label tensor.
  std::vector<Facts> facts_;  ///< By id.
  std::set<Id> means_;        ///< The quotients of a sum and a sum over the labels.
  std::map<Id, Id> counts_;
};

Tensor real(const Tensor& number) {
  return reshape(number, {}).to(DType::float64);
}

/// Returns the loss plan with the extra outputs that `more` computes, in both training and
/// evaluation mode.
template <class More>
Plan extended(const Plan& loss, std::size_t outputs, const More& more) {
  const Untracked untracked;
  PlanData plan = loss.data();
  for (Program* mode : {&plan.training, &plan.evaluation}) {
    const Analysis analysis(plan, *mode, outputs);
    Recorder recorder;
    analysis.record(recorder);
    recorder.program.outputs = {analysis.loss()};
    for (const Tensor& output : more(analysis, recorder)) {
      recorder.program.outputs.push_back(recorder.id_of(output));
    }
    *mode = renumber(std::move(recorder.program));
  }
  return Plan(std::make_shared<const PlanData>(std::move(plan)));
}

}  // namespace

Plan with_denominator(const Plan& loss, std::size_t outputs) {
  return extended(loss, outputs, [](const Analysis& analysis, const Recorder& recorder) {
    const Tensor value = real(recorder.symbol(analysis.loss()));
    if (analysis.counts().empty()) {
      const Tensor rows = full({}, batch, DType::float64);
      return std::vector{analysis[analysis.loss()].growth == 1 ? value : value * rows, rows};
    }
    Tensor weight;
    for (const auto& [count, terms] : analysis.counts()) {
      const Tensor own = abs(real(recorder.symbol(count)));
      weight = weight.defined() ? weight + own : own;
    }
    return std::vector{value * weight, weight};
  });
}

Plan with_row_weight(const Plan& loss, std::size_t outputs) {
  return extended(loss, outputs, [](const Analysis& analysis, const Recorder& recorder) {
    std::optional<Analysis::LabelWeights> cancelled;
    for (const auto& [count, terms] : analysis.counts()) {
      if (analysis[terms].is_mask) continue;
      cancelled = analysis.class_weights(terms);
      if (cancelled && analysis.counts().size() == 1) continue;
      throw Error(
          "the loss is a weighted mean, whose weights would have no effect under differential "
          "privacy; weigh it by a list of class weights, or divide it by the number of rows");
    }
    const Tensor whole = ones({}, DType::float64);
    const auto weights = cancelled ? cancelled : analysis.factors();
    if (!weights) return std::vector{whole, whole};
    const Tensor listed = real(amax(recorder.symbol(weights->table)));
    const Tensor ratio = real(amax(recorder.symbol(weights->values))) /
                         (weights->may_be_one ? maximum(listed, 1) : listed);
    // The guarantee rests on these limits alone, whatever the plan and the labels are.
    const Tensor share = where(gt(ratio, 0), minimum(ratio, 1), 0);
    return std::vector{share, cancelled ? share : whole};
  });
}

CountedLabels::CountedLabels(Plan loss, std::size_t outputs) : loss_(std::move(loss)) {
  const Analysis analysis(loss_.data(), loss_.data().evaluation, outputs);
  Program weights = analysis.program();
  weights.outputs.clear();
  for (const auto& [count, terms] : analysis.counts()) {
    weights.outputs.push_back(terms);
  }
  if (weights.outputs.empty()) return;
  const auto is_by_label = [&](Id terms) { return analysis[terms].by_label; };
  const auto is_by_row = [&](Id terms) { return weights.specs[terms].shape == Shape{batch}; };
  if (!std::ranges::all_of(weights.outputs, is_by_label)) {
    is_by_row_ = std::ranges::all_of(weights.outputs, is_by_row);
    if (!is_by_row_) return;
  }
  weights_ = compact(std::move(weights));
}

std::vector<bool> CountedLabels::operator()(const Feed::Batch& rows) const {
  const std::int64_t count = rows.labels.empty() ? rows.inputs[0].size(0) : rows.labels[0].numel();
  if (weights_ && !is_by_row_) return nonzero_terms(rows, count);
  std::vector<bool> all(static_cast<std::size_t>(count), true);
  return all;
}

std::vector<bool> CountedLabels::contributing(const Feed::Batch& rows) const {
  return is_by_row_ ? nonzero_terms(rows, rows.inputs[0].size(0)) : (*this)(rows);
}

std::vector<bool> CountedLabels::nonzero_terms(const Feed::Batch& rows, std::int64_t count) const {
  std::vector<bool> counted(static_cast<std::size_t>(count));
  const Untracked untracked;
  const PlanData& plan = loss_.data();
  // The program reads only the labels and the constants.
  std::vector<Tensor> inputs(plan.input_names.size() - rows.labels.size());
  for (const Tensor& labels : rows.labels) inputs.push_back(wrap(fetch(labels)));
  inputs.resize(inputs.size() + plan.weights.size());
  for (const Array& constant : plan.constants) inputs.push_back(wrap(constant));
  for (const Tensor& terms : replay(weights_.value(), std::move(inputs), rows.lengths.loss)) {
    const std::vector<double> values = terms.values<double>();
    for (std::size_t i = 0; i < counted.size(); ++i) counted[i] = counted[i] || values.at(i) != 0;
  }
  return counted;
}

}  // namespace weft::detail
