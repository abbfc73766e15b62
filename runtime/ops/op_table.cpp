#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "runtime/ops/helpers.hpp"
#include "runtime/ops/internal_ops.hpp"

namespace weft::detail {
namespace {

// Built on first use and never destroyed, so that the constructors and destructors of static
// objects may call ops.
const std::vector<Definition>& table() {
  static const auto* const definitions = [] {
    auto* all = new std::vector<Definition>;
    while (auto next = define(static_cast<Op>(all->size()))) all->push_back(std::move(*next));
    return all;
  }();
  return *definitions;
}

/// Null for a number that this build does not know.
const Definition* find_definition(Op op) {
  const auto number = static_cast<std::size_t>(op);
  if (number < table().size()) return &table()[number];
  static const auto* const internal = new std::vector<Definition>(define_internal_ops());
  const std::size_t index = number - internal_op::first;
  return index < internal->size() ? &(*internal)[index] : nullptr;
}

void check_form(const Definition& op, const Attributes& attributes, std::size_t inputs) {
  require(inputs >= op.min_inputs, "needs at least {} inputs, and got {}", op.min_inputs, inputs);
  require(inputs <= op.max_inputs, "takes at most {} inputs, and got {}", op.max_inputs, inputs);
  require(attributes.size() == op.fields.size(), "takes {} attributes, and got {}",
          op.fields.size(), attributes.size());
  for (std::size_t i = 0; i < attributes.size(); ++i) {
    require(attributes[i].index() == static_cast<std::size_t>(op.fields[i].kind),
            "the attribute {} is of the wrong kind", op.fields[i].name);
  }
}

/// Whether the op only moves, converts or passes on elements, so that it takes the storage types.
bool takes_storage_types(Op op) {
  static constexpr std::array ops{Op::send,        Op::receive, Op::commit,    Op::detach,
                                  Op::cast,        Op::reshape, Op::permute,   Op::broadcast,
                                  Op::slice,       Op::narrow,  Op::split,     Op::cat,
                                  Op::checkpoint,  Op::gather,  Op::embedding, Op::custom_function,
                                  Op::check_length};
  return std::ranges::count(ops, op) > 0;
}

void check_storage_type(Op op, const Spec& spec) {
  if (!is_half(spec.dtype)) return;
  require(takes_storage_types(op),
          "{} is a storage type; compute in float32, and convert with to()", spec.dtype);
}

}  // namespace

std::size_t op_count() {
  return table().size();
}

const Definition& definition(Op op) {
  if (const Definition* entry = find_definition(op)) return *entry;
  throw Error(
      fmt::format("op number {} is unknown to this version of Weft", static_cast<std::size_t>(op)));
}

std::vector<Spec> infer(Op op, const Attributes& attributes, std::span<const Spec* const> inputs) {
  const Definition& entry = definition(op);
  try {
    check_form(entry, attributes, inputs.size());
    for (const Spec* input : inputs) check_storage_type(op, *input);
    std::vector<Spec> outputs = entry.infer({{attributes}, inputs});
    for (const Spec& output : outputs) {
      output.check();
      check_storage_type(op, output);
    }
    return outputs;
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", entry.name, error.what()));
  }
}

void* Run::allocate(std::size_t i) const {
  if (!outputs[i].memory) outputs[i].memory = backend.allocate(out(i).bytes());
  return outputs[i].data();
}

void* Run::reuse_or_allocate() const {
  for (std::size_t i = 0; i < inputs.size() && !outputs[0].memory; ++i) {
    if (can_overwrite(i) && in(i).spec == out()) {
      outputs[0].memory = in(i).memory;
      return outputs[0].data();
    }
  }
  return allocate();
}

}  // namespace weft::detail

std::string_view weft::to_string(Op op) {
  const detail::Definition* const entry = detail::find_definition(op);
  return entry != nullptr ? entry->name : "unknown";
}
