#include "runtime/train/uniform_rows.hpp"

#include <algorithm>

#include "runtime/ir/op_definition.hpp"
#include "runtime/transforms/forward_passes.hpp"

namespace weft::detail {
namespace {

/// How a value depends on the rows' content.
struct Content {
  std::optional<std::size_t> tokens_of;  ///< The input whose integers it holds, rearranged.
  bool is_continuous = false;            ///< It is a real function of the content.
  bool is_random = false;
};

int batch_axes(const Spec& spec) {
  int count = 0;
  for (const Dim& length : spec.shape) count += length.degree();
  return count;
}

bool is_one_of(Op op, std::initializer_list<Op> ops) {
  return std::ranges::count(ops, op) > 0;
}

class UniformRowsCheck {
 public:
  UniformRowsCheck(const Program& program, std::size_t inputs, std::size_t mask)
      : program_(program), producers_(program), content_(program.specs.size()) {
    for (std::size_t i = 0; i < inputs; ++i) {
      const Id id = program.inputs[i];
      if (i == mask) continue;
      content_[id] = is_floating(program.specs[id].dtype) ? Content{.is_continuous = true}
                                                          : Content{.tokens_of = i};
    }
  }

  bool accepts(const Instruction& step) {
    Content result{.is_random = is_one_of(step.op, {Op::uniform, Op::normal})};
    bool reads_rows = false;
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      const Content& own = content_[step.inputs[i]];
      result.is_continuous |= own.is_continuous;
      result.is_random |= own.is_random;
      reads_rows |= batch_axes(program_.specs[step.inputs[i]]) > 0;
      if (own.tokens_of && !accepts_tokens(step, i, *own.tokens_of, result)) return false;
    }
    if (result.is_continuous &&
        is_one_of(step.op, {Op::sign, Op::floor, Op::ceil, Op::round, Op::trunc})) {
      return false;
    }
    return std::ranges::all_of(step.outputs, [&](Id id) {
      const Spec& spec = program_.specs[id];
      content_[id] = result;
      // The second input of a checkpoint only marks where the block starts.
      const bool drops_rows = reads_rows && batch_axes(spec) == 0 && step.op != Op::checkpoint;
      return !drops_rows && !(result.is_continuous && !is_floating(spec.dtype)) &&
             !(result.is_random && spec.dtype == DType::int64);
    });
  }

  std::vector<TokenComparison> comparisons;

 private:
  /// For an instruction whose operand `position` holds the tokens of an input.
  bool accepts_tokens(const Instruction& step, std::size_t position, std::size_t input,
                      Content& result) {
    if (is_one_of(step.op, {Op::reshape, Op::permute, Op::broadcast, Op::slice, Op::narrow,
                            Op::check_length, Op::detach})) {
      result.tokens_of = input;
      return true;
    }
    if (step.op == Op::embedding || (step.op == Op::gather && position == 1)) {
      result.is_continuous = true;
      return true;
    }
    if (!is_one_of(step.op, {Op::equal, Op::not_equal})) return false;
    const Instruction* const number = producers_.of(step.inputs[1 - position], Op::full);
    if (number == nullptr || Settings{number->attributes}.shape(4).rank() != 0) return false;
    comparisons.push_back({input, Settings{number->attributes}.integer(3)});
    return true;
  }

  const Program& program_;
  Producers producers_;
  std::vector<Content> content_;
};

}  // namespace

std::optional<std::vector<TokenComparison>> check_uniform_rows(const Program& program,
                                                               std::size_t inputs,
                                                               std::size_t mask) {
  UniformRowsCheck check(program, inputs, mask);
  const auto accepts = [&](const Instruction& step) { return check.accepts(step); };
  if (pairs_rows(program) || !std::ranges::all_of(program.instructions, accepts)) return {};
  return std::move(check.comparisons);
}

bool pairs_rows(const Program& program) {
  return std::ranges::any_of(program.specs, [](const Spec& spec) { return batch_axes(spec) > 1; });
}

}  // namespace weft::detail
