// What weft/_site.py makes a site of.

#include <weft/metrics.hpp>
#include <weft/site_file.hpp>

#include "apps/python/bindings/call.hpp"
#include "apps/python/bindings/module.hpp"

namespace weft::python {
namespace {

using Rows = PublishedDataset::Rows;

/// Rows that a Python function makes from a list of indices, on the site's own threads.
RowSource rows_from(std::int64_t size, const nb::callable& function) {
  const std::shared_ptr<nb::callable> make(new nb::callable(function), [](nb::callable* held) {
    const WithGil gil;
    delete held;
  });
  const CallScope call;
  return {size, [make](const std::vector<std::int64_t>& rows, auto /*key*/) {
            const WithGil gil;
            try {
              return nb::cast<Dataset>((*make)(rows));
            } catch (const nb::python_error& error) {
              throw Error(error.what());
            }
          }};
}

void bind_rows(nb::module_& module) {
  nb::class_<Rows>(module, "_Rows")
      .def_static("of_arrays", [](const Dataset& rows) { return Rows(rows); })
      .def_static(
          "of_csv",
          [](const std::filesystem::path& file, bool header) {
            return Rows(RawData::load(DataKind::table, file,
                                      {.delimiter = ',', .decimal = '.', .header = header}));
          },
          Guard())
      .def_static("of_function", [](std::int64_t size, const nb::callable& function) {
        return Rows(rows_from(size, function));
      });
}

void bind_site_file(nb::module_& module) {
  nb::class_<SiteObjects>(module, "_SiteObjects")
      .def(nb::init<std::map<std::string, Rows>, Weights, std::map<std::string, Plan>>());
  nb::class_<SiteConfig>(module, "_SiteConfig")
      .def("set_ids",
           [](SiteConfig& site, const std::string& dataset, std::vector<std::string> ids) {
             site.datasets.at(dataset).ids = std::move(ids);
           });
  nb::class_<SiteFile>(module, "_SiteFile")
      .def_static("load", &SiteFile::load, Guard())
      .def_static("parse", &SiteFile::parse, Guard())
      .def_ro("site", &SiteFile::site)
      .def_ro("cluster", &SiteFile::cluster)
      .def(
          "serve_metrics",
          [](const SiteFile& file, const Site& site) -> metrics::Server* {
            if (!file.monitoring.metrics) return nullptr;
            const auto is_ready = [site] {
              return !site.address().empty() || !site.drivers().empty();
            };
            return new metrics::Server(*file.monitoring.metrics,
                                       {is_ready, file.monitoring.is_public});
          },
          Guard());
}

}  // namespace

void bind_site(nb::module_& module) {
  using Request = ApprovalRequest;
  nb::class_<Request>(module, "ApprovalRequest", "A driver's request to run a job on a dataset.")
      .def_ro("id", &Request::id)
      .def_ro("driver", &Request::driver)
      .def_ro("authenticated", &Request::authenticated,
              "Whether a certificate vouches for the driver's name.")
      .def_ro("dataset", &Request::dataset)
      .def_ro("fingerprint", &Request::fingerprint)
      .def_ro("time", &Request::time)
      .def_ro("review", &Request::review, "What the job would do, and what would leave the site.")
      .def_ro("details", &Request::details, "Every setting and op.")
      .def("__repr__", [](const Request& request) {
        return nb::str("<ApprovalRequest {} from {!r} for {!r}>")
            .format(request.id, request.driver, request.dataset);
      });
  nb::class_<metrics::Server>(module, "_MetricsServer").def("address", &metrics::Server::address);
  bind_rows(module);
  bind_site_file(module);
  nb::class_<Site>(module, "_Site")
      .def("address", &Site::address)
      .def("drivers", &Site::drivers, Guard())
      .def("samples", &Site::samples)
      .def("replace", &Site::replace, Guard())
      .def("pending", &Site::pending, Guard())
      .def("approve", &Site::approve, Guard())
      .def("reject", &Site::reject, Guard());
}

}  // namespace weft::python
