// What weft/_parallel.py is made of.

#include <weft/job.hpp>
#include <weft/parallel.hpp>

#include "apps/python/bindings/call.hpp"
#include "apps/python/bindings/driver/handles.hpp"
#include "apps/python/bindings/module.hpp"

namespace weft::python {
namespace {

std::vector<Node> handles_of(const std::vector<NodePlace>& places) {
  std::vector<Node> nodes;
  nodes.reserve(places.size());
  for (const NodePlace& place : places) nodes.push_back(place.handle);
  return nodes;
}

void make_trainer(ParallelTrainer* trainer, const std::vector<NodePlace>& nodes, const Plan& model,
                  const Plan& loss, const optim::Options& optimizer,
                  std::optional<double> clip_norm, std::optional<double> clip_value,
                  bool allow_missing_gradients, int precision, const ParallelOptions& options) {
  const TrainingConfig config{.model = model,
                              .loss = loss,
                              .optimizer = optimizer,
                              .allow_missing_gradients = allow_missing_gradients,
                              .clipping = {clip_norm, clip_value},
                              .precision = static_cast<Precision>(precision)};
  new (trainer) ParallelTrainer(handles_of(nodes), config, options);
}

}  // namespace

void bind_parallel(nb::module_& module) {
  nb::class_<ParallelOptions>(module, "_ParallelOptions")
      .def(nb::init<>())
      .def_rw("stages", &ParallelOptions::stages)
      .def_rw("cuts", &ParallelOptions::cuts)
      .def_rw("replicas", &ParallelOptions::replicas)
      .def_rw("microbatches", &ParallelOptions::microbatches)
      .def_rw("seed", &ParallelOptions::seed)
      .def_rw("resume", &ParallelOptions::resume)
      .def_rw("trace", &ParallelOptions::trace);
  nb::class_<ParallelStage>(module, "ParallelStage", "One stage of a ParallelTrainer's pipeline.")
      .def_ro("begins_at", &ParallelStage::begins_at)
      .def_ro("weights", &ParallelStage::weights)
      .def_ro("nodes", &ParallelStage::nodes)
      .def("__repr__", [](nb::handle stage) {
        return nb::str("<stage from {!r} on {}>")
            .format(stage.attr("begins_at"), stage.attr("nodes"));
      });
  nb::class_<ParallelStep>(module, "ParallelStep", "The result of a ParallelTrainer's step.")
      .def_ro("loss", &ParallelStep::loss, "Of the whole batch, before the step.")
      .def_ro("gradient_norm", &ParallelStep::gradient_norm,
              "Before clipping. None without clip_norm.")
      .def("__repr__", [](nb::handle step) {
        return nb::str("ParallelStep(loss={}, gradient_norm={})")
            .format(step.attr("loss"), step.attr("gradient_norm"));
      });

  nb::class_<ParallelTrainer>(module, "_ParallelTrainer")
      .def("__init__", make_trainer, "nodes"_a, "model"_a, "loss"_a, "optimizer"_a,
           "clip_norm"_a.none(), "clip_value"_a.none(), "allow_missing_gradients"_a, "precision"_a,
           "options"_a, Guard())
      .def("stages", &ParallelTrainer::stages)
      .def("warnings", &ParallelTrainer::warnings)
      .def("report", [](const ParallelTrainer& trainer) { return trainer.report(); })
      .def("step", &ParallelTrainer::step, Guard())
      .def("steps", &ParallelTrainer::steps)
      .def_prop_rw("lr", &ParallelTrainer::lr, &ParallelTrainer::set_lr)
      .def(
          "evaluate",
          [](ParallelTrainer& trainer, const Dataset& rows, int task) {
            return named_metrics(trainer.evaluate(rows, static_cast<Task>(task)));
          },
          Guard())
      .def("model", &ParallelTrainer::model, Guard())
      .def("save", &ParallelTrainer::save, Guard())
      .def(
          "recover",
          [](ParallelTrainer& trainer, const std::vector<NodePlace>& nodes) {
            trainer.recover(handles_of(nodes));
          },
          Guard());
}

}  // namespace weft::python
