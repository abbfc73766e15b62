#include "runtime/parallel/row_analysis.hpp"

#include <fmt/core.h>

#include <ranges>

#include "runtime/ir/op_definition.hpp"
#include "runtime/tensor/free_length.hpp"

namespace weft::detail {
namespace {

/// The shape's rank if it has no batch axis.
std::size_t batch_axis(const Shape& shape) {
  const auto is_batch = [](const Dim& length) { return length.degree() > 0; };
  return static_cast<std::size_t>(std::ranges::find_if(shape, is_batch) - shape.begin());
}

/// The product of the lengths from axis `first` up to `stop`.
Dim length_between(const Shape& shape, std::size_t first, std::size_t stop) {
  Dim product = 1;
  for (std::size_t axis = first; axis < stop; ++axis) product = product * shape[axis];
  return product;
}

/// For each value, whether a `grad` differentiates it.
std::vector<bool> differentiated_values(const Program& program) {
  std::vector<bool> marked(program.specs.size());
  for (const Instruction& step : std::views::reverse(program.instructions)) {
    std::span inputs(step.inputs);
    if (step.op == Op::grad) {
      inputs = inputs.first(static_cast<std::size_t>(Settings{step.attributes}.integer(0)));
    } else if (std::ranges::none_of(step.outputs, [&](Id id) { return marked[id]; })) {
      continue;
    }
    for (const Id id : inputs) marked[id] = true;
  }
  return marked;
}

class RowAnalyzer {
 public:
  RowAnalyzer(const Program& program, const JoinedInputs& inputs)
      : program_(program), differentiated_(differentiated_values(program)) {
    facts_.resize(program.specs.size());
    for (std::size_t i = 0; i < program.inputs.size(); ++i) {
      facts_[program.inputs[i]] = {.from_weights = inputs.is_weight(i),
                                   .from_rows = i < inputs.ports};
    }
    for (const Instruction& step : program.instructions) analyze(step);
    if (facts_[program.outputs[0]].is_unscaled) {
      couple(*std::ranges::find(program.instructions, Op::grad, &Instruction::op));
    }
  }

  RowAnalysis result() && {
    return {std::move(facts_), std::move(sums_rows_), std::move(couplings_)};
  }

 private:
  const Shape& shape(Id id) const { return program_.specs[id].shape; }
  bool is_by_row(Id id) const { return has_batch_axis(program_.specs[id]); }
  Dim batch_length(Id id) const { return shape(id)[batch_axis(shape(id))]; }

  void couple(const Instruction& step) {
    const std::string place = fmt::format("{} at {}", to_string(step.op), to_string(*step.source));
    if (std::ranges::count(couplings_, place) == 0) couplings_.push_back(place);
  }

  /// Whether an op with a batch axis in its result reads other rows than the result's own.
  bool mixes_rows(const Instruction& step) const {
    const Settings settings{step.attributes};
    if (shape(step.outputs[0]).numel().degree() > 1) return true;
    if (step.op == Op::full) return settings.shape(4).numel().degree() > 0;
    if (step.inputs.empty() || !is_by_row(step.inputs[0])) return false;
    const std::size_t axis = batch_axis(shape(step.inputs[0]));
    const auto is_along_rows = [&] { return std::cmp_equal(settings.integer(0), axis); };
    switch (step.op) {
      case Op::batch_norm: return settings.integer(0) != 0;
      case Op::log_softmax:
      case Op::cumulative:
      case Op::argsort: return is_along_rows();
      // x[arange(batch), i] is how a program picks an element of each row.
      case Op::gather:
      case Op::scatter: return is_along_rows() && !facts_[step.inputs[1]].is_position;
      case Op::rnn:
      case Op::gru:
      case Op::lstm: return axis == 0;
      case Op::cast: return facts_[step.inputs[0]].is_position && is_floating(settings.dtype(0));
      default: return false;
    }
  }

  /// Whether the mean of an op's results over the micro-batches is its result on the mean of its
  /// partial inputs.
  bool is_affine(const Instruction& step) const {
    const auto is_partial = [&](Id id) { return facts_[id].is_partial; };
    const auto partial_inputs = std::ranges::count_if(step.inputs, is_partial);
    if (!is_floating(program_.specs[step.outputs[0]].dtype)) return false;
    switch (step.op) {
      case Op::add:
      case Op::sub:
      case Op::neg:
      case Op::cast:
      case Op::reshape:
      case Op::broadcast:
      case Op::permute:
      case Op::slice:
      case Op::narrow:
      case Op::split:
      case Op::cat:
      case Op::sum:
      case Op::detach:
      case Op::checkpoint:
      case Op::check_length:
      case Op::where:
      case Op::gather: return true;
      case Op::mul:
      case Op::matmul:
      case Op::linear: return partial_inputs == 1;
      case Op::div: return !is_partial(step.inputs[1]);
      default: return false;
    }
  }

