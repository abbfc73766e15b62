// Attention that a model writes out: a product, a scale, masks, a softmax, a dropout and a product.

#include <cmath>
#include <numeric>
#include <ranges>

#include "runtime/ops/attention.hpp"
#include "runtime/ops/internal_ops.hpp"
#include "runtime/transforms/forward_passes.hpp"

namespace weft::detail {
namespace {

struct FoundAttention {
  /// A tensor that is added to the scores, or a condition under which they become minus infinity.
  struct Mask {
    Id value;
    std::optional<bool> hides_if;
  };

  Id query = 0;
  Id transposed_key = 0;
  double scale = 1;
  std::vector<Mask> masks;
  const Instruction* uniform = nullptr;  ///< The dropout's random numbers.
  double dropout = 0;
};

/// Follows attention's probabilities back to its query and key.
class AttentionFinder {
 public:
  explicit AttentionFinder(const Program& program)
      : program_(program), producers_(program), reads_(read_counts(program)) {}

  std::optional<FoundAttention> ending_with(const Instruction& last) const {
    if (!is_plain_product(last)) return {};
    const Spec& scores = program_.specs[last.inputs[0]];
    const std::int64_t rank = rank_of(scores.shape);
    if (rank < 3 || !can_fuse_attention(program_.specs[last.inputs[1]])) return {};

    FoundAttention found;
    const Instruction* const power = step_before(before_dropout(last.inputs[0], found));
    if (power == nullptr || power->op != Op::exp) return {};
    const Instruction* const softmax = step_before(power->inputs[0]);
    if (softmax == nullptr || softmax->op != Op::log_softmax) return {};
    if (Settings{softmax->attributes}.integer(0) != rank - 1) return {};
    Id value = softmax->inputs[0];
    while (const std::optional<Id> unmasked = before_mask(value, found)) value = *unmasked;
    while (const std::optional<Id> unscaled = before_scale(value, found)) value = *unscaled;
    const Instruction* const first = step_before(value);
    if (first == nullptr || !is_plain_product(*first)) return {};
    found.query = first->inputs[0];
    if (!can_fuse_attention(program_.specs[found.query])) return {};
    found.transposed_key = first->inputs[1];
    return found;
  }

 private:
  bool is_plain_product(const Instruction& step) const {
    const auto is_empty = [&](Id id) { return program_.specs[id].count() == 0; };
    const Settings settings{step.attributes};
    return step.op == Op::matmul && settings.integer(0) == 0 && settings.integer(1) == 0 &&
           std::ranges::none_of(step.inputs, is_empty);
  }

  /// The instruction that computes a value, if nothing else reads the value. It looks through
  /// reshapes that change nothing.
  const Instruction* step_before(Id value) const {
    const Instruction* step = nullptr;
    while ((step = producers_.of(value)) != nullptr && reads_[value] == 1) {
      if (step->op != Op::reshape || !is_like(step->inputs[0], value)) return step;
      value = step->inputs[0];
    }
    return nullptr;
  }

  bool is_like(Id a, Id b) const { return program_.specs[a] == program_.specs[b]; }

  /// x * (cast(p <= uniform) * (1 / (1 - p))), as drop() writes it. Returns `value` if it is not.
  Id before_dropout(Id value, FoundAttention& found) const {
    const auto first_of = [&](const Instruction* step, std::size_t input, Op op) {
      return step != nullptr ? producers_.of(step->inputs[input], op) : nullptr;
    };
    const Instruction* const product = step_before(value);
    if (product == nullptr || product->op != Op::mul) return value;
    const Instruction* const factors = first_of(product, 1, Op::mul);
    const Instruction* const kept = first_of(first_of(factors, 0, Op::cast), 0, Op::less_equal);
    const Instruction* const uniform = first_of(kept, 1, Op::uniform);
    if (uniform == nullptr) return value;
    const double p = producers_.number(kept->inputs[0]);
    const bool matches = is_like(uniform->outputs[0], value) &&
                         is_like(product->inputs[0], value) && p > 0 &&
                         std::abs((producers_.number(factors->inputs[1]) * (1 - p)) - 1) < 1e-6;
    if (!matches) return value;
    found.uniform = uniform;
    found.dropout = p;
    return product->inputs[0];
  }

