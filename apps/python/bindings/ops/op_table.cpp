#include "apps/python/bindings/ops/op_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <weft/fixed_random.hpp>

namespace weft::python {

std::size_t choose(std::string_view argument, std::string_view value,
                   std::initializer_list<std::string_view> choices) {
  const auto* found = std::ranges::find(choices, value);
  if (found != choices.end()) return static_cast<std::size_t>(found - choices.begin());
  fail(fmt::format("`{}` is one of \"{}\", and not \"{}\"", argument, fmt::join(choices, "\", \""),
                   value));
}

void bind_ops(nb::module_& module, TensorClass& tensor) {
  OpTable ops(module, tensor);
  bind_creation(ops);
  bind_elementwise(ops);
  bind_layout(ops);
  bind_index_ops(ops);
  bind_reductions(ops);
  bind_layers(ops);
  bind_losses(ops);
  ops.function("_with_fixed_random", with_fixed_random, "plan"_a, "uniform"_a);
  // Last, since in the type stubs these hide Python's `float` and `bool` from what follows them.
  ops.only_method("long", [](In x) { return x.to(DType::int64); });
  ops.only_method("double", [](In x) { return x.to(DType::float64); });
  ops.only_method("float", [](In x) { return x.to(DType::float32); });
  ops.only_method("bool", [](In x) { return x.to(DType::boolean); });
}

}  // namespace weft::python
