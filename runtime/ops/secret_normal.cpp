#include "runtime/ops/helpers.hpp"
#include "runtime/ops/internal_ops.hpp"

namespace weft::detail {

// Standard normal numbers in float64, from a secret key of int64[4]. Each use of one key needs a
// stream of its own.
Definition define_secret_normal() {
  return {
      .name = "secret_normal",
      .fields = {{"shape", Kind::shape}, {"stream", Kind::integer}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        return {{DType::float64, s.shape(0)}};
      },
      .run =
          [](const Run& r) {
            r.backend.launch(kernels::SecretNormal{r.out().count(), r.in(0).data<std::int64_t>(),
                                                   static_cast<std::uint64_t>(r.integer(1)),
                                                   static_cast<double*>(r.allocate())});
          },
  };
}

}  // namespace weft::detail
