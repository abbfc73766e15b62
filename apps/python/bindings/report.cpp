#include "apps/python/bindings/call.hpp"
#include "apps/python/bindings/module.hpp"

namespace weft::python {

void bind_report(nb::module_& module) {
  using Report = BackwardReport;
  nb::class_<MissingGradient>(module, "MissingGradient", "A parameter that does not learn.")
      .def_ro("name", &MissingGradient::name)
      .def_ro("node", &MissingGradient::node)
      .def_prop_ro("cause", [](const MissingGradient& m) { return to_string(m.cause); })
      .def_ro("op", &MissingGradient::op)
      .def_ro("op_node", &MissingGradient::op_node)
      .def_ro("location", &MissingGradient::location)
      .def("__repr__", [](const MissingGradient& m) {
        return nb::str("<MissingGradient {}: {}>").format(to_text(m.name), to_string(m.cause));
      });
  nb::class_<Unreachable>(module, "Unreachable", "Calls of an op that backward did not reach.")
      .def_ro("op", &Unreachable::op)
      .def_ro("node", &Unreachable::node)
      .def_prop_ro("cause", [](const Unreachable& u) { return to_string(u.cause); })
      .def_ro("location", &Unreachable::location)
      .def_ro("count", &Unreachable::count);

  nb::class_<Report> report(module, "BackwardReport",
                            "What one backward pass reached, and what it did not.");
  nb::class_<Report::Parameter>(report, "Parameter")
      .def_ro("name", &Report::Parameter::name)
      .def_ro("node", &Report::Parameter::node);
  report.def_prop_ro("ok", &Report::ok, "Whether every parameter got a gradient.")
      .def_ro("missing", &Report::missing)
      .def_ro("unreachable", &Report::unreachable)
      .def_ro("parameters", &Report::parameters)
      .def_ro("frozen", &Report::frozen)
      .def_ro("pending", &Report::pending)
      .def_ro("nodes", &Report::nodes)
      .def("__repr__", printed<Report>)
      .def(
          "to_string",
          [](const Report& r, bool notes, bool all) { return to_text(to_string(r, {notes, all})); },
          nb::kw_only(), "notes"_a = false, "all_names"_a = false)
      .def(
          "to_dot",
          [](const Report& r, bool notes, bool all) { return to_text(to_dot(r, {notes, all})); },
          nb::kw_only(), "notes"_a = false, "all_names"_a = false, "A Graphviz diagram.")
      .def("to_json", [](const Report& r) { return to_text(to_json(r)); })
      .def("_repr_html_", [](const Report& r) {
        return nb::str(nb::module_::import_("weft._notebook")
                           .attr("report_html")(to_text(to_string(r)), to_text(to_dot(r))));
      });
}

}  // namespace weft::python
