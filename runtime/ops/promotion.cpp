#include "runtime/ops/promotion.hpp"

#include <algorithm>
#include <array>

#include "runtime/ops/helpers.hpp"

namespace weft::detail {
namespace {

int category(DType dtype) {
  if (is_floating(dtype)) return 2;
  return dtype == DType::boolean ? 0 : 1;
}

int precedence(const Operand& operand) {
  const auto* tensor = std::get_if<Tensor>(&operand.value);
  if (tensor == nullptr) return 0;
  return tensor->rank() == 0 ? 1 : 2;
}

}  // namespace

DType wider(DType a, DType b) {
  if (a != b && (is_half(a) || is_half(b))) {
    return a == DType::float64 || b == DType::float64 ? DType::float64 : DType::float32;
  }
  static constexpr std::array order{DType::boolean, DType::uint8, DType::int64, DType::float32,
                                    DType::float64};
  return std::ranges::find(order, a) < std::ranges::find(order, b) ? b : a;
}

DType type_of(const Operand& operand) {
  if (const auto* tensor = std::get_if<Tensor>(&operand.value)) {
    return is_half(tensor->dtype()) ? DType::float32 : tensor->dtype();
  }
  const auto& number = std::get<Scalar>(operand.value);
  if (std::holds_alternative<bool>(number)) return DType::boolean;
  return std::holds_alternative<double>(number) ? DType::float32 : DType::int64;
}

DType result_type(const Operand& a, const Operand& b) {
  const DType first = type_of(a);
  const DType second = type_of(b);
  if (category(first) != category(second) || precedence(a) == precedence(b)) {
    return wider(first, second);
  }
  return precedence(a) > precedence(b) ? first : second;
}

Tensor as_tensor(const Operand& operand, DType dtype, const Place& place, Caller at) {
  if (const auto* tensor = std::get_if<Tensor>(&operand.value)) return tensor->to(dtype, at);
  return constant({}, std::get<Scalar>(operand.value), dtype, place, at);
}

}  // namespace weft::detail
