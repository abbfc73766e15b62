#include "runtime/parallel/microbatch_program.hpp"

#include <map>
#include <weft/ops.hpp>

#include "runtime/ir/op_definition.hpp"
#include "runtime/parallel/row_analysis.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/source_frame.hpp"
#include "runtime/transforms/decompose.hpp"

namespace weft::detail {
namespace {

/// Whether the op's last input is a random key.
bool draws_random_numbers(const Instruction& step) {
  return step.op == Op::uniform || step.op == Op::normal ||
         (step.op == Op::attention && Settings{step.attributes}.real(4) > 0);
}

class MicrobatchRewriter {
 public:
  MicrobatchRewriter(const Program& joined, const RowAnalysis& rows)
      : joined_(joined), rows_(rows), renamed_(joined.specs.size()) {
    for (const Id id : joined.inputs) renamed_[id] = program().add_input(joined.specs[id]);
    window_ = recorder_.input({DType::int64, {3}});
    share_ = recorder_.input({DType::float64, {}});
    for (std::size_t i = 0; i < joined.instructions.size(); ++i) rewrite(i);
    for (const Id id : joined.outputs) program().outputs.push_back(whole(id));
  }

  Program& program() { return recorder_.program; }
  /// The values of the joined program that became inputs, in their order.
  const std::vector<Id>& statistics() const { return statistics_; }

 private:
  /// The value, or the input that stands for it if it is a statistic.
  Id whole(Id id) {
    if (!rows_.is_statistic(joined_, id)) return renamed_[id];
    const auto [entry, is_new] = statistic_inputs_.try_emplace(id);
    if (is_new) {
      entry->second = program().add_input(joined_.specs[id]);
      statistics_.push_back(id);
    }
    return entry->second;
  }

  void rewrite(std::size_t position) {
    Instruction step = joined_.instructions[position];
    const Frame frame(step.source);
    const Id result = step.outputs[0];
    const bool is_by_row = has_batch_axis(joined_.specs[result]);
    // The batch size in an index, as in t * batch + row, is that of the micro-batch.
    const bool is_index = is_by_row && !is_floating(joined_.specs[result].dtype);
    for (Id& id : step.inputs) {
      const bool is_local =
          rows_.is_statistic(joined_, result) || (is_index && !rows_.facts[id].from_rows);
      id = is_local ? renamed_[id] : whole(id);
    }
    if (is_by_row && draws_random_numbers(step)) {
      const Tensor key = reshape(recorder_.symbol(step.inputs.back()), {1});
      const Tensor outer = full({1}, rows_.outer_length(joined_, result), DType::int64);
      step.inputs.back() = recorder_.id_of(cat({key, window_, outer}));
    }
    for (Id& id : step.outputs) id = renamed_[id] = program().add_value(joined_.specs[id]);
    program().instructions.push_back(std::move(step));

    if (rows_.sums_rows[position]) {
      const Tensor sum = recorder_.symbol(renamed_[result]);
      const DType real = is_floating(sum.dtype()) ? sum.dtype() : DType::float64;
      const Tensor scaled = sum.to(real) / share_.to(real);
      renamed_[result] =
          recorder_.id_of(real == sum.dtype() ? scaled : round(scaled).to(sum.dtype()));
    }
  }

  const Program& joined_;
  const RowAnalysis& rows_;
  PlanRecorder recorder_;
  std::vector<Id> renamed_;
  Tensor window_;
  Tensor share_;
  std::map<Id, Id> statistic_inputs_;
  std::vector<Id> statistics_;
};

}  // namespace

MicrobatchProgram for_microbatches(const Program& joined, const JoinedInputs& inputs) {
  const Override clean(context(), Context());
  const Untracked untracked;
  const RowAnalysis rows = analyze_rows(joined, inputs);
  MicrobatchRewriter rewriter(joined, rows);
  Program statistics = joined;
  statistics.outputs = rewriter.statistics();
  return {compact(std::move(rewriter.program())), compact(std::move(statistics)), rows.couplings};
}

}  // namespace weft::detail
