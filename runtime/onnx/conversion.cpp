#include "runtime/onnx/conversion.hpp"

#include <algorithm>

namespace weft::onnx {

Value Value::of(const Dims& integers, const Shape& shape) {
  Integers factors;
  factors.reserve(integers.size());
  for (const Dim& dim : integers) factors.push_back(dim.factor());
  const Tensor numbers = weft::tensor(factors, shape);
  if (std::ranges::all_of(integers, &Dim::is_fixed)) return {numbers, Kind::constant};
  return {numbers, Kind::lengths, integers};
}

Dims Value::dims() const {
  if (kind == Kind::lengths) return lengths;
  require(tensor.dtype() == DType::int64, "needs integers, and got {}", tensor.dtype());
  const Eagerly eagerly;
  const Integers numbers = tensor.values<std::int64_t>();
  return {numbers.begin(), numbers.end()};
}

const Value& Conversion::value(std::size_t i) const {
  require(has(i), "input {} is missing, or is not a tensor", i + 1);
  return inputs[i];
}

Tensor Conversion::in(std::size_t i) const {
  const Value& input = value(i);
  if (input.kind != Value::Kind::lengths) return input.tensor;
  std::vector<Tensor> numbers;
  numbers.reserve(input.lengths.size());
  for (const Dim& length : input.lengths) numbers.push_back(full({1}, length, DType::int64));
  return shaped(cat(numbers), input.tensor.shape());
}

std::optional<Tensor> Conversion::maybe(std::size_t i) const {
  return has(i) ? std::optional(in(i)) : std::nullopt;
}

std::vector<Tensor> Conversion::all() const {
  std::vector<Tensor> tensors{in(0)};
  while (tensors.size() < inputs.size()) tensors.push_back(in(tensors.size()));
  return tensors;
}

bool Conversion::wants(std::size_t output) const {
  return output < node.outputs.size() && !node.outputs[output].empty();
}

const Value& Conversion::setting(std::size_t i) const {
  constexpr std::int64_t longest = 1024;
  const Value& input = value(i);
  require(input.kind != Value::Kind::computed,
          "\"{}\" must be a constant, or follow from the shapes of the inputs", node.inputs[i]);
  require(input.tensor.numel() <= longest, "\"{}\" is too long for a setting", node.inputs[i]);
  return input;
}

const Value& Conversion::constant(std::size_t i) const {
  const Value& input = setting(i);
  require(input.kind == Value::Kind::constant,
          "\"{}\" may not depend on the batch size, or on another free length", node.inputs[i]);
  return input;
}

Integers Conversion::integers(std::size_t i) const {
  const Dims numbers = constant(i).dims();
  return {numbers.begin(), numbers.end()};
}

double Conversion::number(std::size_t i) const {
  const Eagerly eagerly;
  return constant(i).tensor.item();
}

Integers Conversion::integers(std::size_t i, const std::string& name) {
  return has(i) ? integers(i) : find<Integers>(name).value_or(Integers());
}

std::int64_t Conversion::integer(const std::string& name, std::optional<std::int64_t> otherwise) {
  if (const auto given = find<std::int64_t>(name)) return *given;
  require(otherwise.has_value(), "the attribute {} is missing", name);
  return *otherwise;
}

bool Conversion::flag(const std::string& name, bool otherwise) {
  return integer(name, otherwise ? 1 : 0) != 0;
}

double Conversion::real(const std::string& name, double otherwise) {
  return find<double>(name).value_or(otherwise);
}

std::string Conversion::text(const std::string& name, const std::string& otherwise) {
  return find<std::string>(name).value_or(otherwise);
}

std::int64_t Conversion::axis(std::optional<std::int64_t> otherwise) {
  return from_front(integer("axis", otherwise), rank_of(value(0).tensor.shape()));
}

void Conversion::check_attributes() const {
  for (const auto& [name, attribute] : node.attributes) {
    support(seen_.contains(name), "the attribute " + name);
  }
}

void support(bool ok, std::string_view what) {
  require(ok, "{} is not supported", what);
}

std::int64_t from_front(std::int64_t axis, std::int64_t rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for {} axes", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Integers from_front(Integers axes, std::int64_t rank) {
  for (std::int64_t& axis : axes) axis = from_front(axis, rank);
  std::ranges::sort(axes);
  require(std::ranges::adjacent_find(axes) == axes.end(), "an axis is named twice");
  return axes;
}

Tensor positions(const Conversion& s, std::int64_t axis) {
  const Tensor index = s.in(1);
  require(index.dtype() == DType::int64, "the indices must be integers");
  return where(lt(index, 0), index + s.in().size(axis), index);
}

Shape shape_from(const Dims& dims) {
  Shape shape;
  for (const Dim& dim : dims) shape.push_back(dim);
  return shape;
}

}  // namespace weft::onnx
