#include <weft/files.hpp>
#include <weft/optim.hpp>
#include <weft/plan_module.hpp>

#include "apps/python/bindings/driver/handles.hpp"
#include "apps/python/bindings/module.hpp"
#include "apps/python/bindings/plan_call.hpp"

namespace weft::python {
namespace {

using nn::Module;
using nn::PlanModule;

std::vector<std::pair<std::string, Tensor>> with_names(const std::vector<Tensor>& tensors) {
  std::vector<std::pair<std::string, Tensor>> named;
  named.reserve(tensors.size());
  for (const Tensor& tensor : tensors) named.emplace_back(tensor.name(), tensor);
  return named;
}

void bind_module(nb::module_& module) {
  nb::class_<Module>(module, "Module", "Named parameters and buffers, and a function of them.")
      .def("parameters", &Module::parameters)
      .def("buffers", &Module::buffers)
      .def("named_parameters", [](const Module& m) { return with_names(m.parameters()); })
      .def("named_buffers", [](const Module& m) { return with_names(m.buffers()); })
      .def(
          "state_dict", [](const Module& m) { return for_caller(m.state_dict()); },
          nb::sig("def state_dict(self) -> dict[str, typing.Any]"),
          "The weights by name, as PyTorch tensors if PyTorch has been imported.")
      .def(
          "load_state_dict",
          [](Module& m, nb::handle state_dict, const std::optional<Where>& device) {
            const Weights weights = as_weights(state_dict);
            const CallScope call;
            device ? m.load_state_dict(weights, device->place()) : m.load_state_dict(weights);
          },
          "state_dict"_a, "device"_a = nb::none(),
          "Strict. If a name or a shape differs, nothing changes. With `device`, the module also "
          "moves there, even from a node that is lost.")
      .def(
          "to", [](Module& m, const Where& device) -> Module& { return m.to(device.place()); },
          "device"_a, nb::rv_policy::none, Guard(),
          nb::sig("def to(self, device: Place | str) -> typing.Self"),
          "Moves the parameters, their gradients and the buffers. Waits.")
      .def(
          "train",
          [](Module& m, bool mode) -> Module& {
            m.train(mode);
            return m;
          },
          "mode"_a = true, nb::rv_policy::none,
          nb::sig("def train(self, mode: bool = True) -> typing.Self"))
      .def(
          "eval",
          [](Module& m) -> Module& {
            m.eval();
            return m;
          },
          nb::rv_policy::none, nb::sig("def eval(self) -> typing.Self"))
      .def_prop_ro("training", &Module::is_training)
      .def("zero_grad", &Module::zero_grad, Guard());
}

template <class Model>
void make_remote(RemoteModule* made, const NodePlace& node, const Model& model) {
  new (made) RemoteModule(node.handle, model);
}

void bind_plan_modules(nb::module_& module) {
  nb::class_<PlanModule, Module>(module, "PlanModule", "A plan as a module that can be trained.")
      .def(nb::init<const Plan&>(), "plan"_a, Guard())
      .def(
          "__call__",
          [](PlanModule& m, const nb::args& positional, const nb::kwargs& named) {
            std::vector<Tensor> values = arguments_for(m.inputs(), positional, named);
            {
              const CallScope call;
              values = m.run(values);
            }
            return one_or_tuple(values);
          },
          nb::sig("def __call__(self, *args: object, **kwargs: object) -> typing.Any"))
      .def("plan", &PlanModule::plan, Guard(), "The plan with the current weights.");

  nb::class_<RemoteModule, Module>(module, "RemoteModule",
                                   "A model that a node serves, or a plan that runs there whole.")
      .def("__init__", make_remote<std::string>, "node"_a, "model"_a, Guard())
      .def("__init__", make_remote<Plan>, "node"_a, "model"_a, Guard())
      .def(
          "__call__",
          [](RemoteModule& m, const Tensor& x, const std::optional<Tensor>& labels) {
            return labels ? m(x, *labels) : m(x);
          },
          "input"_a, "labels"_a = nb::none(), Guard())
      .def("plan", &RemoteModule::plan, Guard());
}

/// weft/optim.py has the public classes.
void bind_optimizers(nb::module_& module) {
  using namespace optim;
  using Tensors = std::vector<Tensor>;
  nb::class_<Options>(module, "_OptimizerOptions")
      .def_static("sgd",
                  [](double lr, double momentum, double decay, bool nesterov) {
                    return Options(SGDOptions{lr, momentum, decay, nesterov});
                  })
      .def_static("adam", [](double lr, std::pair<double, double> betas, double eps, double decay,
                             bool is_decoupled) {
        return is_decoupled ? Options(AdamWOptions{lr, betas.first, betas.second, eps, decay})
                            : Options(AdamOptions{lr, betas.first, betas.second, eps, decay});
      });
  nb::class_<Optimizer>(module, "_Optimizer")
      .def(nb::init<Tensors, const Options&>(), "params"_a, "options"_a, Guard())
      .def(
          "step", [](Optimizer& optimizer) { optimizer.step(); }, Guard())
      .def("zero_grad", &Optimizer::zero_grad, Guard())
      .def(
          "state_dict",
          [](const Optimizer& optimizer) {
            Weights state;
            {
              const CallScope call;
              state = optimizer.state_dict();
            }
            return for_caller(state);
          },
          nb::sig("def state_dict(self) -> dict[str, typing.Any]"),
          "The options, moments and step counts, as PyTorch tensors if PyTorch has been imported.")
      .def(
          "load_state_dict",
          [](Optimizer& optimizer, nb::handle state_dict) {
            const Weights state = as_weights(state_dict);
            const CallScope call;
            optimizer.load_state_dict(state);
          },
          "state_dict"_a, "If the kind of optimiser, a name or a shape differs, nothing changes.")
      .def_prop_rw("lr", &Optimizer::lr, &Optimizer::set_lr);
  module.def(
      "_clip_grad_norm", [](const Tensors& all, double most) { return clip_grad_norm(all, most); },
      Guard());
  module.def(
      "_clip_grad_value", [](const Tensors& all, double most) { clip_grad_value(all, most); },
      Guard());
}

void bind_weight_files(nb::module_& module) {
  module.def(
      "save_weights",
      [](const std::filesystem::path& file, nb::handle state_dict) {
        const Weights weights = as_weights(state_dict);
        const CallScope call;
        save_weights(file, weights);
      },
      "file"_a, "state_dict"_a, "Writes a safetensors file, atomically.");
  module.def("load_weights", load_weights, "file"_a, Guard(), "Reads a safetensors file.");
}

}  // namespace

void bind_modules(nb::module_& module) {
  bind_weight_files(module);
  bind_module(module);
  bind_plan_modules(module);
  bind_optimizers(module);
}

}  // namespace weft::python
