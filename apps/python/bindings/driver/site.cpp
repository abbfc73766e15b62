// What weft/_site.py makes a site of.

#include <weft/gpu.hpp>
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
           })
      .def("set_test", [](SiteConfig& site, const std::string& dataset, Rows rows) {
        site.datasets.at(dataset).test = std::move(rows);
      });
  nb::class_<SiteFile>(module, "_SiteFile")
      .def_static("load", &SiteFile::load, Guard())
      .def_static("parse", &SiteFile::parse, Guard())
      .def_ro("site", &SiteFile::site)
      .def_ro("cluster", &SiteFile::cluster);
}

/// The server that a site's file asks for, if any. Stopping it waits, so close() does that.
class SiteMetrics {
 public:
  SiteMetrics(const SiteFile& file, const Site& site) {
    if (!file.monitoring.metrics) return;
    const auto is_ready = [site] { return !site.address().empty() || !site.drivers().empty(); };
    server_ = std::make_unique<metrics::Server>(
        *file.monitoring.metrics, metrics::ServerOptions{is_ready, file.monitoring.is_public});
  }

  std::optional<std::string> address() const {
    return server_ ? std::optional(server_->address()) : std::nullopt;
  }
  void close() {
    std::unique_ptr<metrics::Server> ending = std::move(server_);
    const WithoutGil without_gil;
    ending.reset();
  }

 private:
  std::unique_ptr<metrics::Server> server_;
};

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
  module.def("_gpu_failure", gpu_failure);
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
  nb::class_<SiteMetrics>(module, "_SiteMetrics")
      .def(nb::init<const SiteFile&, const Site&>(), Guard())
      .def("address", &SiteMetrics::address)
      .def("close", &SiteMetrics::close);
}

}  // namespace weft::python