  /// Sets where the rows lie on the batch axis of an op's result.
  void locate_rows(const Instruction& step, std::size_t output, RowFacts& facts) {
    const Id out = step.outputs[output];
    const Dim per_row = exact_quotient(batch_length(out), batch).value_or(1);
    std::span inputs(step.inputs);
    if (step.op == Op::grad) inputs = inputs.last(step.outputs.size()).subspan(output, 1);
    // An index decides the order of what it gathers.
    if (step.op == Op::gather && is_by_row(inputs[1])) inputs = inputs.last(1);
    std::optional<Id> known;
    for (const Id id : inputs) {
      if (is_by_row(id) && (!known || facts_[*known].assumed_from)) known = id;
    }
    if (!known) {
      facts.inner = per_row;
      facts.assumed_from = out;
      return;
    }
    facts.inner = facts_[*known].inner;
    facts.assumed_from = facts_[*known].assumed_from;
    if (step.op == Op::reshape) return locate_reshaped_rows(step, facts);
    if (!exact_quotient(per_row, facts.inner)) facts.inner = per_row;
    for (const Id id : inputs) {
      const std::optional<Id> origin = facts_[id].assumed_from;
      if (origin && !facts.assumed_from && batch_length(*origin) == batch_length(out)) {
        facts_[*origin].inner = facts.inner;
      }
    }
  }

  void locate_reshaped_rows(const Instruction& step, RowFacts& facts) {
    const auto after_rows = [&](Id id) {
      return length_between(shape(id), batch_axis(shape(id)) + 1, shape(id).rank());
    };
    const Id out = step.outputs[0];
    const auto inner = exact_quotient(facts.inner * after_rows(step.inputs[0]), after_rows(out));
    const bool keeps_rows = inner && exact_quotient(batch_length(out), batch * *inner);
    facts.inner = keeps_rows ? *inner : Dim(1);
    if (!keeps_rows && !facts.assumed_from) couple(step);
  }

  /// What an op's results inherit from its inputs.
  RowFacts inherited(const Instruction& step) const {
    RowFacts facts;
    for (const Id id : step.inputs) {
      const RowFacts& input = facts_[id];
      facts.from_weights |= input.from_weights;
      facts.from_rows |= input.from_rows;
      facts.from_size |= input.from_size;
      // The second input of a checkpoint only marks where the block starts.
      if (step.op == Op::checkpoint && id != step.inputs[0]) continue;
      facts.is_partial |= input.is_partial && step.op != Op::grad;
      facts.is_unscaled |= input.is_unscaled && step.op != Op::grad;
      facts.is_position |= input.is_position;
    }
    if (step.op == Op::full) {
      facts.from_size = Settings{step.attributes}.shape(4).numel().degree() > 0;
    }
    if (step.op == Op::arange) facts.is_position = is_by_row(step.outputs[0]);
    if (step.op == Op::gather) facts.is_position = facts_[step.inputs[0]].is_position;
    return facts;
  }

  void analyze(const Instruction& step) {
    const RowFacts common = inherited(step);
    const Id first = step.outputs[0];
    const bool reads_rows =
        step.op == Op::checkpoint
            ? is_by_row(first)
            : std::ranges::any_of(step.inputs, [&](Id id) { return is_by_row(id); });
    const bool reduces = reads_rows && !is_by_row(first) && common.from_weights;
    const bool is_sum = step.op == Op::sum || step.op == Op::matmul || step.op == Op::scatter_add;
    sums_rows_.push_back(reduces && is_sum && !differentiated_[first]);

    // A count that is scaled must be rounded.
    const bool is_exact_sum = is_sum && is_floating(program_.specs[first].dtype);
    if (is_by_row(first) ? mixes_rows(step) || common.is_partial
                         : (reduces && !is_exact_sum) || (common.is_partial && !is_affine(step))) {
      couple(step);
    }
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      const Id out = step.outputs[i];
      RowFacts facts = common;
      facts.is_position &= program_.specs[out].dtype == DType::int64;
      if (is_by_row(out)) {
        facts.from_rows = true;
        facts.is_partial = facts.is_unscaled = false;
        locate_rows(step, i, facts);
      } else if (reduces) {
        facts.is_partial = true;
        facts.is_unscaled |= is_sum && differentiated_[out];
      }
      facts_[out] = facts;
    }
  }

  const Program& program_;
  std::vector<bool> differentiated_;
  std::vector<RowFacts> facts_;
  std::vector<bool> sums_rows_;
  std::vector<std::string> couplings_;
};

}  // namespace

bool RowAnalysis::is_statistic(const Program& program, Id id) const {
  const RowFacts& own = facts[id];
  return (own.from_rows || own.from_size) && !own.from_weights &&
         !has_batch_axis(program.specs[id]);
}

Dim RowAnalysis::outer_length(const Program& program, Id id) const {
  const Shape& shape = program.specs[id].shape;
  const std::size_t axis = batch_axis(shape);
  return length_between(shape, 0, axis) *
         exact_quotient(shape[axis], batch * facts[id].inner).value_or(1);
}

RowAnalysis analyze_rows(const Program& program, const JoinedInputs& inputs) {
  return RowAnalyzer(program, inputs).result();
}

}  // namespace weft::detail
