#include "runtime/train/length_groups.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <weft/fixed_random.hpp>
#include <weft/ops.hpp>

#include "runtime/data/token_rows.hpp"
#include "runtime/ops/helpers.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::detail {
namespace {

/// How many rows, spread over the dataset, verify() chooses its two from.
constexpr std::int64_t sampled_rows = 16;
/// Of an output's largest element. Rounding gives about a tenth of it.
constexpr double padding_tolerance = 2e-5;

/// A group reads all the weights once more, and its shape must usually be compiled.
std::int64_t overhead_in_tokens(const Program& program) {
  constexpr double tokens_per_read = 24;
  constexpr double products_per_compiled_instruction = 500'000;
  double products_per_token = 1;
  for (const Instruction& step : program.instructions) {
    if (step.op != Op::linear && step.op != Op::matmul) continue;
    const Spec& weight = program.specs[step.inputs[1]];
    if (weight.shape.is_fixed()) products_per_token += static_cast<double>(weight.count());
  }
  const auto instructions = static_cast<double>(program.instructions.size());
  return std::llround(tokens_per_read +
                      (instructions * products_per_compiled_instruction / products_per_token));
}

/// Numbers from 0 to 1, the same in each call.
Tensor made_up(const Spec& spec, std::size_t stream) {
  return apply(Op::uniform, {zeros({}, DType::int64)},
               {spec.shape, spec.dtype, static_cast<std::int64_t>(stream)});
}

/// The part of a batch's output that belongs to some of its rows, whose own output has `shape`.
Tensor output_of_rows(Tensor all, const std::vector<std::int64_t>& rows, const Shape& shape) {
  if (all.rank() == 0) return all;
  if (all.size(0) != shape[0]) all = index_select(all, 0, tensor(rows, {rows.size()}));
  for (std::int64_t axis = 1; axis < rank_of(shape); ++axis) {
    if (all.size(axis) != shape[axis]) all = slice(all, axis, 0, shape[axis]);
  }
  return all;
}

/// The model's weights, with a little noise on the trained ones. Otherwise a layer that starts at
/// zero would hide what comes before it.
std::vector<Tensor> disturbed_weights(const PlanData& model, std::span<const Array> trained) {
  const std::vector<bool> frozen = model.frozen();
  std::vector<Tensor> weights;
  auto next = trained.begin();
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    Tensor& weight = weights.emplace_back(wrap(frozen[i] ? model.weights[i].value : *next++));
    if (frozen[i]) continue;
    weight = weight + (made_up(spec_of(weight), i) - 0.5) * 0.02;
  }
  return weights;
}

bool is_close(const Tensor& a, const Tensor& b) {
  const auto largest = [](const Tensor& x) { return amax(abs(x.to(DType::float64))).item(); };
  return a.shape() == b.shape() && largest(a - b) <= padding_tolerance * largest(a);
}

}  // namespace

std::vector<std::size_t> cheapest_groups(std::span<const std::int64_t> lengths,
                                         std::int64_t overhead) {
  /// The cheapest way to group the rows before `end`.
  struct Prefix {
    std::size_t end = 0;
    std::int64_t cost = 0;
    std::size_t before = 0;  ///< The prefix that ends where its last group starts.
  };
  std::vector<Prefix> prefixes(1);
  for (std::size_t end = 1; end <= lengths.size(); ++end) {
    if (end < lengths.size() && lengths[end] == lengths[end - 1]) continue;
    Prefix best{end};
    for (std::size_t i = 0; i < prefixes.size(); ++i) {
      const auto rows = static_cast<std::int64_t>(end - prefixes[i].end);
      const std::int64_t cost = prefixes[i].cost + (rows * lengths[end - 1]) + overhead;
      if (i == 0 || cost < best.cost) best = {end, cost, i};
    }
    prefixes.push_back(best);
  }
  std::vector<std::size_t> ends;
  for (std::size_t i = prefixes.size() - 1; i > 0; i = prefixes[i].before) {
    ends.insert(ends.begin(), prefixes[i].end);
  }
  return ends;
}

LengthGroups::LengthGroups(const Plan& model, const Plan& fraction)
    : model_(with_fixed_random(model, 0.99)),
      fraction_(with_fixed_random(fraction, 0.99)),
      overhead_(overhead_in_tokens(model.data().training)) {}