  // A finite number in place of minus infinity is not fused, since in a row that is masked whole it
  // would let a gradient through.
  std::optional<Id> before_mask(Id value, FoundAttention& found) const {
    const Instruction* const step = step_before(value);
    if (step == nullptr || (step->op != Op::add && step->op != Op::where)) return {};
    const std::span sides = std::span(step->inputs).last(2);
    for (const std::size_t i : {0, 1}) {
      const Id other = sides[1 - i];
      if (!is_like(sides[i], value)) continue;
      if (step->op == Op::where && producers_.number(other) != masked_score) continue;
      found.masks.push_back(step->op == Op::add ? FoundAttention::Mask{other}
                                                : FoundAttention::Mask{step->inputs[0], i == 1});
      return sides[i];
    }
    return {};
  }

  std::optional<Id> before_scale(Id value, FoundAttention& found) const {
    const Instruction* const step = step_before(value);
    if (step == nullptr || (step->op != Op::mul && step->op != Op::div)) return {};
    for (const std::size_t i : {0, 1}) {
      const double number = producers_.number(step->inputs[1 - i]);
      if (!std::isnormal(number) || (step->op == Op::div && i == 1)) continue;
      found.scale *= step->op == Op::div ? 1 / number : number;
      return step->inputs[i];
    }
    return {};
  }

  const Program& program_;
  Producers producers_;
  std::vector<int> reads_;
};

/// Appends fused attention, in place of the product `last`.
void append_attention(Program& program, const FoundAttention& found, const Instruction& last,
                      const Instruction* key_permute) {
  const auto append = [&](Op op, Attributes attributes, std::vector<Id> inputs) {
    return program.append({op, std::move(attributes), std::move(inputs), {}, last.source})
        .outputs[0];
  };
  const auto number = [&](double x) {
    return append(Op::full, {Shape(), DType::float32, x, std::int64_t{0}, Shape()}, {});
  };
  const std::size_t rank = program.specs[found.query].shape.rank();
  Integers axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (key_permute != nullptr) axes = Settings{key_permute->attributes}.integers(0);
  std::swap(axes[rank - 2], axes[rank - 1]);
  const Id source = key_permute != nullptr ? key_permute->inputs[0] : found.transposed_key;

  std::vector<Id> inputs{found.query, append(Op::permute, {axes}, {source}), last.inputs[1]};
  for (Id& id : inputs) {
    id = append(Op::reshape, {spliced(program.specs[id].shape, 0, 0, Integers(4 - rank, 1))}, {id});
  }
  std::optional<Id> bias;
  for (const auto& [value, hides_if] : std::views::reverse(found.masks)) {
    if (!hides_if) {
      bias = bias ? append(Op::add, {}, {*bias, value}) : value;
      continue;
    }
    std::vector<Id> sides{value, number(masked_score), bias ? *bias : number(0)};
    if (!*hides_if) std::swap(sides[1], sides[2]);
    bias = append(Op::where, {}, sides);
  }
  if (bias) inputs.push_back(*bias);
  std::int64_t stream = 0;
  if (found.uniform != nullptr) {
    inputs.push_back(found.uniform->inputs[0]);
    stream = Settings{found.uniform->attributes}.integer(2);
  }
  const Id out = append(internal_op::attention,
                        {found.scale, std::int64_t{0}, std::int64_t{bias ? 1 : 0}, std::int64_t{1},
                         found.dropout, stream},
                        inputs);
  program.instructions.push_back(
      {Op::reshape, {program.specs[last.outputs[0]].shape}, {out}, last.outputs, last.source});
}

}  // namespace

void fuse_attention(Program& program) {
  if (std::ranges::count(program.instructions, Op::matmul, &Instruction::op) < 2) return;
  const Program original = program;
  const AttentionFinder finder(original);
  const Producers producers(original);
  program.instructions.clear();
  for (const Instruction& instruction : original.instructions) {
    if (const std::optional<FoundAttention> found = finder.ending_with(instruction)) {
      append_attention(program, *found, instruction,
                       producers.of(found->transposed_key, Op::permute));
    } else {
      program.instructions.push_back(instruction);
    }
  }
}

}  // namespace weft::detail
