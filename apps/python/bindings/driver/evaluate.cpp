// What weft/_evaluate.py is made of.

#include <weft/coordinator_client.hpp>
#include <weft/evaluate.hpp>

#include "apps/python/bindings/call.hpp"
#include "apps/python/bindings/module.hpp"

namespace weft::python {
namespace {

ModelEvaluation evaluate_with(EvaluateOptions options, const CoordinatorClient* coordinator,
                              nb::handle on_message) {
  CallScope call;
  options.on_message = [&](const RunMessage& message) {
    call.call_back([&] { on_message(to_text(message.text), message.level != LogLevel::info); });
  };
  return coordinator != nullptr ? evaluate_model(options, *coordinator) : evaluate_model(options);
}

}  // namespace

void bind_evaluate(nb::module_& module) {
  nb::class_<FileFormat>(module, "_FileFormat")
      .def_rw("encoding", &FileFormat::encoding)
      .def_rw("delimiter", &FileFormat::delimiter)
      .def_rw("decimal", &FileFormat::decimal)
      .def_rw("header", &FileFormat::header)
      .def_rw("skip", &FileFormat::skip)
      .def_rw("column", &FileFormat::column)
      .def_rw("folder", &FileFormat::folder)
      .def_rw("masks", &FileFormat::masks)
      .def_rw("mask_column", &FileFormat::mask_column)
      .def_rw("quotes", &FileFormat::quotes);
  using Options = EvaluateOptions;
  nb::class_<Options>(module, "_EvaluateOptions")
      .def(nb::init<>())
      .def_rw("model", &Options::model)
      .def_rw("plan", &Options::plan)
      .def_rw("best", &Options::best)
      .def_rw("inputs", &Options::inputs)
      .def_rw("labels", &Options::labels)
      .def_rw("format", &Options::format)
      .def_rw("dataset", &Options::dataset)
      .def_rw("sites", &Options::sites)
      .def_rw("listen", &Options::listen)
      .def_rw("site_count", &Options::site_count)
      .def_rw("quorum", &Options::quorum)
      .def("set_patience",
           [](Options& options, double seconds) { options.patience.emplace(seconds); })
      .def_rw("tls", &Options::tls)
      .def_rw("insecure", &Options::insecure)
      .def_rw("all_rows", &Options::all_rows)
      .def_rw("task", &Options::task)
      .def_rw("group", &Options::group)
      .def_rw("varies_by_site", &Options::varies_by_site)
      .def_rw("out", &Options::out)
      .def_rw("overwrite", &Options::overwrite);
  nb::class_<ModelEvaluation>(module, "_ModelEvaluation")
      .def_static("load", &ModelEvaluation::load, Guard())
      .def("tables", &ModelEvaluation::tables)
      .def("notes", &ModelEvaluation::notes)
      .def("json", &ModelEvaluation::json);
  module.def("_evaluate", evaluate_with, "options"_a, "coordinator"_a.none(), "on_message"_a);
}

}  // namespace weft::python
