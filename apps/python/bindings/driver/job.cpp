// What weft/_train.py and weft/_run.py are made of.

#include <sys/mman.h>

#include <weft/job.hpp>
#include <weft/lora.hpp>
#include <weft/row_source.hpp>

#include "apps/python/bindings/call.hpp"
#include "apps/python/bindings/module.hpp"

namespace weft::python {
namespace {

/// Returns RunResult::tables.
std::vector<std::vector<std::vector<std::string>>> run_job(const Job& job, RunOptions options,
                                                           nb::handle observer) {
  CallScope call([&] { return nb::cast<bool>(observer.attr("is_stopped")()); });
  // A parallel job must finish its step to write a checkpoint, so its waits are not interrupted.
  std::stop_source stop;
  options.stop = stop.get_token();
  const auto poll = [&] {
    if (call.is_interrupted()) stop.request_stop();
    return false;
  };
  std::optional<InterruptScope> stops_between_steps;
  if (job.is_parallel()) stops_between_steps.emplace(poll);

  options.on_round = [&](const RoundReport& /*report*/) {
    call.call_back([&] { observer.attr("on_round")(); });
  };
  options.on_progress = [&](const RunProgress& progress) {
    call.call_back([&] { observer.attr("on_progress")(progress.round, progress.fraction); });
    poll();
  };
  options.on_message = [&](const RunMessage& message) {
    call.call_back([&] {
      observer.attr("on_message")(to_text(message.text), to_text(message.site),
                                  message.level != LogLevel::info);
    });
  };
  options.on_part = [&](const RunPart& part) {
    call.call_back([&] {
      observer.attr("on_part")(to_text(part.name), part.folder, part.rounds, part.is_baseline);
    });
  };
  return run(job, options).tables;
}

void bind_saved_models(nb::module_& module) {
  using Path = const std::filesystem::path&;
  module.def("load_model", load_model, "path"_a, Guard(),
             "The model in a run's folder, in a plan's file or in an ONNX file.");
  module.def("_load_usable_model", [](Path path) { return load_usable_model(path).plan; }, Guard());
  module.def("_original_state_dict", original_state_dict, Guard());
  module.def(
      "_export_model", [](Path model, Path out, bool merge) { export_model(model, out, {merge}); },
      Guard());
  module.def("_classes", [](const Plan& model) {
    const std::optional<Preparation> preparation = info_of(model).value_or(ModelInfo()).preparation;
    return preparation ? preparation->classes() : std::vector<std::string>();
  });
  module.def(
      "_predict",
      [](const Plan& model, const Dataset& rows) { return predict_outputs(model, rows); }, Guard());
  module.def(
      "_predict_file",
      [](Path model, Path input, Path output, std::optional<bool> csv_has_header,
         std::string column) {
        FileFormat format;
        if (csv_has_header) format = {.delimiter = ',', .decimal = '.', .header = csv_has_header};
        format.column = std::move(column);
        return predict_files({model, {input}, {output}, format}).at(0).is_table;
      },
      "model"_a, "input"_a, "output"_a, "csv_has_header"_a.none(), "column"_a, Guard());
}

}  // namespace

void bind_job(nb::module_& module) {
  nb::class_<JobOverrides>(module, "_JobOverrides")
      .def(nb::init<>())
      .def_rw("listen", &JobOverrides::listen)
      .def_rw("tls", &JobOverrides::tls)
      .def_rw("insecure", &JobOverrides::insecure)
      .def_rw("model", &JobOverrides::model)
      .def_rw("loss", &JobOverrides::loss)
      .def_rw("set", &JobOverrides::set)
      .def_rw("unset", &JobOverrides::unset);
  nb::class_<RunOptions>(module, "_RunOptions")
      .def(nb::init<>())
      .def_rw("out", &RunOptions::out)
      .def_rw("resume", &RunOptions::resume)
      .def_rw("overwrite", &RunOptions::overwrite)
      .def_rw("trace", &RunOptions::trace)
      .def_rw("site_program", &RunOptions::site_program)
      .def("set_device",
           [](RunOptions& options, std::string_view name) { options.device = parse_device(name); });
  nb::class_<Job>(module, "_Job")
      .def_static("load", &Job::load, Guard())
      .def_static("parse", &Job::parse, Guard())
      .def("rounds", &Job::rounds)
      .def("run", run_job);
  bind_saved_models(module);
  // Some builds of Python, such as conda's, lack os.memfd_create.
  module.def("_memory_file", [] {
    const int descriptor = memfd_create("weft", MFD_CLOEXEC);
    if (descriptor >= 0) return descriptor;
    PyErr_SetFromErrno(PyExc_OSError);
    throw nb::python_error();
  });
}

}  // namespace weft::python