std::optional<LengthGroups> LengthGroups::of(const Plan& model_plan, const Plan& fraction) {
  const PlanData& model = model_plan.data();
  const PlanData& loss = fraction.data();
  const auto mask = static_cast<std::size_t>(std::ranges::find(model.input_names, data::mask_name) -
                                             model.input_names.begin());
  if (mask == model.input_names.size() || model.input(mask).shape.rank() != 2) return {};
  const Dim length = model.input(mask).shape[1];
  if (length.is_fixed() || pairs_rows(loss.training)) return {};
  auto comparisons = check_uniform_rows(model.training, model.input_names.size(), mask);
  if (!comparisons) return {};
  const std::vector<bool> frozen = model.frozen();
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    if (!frozen[i] && model.weights[i].role == Leaf::Role::buffer) return {};
  }

  std::vector<Shape> ports;
  for (const Port& port : model_plan.inputs()) ports.push_back(port.shape);
  Lengths of_loss;
  for (std::size_t i = 0; i < loss.input_names.size(); ++i) {
    if (i < model.output_count()) {
      bind_lengths(loss.input(i).shape, model.output(i).shape, of_loss);
      continue;
    }
    // A length that only the labels have is not the model's, even if it has the same name.
    std::set<std::string> names;
    collect_names(loss.input(i).shape, names);
    const bool is_bound = std::ranges::all_of(names, [&](auto& n) { return of_loss.contains(n); });
    ports.push_back(is_bound ? substitute(loss.input(i).shape, of_loss) : Shape());
  }
  LengthGroups groups(model_plan, fraction);
  groups.mask_ = mask;
  groups.comparisons_ = std::move(*comparisons);
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (ports[i] == Shape{batch, length}) groups.sequences_.push_back({i});
  }
  return groups;
}

// A row ends where all its sequences go on with nothing but padding, so that no label is cut off.
// A row keeps all its padding unless its mask is ones and then zeros, since a query whose keys are
// all masked may attend to the padding.
std::vector<std::int64_t> LengthGroups::row_lengths(const Batch& whole) const {
  const Tensor positions = arange(whole[mask_].size(1)) + 1;
  Tensor lengths = ones({whole[mask_].size(0)}, DType::int64);
  for (const auto& [position, padding] : sequences_) {
    const Tensor is_token = ne(whole[position].to(DType::float64), padding);
    lengths = maximum(lengths, amax(where(is_token, positions, 0), 1));
  }
  const Tensor mask = whole[mask_].to(DType::float64);
  const Tensor count = sum(ne(mask, 0), 1, true);
  const Tensor faults = sum(ne(mask, le(positions, maximum(count, 1)).to(DType::float64)), 1);
  return where(eq(faults, 0), lengths, mask.size(1)).values<std::int64_t>();
}

LengthGroups::Batch LengthGroups::group_of(const Batch& whole, const Part& part) const {
  const auto& [rows, length] = part;
  Batch group;
  const Tensor indices = tensor(rows, {rows.size()});
  for (const Tensor& all : whole) group.push_back(index_select(all, 0, indices));
  for (const Sequence& sequence : sequences_) {
    group[sequence.position] = slice(group[sequence.position], 1, 0, length);
  }
  return group;
}

std::vector<LengthGroups::Batch> LengthGroups::split(const Batch& whole, const Feed& feed) const {
  const Shape shape = whole[mask_].shape();
  const auto fits = [&](const Sequence& own) { return whole[own.position].shape() == shape; };
  if (shape.numel() == Dim(0) || !std::ranges::all_of(sequences_, fits)) return {};
  std::vector<std::int64_t> lengths = row_lengths(whole);
  std::vector<std::int64_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::int64_t row) { return lengths[row]; });
  std::ranges::sort(lengths);

  const std::vector<std::size_t> ends = cheapest_groups(lengths, overhead_);
  if (ends.size() == 1 && shape[0].factor() * (shape[1].factor() - lengths.back()) <= overhead_) {
    return {};
  }
  std::vector<Part> parts;
  auto first = order.begin();
  for (const std::size_t end : ends) {
    const auto last = order.begin() + static_cast<std::ptrdiff_t>(end);
    parts.push_back({{std::exchange(first, last), last}, lengths[end - 1]});
  }
  std::vector<Batch> groups;
  groups.reserve(parts.size());
  for (const Part& part : parts) groups.push_back(group_of(whole, part));
  if (!losses_add_up(whole, parts, groups, feed)) return {};
  return groups;
}

