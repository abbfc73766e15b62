// A condition on free lengths, which a plan checks once their values are known.

#include <weft/functional.hpp>

#include "runtime/ops/helpers.hpp"

namespace weft {

using namespace detail;

Definition detail::define_check_length() {
  return {
      .name = "check_length",
      .fields = {{"length", Kind::shape}, {"least", Kind::integer}, {"most", Kind::integer}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        require(s.shape(0).rank() == 1, "needs one length, and got {}", s.shape(0));
        const Dim length = s.shape(0)[0];
        if (!length.is_fixed()) return {s.in(0)};
        constexpr std::string_view fault = "the model does not hold for the lengths of";
        require(length.factor() >= s.integer(1), "{} {}: it needs at least {} where they give {}",
                fault, s.in(0).shape, s.integer(1), length);
        require(length.factor() <= s.integer(2), "{} {}: it needs at most {} where they give {}",
                fault, s.in(0).shape, s.integer(2), length);
        return {s.in(0)};
      },
      .decompose = [](const Settings&, std::span<const Tensor> inputs) -> std::vector<Tensor> {
        return {reshape(inputs[0], inputs[0].shape())};
      },
  };
}

Tensor check_length(const Tensor& x, Dim length, std::int64_t least, std::int64_t most, Caller at) {
  return apply(Op::check_length, {x}, {Shape{length}, least, most}, at);
}

}  // namespace weft
