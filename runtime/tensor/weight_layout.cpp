#include "runtime/tensor/weight_layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <weft/error.hpp>

#include "runtime/base/text.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::detail {
namespace {

[[noreturn]] void refuse_spec(const std::string& name, const Spec& given, const Spec& wanted) {
  throw Error(fmt::format("\"{}\" is {}, and the model's is {}", printable(name), to_string(given),
                          to_string(wanted)));
}

void add_name(std::string& list, std::size_t& count, const std::string& name) {
  constexpr std::size_t most_named = 8;
  if (++count <= most_named)
    list += fmt::format("{}\"{}\"", count > 1 ? ", " : "", printable(name));
  if (count == most_named + 1) list += ", ...";
}

}  // namespace

WeightLayout WeightLayout::of(const Weights& weights) {
  WeightLayout layout;
  for (const auto& [name, tensor] : weights) {
    layout.names.push_back(name);
    layout.specs.push_back(spec_of(tensor));
  }
  return layout;
}

Weights WeightLayout::fit(const Weights& weights) const {
  std::string lacking;
  std::string extra;
  std::size_t lacking_count = 0;
  std::size_t extra_count = 0;
  for (const std::string& name : names) {
    if (!weights.contains(name)) add_name(lacking, lacking_count, name);
  }
  for (const auto& [name, tensor] : weights) {
    if (!std::ranges::binary_search(names, name)) add_name(extra, extra_count, name);
  }
  if (lacking_count + extra_count > 0) {
    throw Error(fmt::format(
        "the weights do not fit the model:{}{}{}", lacking.empty() ? "" : " they lack " + lacking,
        lacking.empty() || extra.empty() ? "" : ";", extra.empty() ? "" : " it has no " + extra));
  }
  const Untracked untracked;
  Weights fitted;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const Tensor& tensor = weights.at(names[i]);
    const Spec& given = spec_of(tensor);
    const auto is_real = [](DType dtype) { return is_floating(dtype) || is_half(dtype); };
    const bool converts = is_real(given.dtype) && is_real(specs[i].dtype);
    if (given.shape != specs[i].shape || (given.dtype != specs[i].dtype && !converts)) {
      refuse_spec(names[i], given, specs[i]);
    }
    fitted.emplace(names[i], snapshot(tensor).to(specs[i].dtype));
  }
  return fitted;
}

std::vector<Array> WeightLayout::flatten(const Weights& weights) const {
  std::vector<Array> arrays;
  for (const auto& [name, tensor] : fit(weights)) arrays.push_back(fetch(tensor));
  return arrays;
}

Weights WeightLayout::name(std::span<const Array> arrays) const {
  Weights weights;
  for (std::size_t i = 0; i < names.size(); ++i) weights.emplace(names[i], wrap(arrays[i]));
  return weights;
}

void WeightLayout::check(std::span<const Array> arrays) const {
  if (arrays.size() != specs.size()) {
    throw Error(
        fmt::format("there are {} tensors, and the model has {}", arrays.size(), specs.size()));
  }
  for (std::size_t i = 0; i < specs.size(); ++i) {
    if (arrays[i].spec != specs[i]) refuse_spec(names[i], arrays[i].spec, specs[i]);
  }
}

}  // namespace weft::detail
