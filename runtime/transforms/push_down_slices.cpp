// Here a tensor is seen as a matrix whose rows lie along its last axis. A slice of an earlier axis
// keeps the same rows of every tensor that has as many, whatever its other axes are.

#include <algorithm>
#include <map>
#include <set>

#include "runtime/ops/fused_norm.hpp"
#include "runtime/ops/helpers.hpp"
#include "runtime/ops/internal_ops.hpp"
#include "runtime/transforms/forward_passes.hpp"
#include "runtime/transforms/recompute.hpp"

namespace weft::detail {
namespace {

Dim row_length(const Shape& shape) {
  return shape.rank() == 0 ? one : shape[shape.rank() - 1];
}

/// If each row of an instruction's first result depends only on the same row of some inputs and on
/// the whole of the others, says for each input whether it is one of the former. Otherwise empty.
std::vector<bool> inputs_read_by_row(const Program& program, const Instruction& instruction) {
  const Shape& out = program.specs[instruction.outputs[0]].shape;
  const auto shape = [&](std::size_t i) { return program.specs[instruction.inputs[i]].shape; };
  std::vector<bool> by_row(instruction.inputs.size());
  if (definition(instruction.op).is_elementwise) {
    for (std::size_t i = 0; i < by_row.size(); ++i) {
      by_row[i] = shape(i).rank() > 1;
      if (by_row[i] && shape(i) != out) return {};
    }
    return std::ranges::count(by_row, true) > 0 ? by_row : std::vector<bool>();
  }
  const Settings settings{instruction.attributes};
  const bool is_row_wise =
      instruction.op == Op::linear ||
      (instruction.op == Op::matmul && out.rank() == 2 && settings.integer(0) == 0) ||
      (instruction.op == Op::reshape && row_length(shape(0)) == row_length(out)) ||
      (instruction.op == internal_op::normalize && normalizes_rows(settings, row_length(out)));
  if (!is_row_wise) return {};
  by_row[0] = true;
  return by_row;
}

class SlicePusher {
 public:
  explicit SlicePusher(Program& program)
      : program_(program),
        writers_(writers_of(program)),
        reads_(read_counts(program)),
        original_(std::exchange(program.instructions, {})) {}

  void run() {
    for (const Instruction& instruction : original_) {
      const std::set<std::size_t> chain = chain_before(instruction);
      if (std::ranges::any_of(chain, [&](std::size_t i) { return is_product(original_[i]); })) {
        append_on_kept_rows(chain, instruction);
      } else {
        program_.instructions.push_back(instruction);
      }
    }
  }

 private:
  static bool is_product(const Instruction& instruction) {
    return instruction.op == Op::linear || instruction.op == Op::matmul;
  }

  /// If the instruction is a slice that drops most rows, the positions of the row-wise instructions
  /// whose results only it needs.
  std::set<std::size_t> chain_before(const Instruction& slice) const {
    if (slice.op != Op::slice) return {};
    const Spec& whole = program_.specs[slice.inputs[0]];
    const std::int64_t kept = program_.specs[slice.outputs[0]].count();
    const bool cuts_rows = Settings{slice.attributes}.integer(0) + 1 < rank_of(whole.shape);
    if (!cuts_rows || kept == 0 || 2 * kept > whole.count()) return {};

    std::set<std::size_t> chain;
    std::map<Id, int> reads_in_chain;
    for (std::vector<Id> read{slice.inputs[0]}; !read.empty();) {
      const Id value = read.back();
      read.pop_back();
      const std::optional<std::size_t> position = writers_[value];
      if (++reads_in_chain[value] < reads_[value] || !position) continue;
      const Instruction& writer = original_[*position];
      if (writer.outputs[0] != value) continue;
      const std::vector<bool> by_row = inputs_read_by_row(program_, writer);
      for (std::size_t i = 0; i < by_row.size(); ++i) {
        chain.insert(*position);
        if (by_row[i]) read.push_back(writer.inputs[i]);
      }
    }
    return chain;
  }

  Id append(Op op, Attributes attributes, std::vector<Id> inputs, const Instruction& origin) {
    return program_.append({op, std::move(attributes), std::move(inputs), {}, origin.source})
        .outputs[0];
  }

  /// Appends the instructions that give the slice's rows of a value, as a matrix.
  Id append_kept_rows(Id value, const Instruction& slice) {
    const Settings settings{slice.attributes};
    const Shape sliced = program_.specs[slice.inputs[0]].shape;
    const auto axis = static_cast<std::size_t>(settings.integer(0));
    const auto [outer, length, inner] =
        axis_of(part_of(sliced, 0, sliced.rank() - 1), axis, axis + 1);
    const Dim width = row_length(program_.specs[value].shape);
    const std::int64_t start = settings.integer(1);
    const std::int64_t stop = settings.integer(2);
    const Id view = append(Op::reshape, {Shape{outer, length, inner, width}}, {value}, slice);
    const Id kept = append(Op::slice, {std::int64_t{1}, start, stop}, {view}, slice);
    return append(Op::reshape, {Shape{outer * (stop - start) * inner, width}}, {kept}, slice);
  }

  /// Appends a copy of the chain that works on the slice's rows, and gives the slice's result.
  void append_on_kept_rows(const std::set<std::size_t>& chain, const Instruction& slice) {
    std::map<Id, Id> kept_rows;
    for (const std::size_t position : chain) {
      Instruction copy = original_[position];
      const std::vector<bool> by_row = inputs_read_by_row(program_, copy);
      for (std::size_t i = 0; i < by_row.size(); ++i) {
        Id& input = copy.inputs[i];
        if (!by_row[i]) continue;
        if (!kept_rows.contains(input)) kept_rows[input] = append_kept_rows(input, slice);
        input = kept_rows[input];
      }
      if (copy.op == internal_op::normalize) {
        set_rows(copy.attributes, program_.specs[copy.inputs[0]].shape[0]);
      }
      kept_rows[copy.outputs[0]] = copy.op == Op::reshape
                                       ? copy.inputs[0]
                                       : append(copy.op, copy.attributes, copy.inputs, copy);
    }
    program_.instructions.push_back({Op::reshape,
                                     {program_.specs[slice.outputs[0]].shape},
                                     {kept_rows.at(slice.inputs[0])},
                                     slice.outputs,
                                     slice.source});
  }

  Program& program_;
  Writers writers_;
  std::vector<int> reads_;
  std::vector<Instruction> original_;
};

}  // namespace

void push_down_slices(Program& program) {
  if (std::ranges::count(program.instructions, Op::slice, &Instruction::op) == 0) return;
  SlicePusher(program).run();
}

}  // namespace weft::detail
