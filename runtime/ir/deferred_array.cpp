#include "runtime/ir/deferred_array.hpp"

#include <utility>

namespace weft::detail {
namespace {

/// The deleter of a deferred array's memory, which is one unused byte.
struct HoldsInitializer {
  Subprogram initializer;

  void operator()(std::byte* unused) const { std::default_delete<std::byte>()(unused); }
};

}  // namespace

Array deferred_array(Program initializer) {
  const Spec spec = initializer.specs[initializer.outputs[0]];
  const HoldsInitializer deleter{std::make_shared<const Program>(std::move(initializer))};
  return {spec, {new std::byte, deleter}};
}

Subprogram initializer_of(const Array& array) {
  const auto* deleter = std::get_deleter<HoldsInitializer>(array.memory);
  return deleter != nullptr ? deleter->initializer : nullptr;
}

}  // namespace weft::detail
