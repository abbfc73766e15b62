// Ops that involve another place or a node's state. They have no kernel: the code that runs the
// program carries them out.

#include "runtime/ir/commit.hpp"
#include "runtime/ops/helpers.hpp"

namespace weft::detail {
namespace {

using Kind = Definition::Kind;

}  // namespace

Definition define_send() {
  return {
      .name = "send",
      .fields = {{"transfer", Kind::integer}},
      .infer = [](const Signature&) { return std::vector<Spec>(); },
  };
}

Definition define_receive() {
  return {
      .name = "receive",
      .min_inputs = 0,
      .fields = {{"transfer", Kind::integer}, {"dtype", Kind::dtype}, {"shape", Kind::shape}},
      .infer = [](const Signature& s) { return std::vector<Spec>{{s.dtype(1), s.shape(2)}}; },
  };
}

// call(x, weights, [plan], [labels]) runs a plan as one function on a node. If the node serves the
// model, `weights` is an empty placeholder. If the driver has uploaded the plan, `weights` holds
// the plan's parameters, concatenated. The results are the plan's output, and a placeholder for the
// values saved for backward.
Definition define_call() {
  return {
      .name = "call",
      .min_inputs = 2,
      .max_inputs = 4,
      .fields = {{"model", Kind::integer},
                 {"training", Kind::integer},
                 {"keep", Kind::integer},
                 {"dtype", Kind::dtype},
                 {"shape", Kind::shape}},
      .infer =
          [](const Signature& s) {
            return std::vector<Spec>{{s.dtype(3), s.shape(4)}, {DType::uint8, {0}}};
          },
      .keeps = Definition::Keeps::outputs,
  };
}

// call_grad(gradient of the output, placeholder for the saved values) gives the gradients of call's
// first two inputs.
Definition define_call_grad() {
  return {
      .name = "call_grad",
      .min_inputs = 2,
      .fields = {{"dtype", Kind::dtype},
                 {"shape", Kind::shape},
                 {"of_input", Kind::integer},
                 {"of_weights", Kind::integer},
                 {"weights", Kind::shape}},
      .infer =
          [](const Signature& s) {
            return std::vector<Spec>{{s.dtype(0), s.shape(1)}, {DType::float32, s.shape(4)}};
          },
  };
}

// commit(new values, old values, conditions) gives the new values, or the old ones if a new value
// or a condition has failed. See Commit.
Definition define_commit() {
  return {
      .name = "commit",
      .max_inputs = Definition::any_number,
      .fields = {{"count", Kind::integer}, {"step", Kind::integer}},
      .infer =
          [](const Signature& s) {
            const auto count = static_cast<std::size_t>(s.integer(0));
            require(count <= s.inputs.size() / 2, "{} inputs are too few for {} pairs",
                    s.inputs.size(), s.integer(0));
            std::vector<Spec> outputs;
            outputs.reserve(count);
            for (std::size_t i = 0; i < count; ++i) outputs.push_back(s.in(i));
            return count > 0 ? outputs : std::vector{Commit::token_spec()};
          },
  };
}

}  // namespace weft::detail
