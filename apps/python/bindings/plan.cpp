#include <fmt/core.h>

#include <weft/lora.hpp>
#include <weft/plan.hpp>

#include "apps/python/bindings/call.hpp"
#include "apps/python/bindings/module.hpp"
#include "apps/python/bindings/plan_call.hpp"

namespace weft::python {
namespace {

std::vector<Tensor> call_traced(nb::handle function, const std::vector<Tensor>& inputs) {
  const WithGil gil;
  const nb::object result = function(*nb::cast(inputs, nb::rv_policy::copy));
  if (nb::isinstance<Tensor>(result)) return {nb::cast<Tensor>(result)};
  if (std::vector<Tensor> several; nb::try_cast(result, several)) return several;
  fail(fmt::format("trace: the function must return Weft tensors, and not a {}",
                   nb::inst_name(result).c_str()));
}

void bind_port(nb::module_& module) {
  nb::class_<Port>(module, "Port", "An input or output of a plan.")
      .def(nb::init<std::string, Shape, DType>(), "name"_a, "shape"_a, "dtype"_a = DType::float32)
      .def_ro("name", &Port::name)
      .def_ro("shape", &Port::shape)
      .def_ro("dtype", &Port::dtype)
      .def("__repr__", [](const Port& port) {
        return nb::str("Port({!r}, {}, {})").format(to_text(port.name), port.shape, port.dtype);
      });
}

}  // namespace

std::vector<Tensor> arguments_for(const std::vector<Port>& ports, const nb::args& positional,
                                  const nb::kwargs& named) {
  nb::list given(positional);
  for (std::size_t i = given.size(); i < ports.size(); ++i) {
    const char* name = ports[i].name.c_str();
    if (!named.contains(name)) fail(fmt::format("the input \"{}\" is missing", name));
    given.append(named.attr("pop")(name));
  }
  for (const auto [name, value] : named) {
    fail(fmt::format("there is no input \"{}\", or it is given twice", nb::str(name).c_str()));
  }
  std::vector<Tensor> inputs;
  for (const nb::handle value : given) {
    inputs.push_back(nb::cast<Tensor>(nb::module_::import_("weft").attr("as_tensor")(value)));
  }
  return inputs;
}

nb::object one_or_tuple(const std::vector<Tensor>& outputs) {
  const nb::tuple all(nb::cast(outputs, nb::rv_policy::copy));
  return outputs.size() == 1 ? nb::object(all[0]) : nb::object(all);
}

Weights as_weights(nb::handle state_dict) {
  return nb::cast<Weights>(nb::module_::import_("weft._arrays").attr("as_tensors")(state_dict));
}

nb::object for_caller(const Weights& weights) {
  return nb::module_::import_("weft._arrays")
      .attr("for_caller")(nb::cast(weights, nb::rv_policy::copy));
}

void bind_plan(nb::module_& module) {
  bind_port(module);
  using Names = std::vector<std::string>;
  nb::class_<Plan>(module, "Plan",
                   "A function of tensors as data, with the values of its weights. Immutable.")
      .def_prop_ro("inputs", &Plan::inputs, nb::rv_policy::move)
      .def_prop_ro("outputs", &Plan::outputs, nb::rv_policy::move)
      .def("with_output_names", &Plan::with_output_names, "names"_a, Guard())
      .def("weights", &Plan::weights, Guard(), "The parameters and buffers, by name.")
      .def(
          "state_dict", [](const Plan& plan) { return for_caller(plan.state_dict()); },
          nb::sig("def state_dict(self) -> dict[str, typing.Any]"),
          "The same with a tied weight under each of its names, and as PyTorch tensors if PyTorch "
          "has been imported.")
      .def(
          "with_weights",
          [](const Plan& plan, nb::handle weights, const std::optional<Names>& keep) {
            const Weights values = as_weights(weights);
            const CallScope call;
            return keep ? plan.with_weights(values, *keep) : plan.with_weights(values);
          },
          "weights"_a, "keep"_a = nb::none(),
          "This plan with the values of a state dict. Weights that match the `keep` patterns stay.")
      .def("freeze", &Plan::freeze, "patterns"_a, Guard())
      .def("frozen_weights", &Plan::frozen_weights, Guard())
      .def(
          "run",
          [](const Plan& plan, const std::vector<Tensor>& inputs) { return plan.run(inputs); },
          "inputs"_a, Guard())
      .def(
          "__call__",
          [](const Plan& plan, const nb::args& positional, const nb::kwargs& named) {
            std::vector<Tensor> values = arguments_for(plan.inputs(), positional, named);
            {
              const CallScope call;
              values = plan.run(values);
            }
            return one_or_tuple(values);
          },
          nb::sig("def __call__(self, *args: object, **kwargs: object) -> typing.Any"),
          "Evaluates the plan. Gradients flow to the inputs, and not to the weights.")
      .def("gradient_report", &Plan::gradient_report, Guard(),
           "What backward from the outputs would report, in training. Computes nothing.")
      .def("fingerprint", &Plan::fingerprint, Guard())
      .def("save", &Plan::save, "file"_a, Guard())
      .def_static("load", &Plan::load, "file"_a, Guard())
      .def("__str__", printed<Plan>)
      .def("__repr__", [](const Plan& plan) {
        return nb::str("<weft.Plan {} -> {}>").format(plan.inputs(), plan.outputs());
      });

  module.def(
      "trace",
      [](nb::handle function, const std::vector<Port>& ports, const std::optional<Weights>& state) {
        const auto traced = [&](const std::vector<Tensor>& x) { return call_traced(function, x); };
        return trace(traced, ports, state.value_or(Weights()));
      },
      "function"_a, "ports"_a, "state"_a = nb::none(), Guard(),
      nb::sig("def trace(function: collections.abc.Callable[..., object], ports: "
              "collections.abc.Sequence[Port], state: collections.abc.Mapping[str, Tensor] | None "
              "= None) -> Plan"),
      "Records what `function` does to tensors. It is called with one tensor for each port, once "
      "for training and once for evaluation, and returns a tensor or several. Every parameter and "
      "buffer of `state` joins the plan, used or not; a key that is not its own name is a tied "
      "name.");
  module.def(
      "add_lora",
      [](const Plan& model, Names targets, std::int64_t rank, double alpha,
         const std::optional<Names>& train, double dropout, std::uint64_t seed) {
        return add_lora(model,
                        {rank, alpha, std::move(targets), train.value_or(Names()), dropout, seed});
      },
      "model"_a, "targets"_a, nb::kw_only(), "rank"_a = LoraOptions().rank,
      "alpha"_a = LoraOptions().alpha, "train"_a = nb::none(), "dropout"_a = 0.0, "seed"_a = 0,
      Guard(), "The model with an adapter on each target, and all else frozen but `train`.");
  module.def("merge_lora", merge_lora, "model"_a, Guard());
  module.def("save_adapter", save_adapter, "folder"_a, "model"_a, Guard());
  module.def("traces_training", traces_training,
             "None unless this thread is tracing. Otherwise whether it traces the training mode.");
}

}  // namespace weft::python
