// Sorting. The op gives positions, and a gather then takes the values and carries their gradient.

#include <weft/functional.hpp>

#include "runtime/ops/helpers.hpp"

namespace weft {

using namespace detail;

Definition detail::define_argsort() {
  return {
      .name = "argsort",
      .fields = {{"axis", Kind::integer}, {"descending", Kind::integer}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        require_axis(s.integer(0), s.in(0).shape);
        require_flag(s.integer(1));
        return {{DType::int64, s.in(0).shape}};
      },
      .run =
          [](const Run& r) {
            const Spec& x = r.in(0).spec;
            r.backend.launch(kernels::Argsort{
                x.dtype, axis_of(x.shape, r.integer(0), r.integer(0) + 1), r.integer(1) != 0,
                r.in(0).data(), static_cast<std::int64_t*>(r.allocate())});
          },
  };
}

Tensor argsort(const Tensor& x, std::int64_t axis, bool descending, Caller at) {
  axis = Check{"argsort", at}.axis(axis, x.shape());
  return apply(Op::argsort, {x}, {axis, std::int64_t{descending ? 1 : 0}}, at);
}

Sorted sort(const Tensor& x, std::int64_t axis, bool descending, Caller at) {
  const Tensor indices = argsort(x, Check{"sort", at}.axis(axis, x.shape()), descending, at);
  return {gather(x, axis, indices, at), indices};
}

Sorted topk(const Tensor& x, Dim k, std::int64_t axis, bool largest, Caller at) {
  const Frame frame(at);
  const Check check{"topk", at};
  axis = check.axis(axis, x.shape());
  const Dim length = x.size(axis);
  check(k.factor() >= 0 && (!k.is_fixed() || !length.is_fixed() || k.factor() <= length.factor()),
        "axis {} of {} does not have {} elements", axis, x.shape(), k);
  const Tensor indices = first_along(argsort(x, axis, largest), axis, k);
  return {gather(x, axis, indices), indices};
}

}  // namespace weft