// It uses the batch's own labels, since they may decide the loss's terms, and made-up outputs.
bool LengthGroups::losses_add_up(const Batch& whole, std::span<const Part> parts,
                                 std::span<const Batch> groups, const Feed& feed) const {
  const PlanData& model = model_.data();
  const PlanData& loss = fraction_.data();
  std::vector<Tensor> outputs;
  // The loss times its denominator, its numerator and its denominator. The whole batch comes first.
  const auto terms_of = [&](const Batch& group, const Part* part) {
    const Feed::Batch fed = feed.convert(group);
    std::vector<Tensor> inputs;
    for (std::size_t i = 0; i < model.output_count(); ++i) {
      const Shape shape = substitute(model.output(i).shape, fed.lengths.model);
      inputs.push_back(part != nullptr
                           ? output_of_rows(outputs[i], part->rows, shape)
                           : outputs.emplace_back(made_up({model.output(i).dtype, shape}, i)));
    }
    inputs.insert(inputs.end(), fed.labels.begin(), fed.labels.end());
    const auto weight = [](const PlanData::Weight& own) { return made_up(own.value.spec, 0); };
    std::vector<Tensor> terms =
        invoke(loss, loss.training, inputs, weight, wrap, zeros({}, DType::int64));
    terms[0] = reshape(terms[0], {}).to(DType::float64) * terms[2];
    return terms;
  };
  try {
    const std::vector<Tensor> expected = terms_of(whole, nullptr);
    std::vector<Tensor> sums(expected.size(), zeros({}, DType::float64));
    for (std::size_t k = 0; k < parts.size(); ++k) {
      const std::vector<Tensor> own = terms_of(groups[k], &parts[k]);
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = sums[i] + own[i];
    }
    return std::ranges::equal(expected, sums, is_close);
  } catch (const Error&) {
    return false;  // The loss may need longer rows. The step reports other faults.
  }
}

bool LengthGroups::verify(const RowSource& rows, const Feed& feed, std::span<const Array> weights) {
  std::vector<std::int64_t> numbers(std::min(rows.size(), sampled_rows));
  for (std::int64_t i = 0; i < std::ssize(numbers); ++i) {
    numbers[i] = i * (rows.size() / std::ssize(numbers));
  }
  try {
    const Batch sample = feed.select(rows.take(numbers));
    const Tensor counts = sum(ne(sample[mask_], 0), 1);
    const auto shortest =
        argmax(-where(eq(counts, 0), amax(counts), counts), 0).item<std::int64_t>();
    for (auto& [position, padding] : sequences_) {
      padding = select(select(sample[position], 0, shortest), 0, -1).to(DType::float64).item();
    }
    // A comparison with the padding only finds the mask again.
    for (const TokenComparison& comparison : comparisons_) {
      const auto own = std::ranges::find(sequences_, comparison.input, &Sequence::position);
      if (own == sequences_.end() || own->padding != static_cast<double>(comparison.number)) {
        return false;
      }
    }
    const bool pads_right = select(select(sample[mask_], 0, shortest), 0, -1).item() == 0;
    const auto longest = argmax(counts, 0).item<std::int64_t>();
    return pads_right && shortest != longest &&
           padding_changes_nothing(sample, {shortest, longest}, feed, weights);
  } catch (const Error&) {
    return false;  // The model may need more or longer rows. The step reports other faults.
  }
}

bool LengthGroups::padding_changes_nothing(const Batch& whole,
                                           const std::vector<std::int64_t>& rows, const Feed& feed,
                                           std::span<const Array> weights) const {
  const PlanData& model = model_.data();
  const std::vector<Tensor> disturbed = disturbed_weights(model, weights);
  const auto outputs_of = [&](const Part& part) {
    const auto weight = [&](const auto& own) { return disturbed[model.find(own.name).value()]; };
    return invoke(model, model.training, feed.convert(group_of(whole, part)).inputs, weight, wrap,
                  zeros({}, DType::int64));
  };

  const std::vector<std::int64_t> lengths = row_lengths(whole);
  if (lengths[rows[0]] >= lengths[rows[1]]) return false;
  const std::vector<Tensor> together = outputs_of({rows, lengths[rows[1]]});
  for (std::int64_t i = 0; i < 2; ++i) {
    const std::vector<Tensor> alone = outputs_of({{rows[i]}, lengths[rows[i]]});
    for (std::size_t k = 0; k < model.output_count(); ++k) {
      if (!is_close(output_of_rows(together[k], {i}, alone[k].shape()), alone[k])) return false;
    }
  }
  return true;
}

}  // namespace weft::detail
