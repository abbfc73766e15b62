// What weft/_client.py is made of.

#include <weft/coordinator_client.hpp>
#include <weft/site_file.hpp>

#include "apps/python/bindings/call.hpp"
#include "apps/python/bindings/module.hpp"

namespace weft::python {
namespace {

void bind_job_info(nb::module_& module) {
  using Self = const JobInfo&;
  nb::class_<JobInfo>(module, "_JobInfo")
      .def_ro("id", &JobInfo::id)
      .def_ro("sites", &JobInfo::sites)
      .def_ro("round", &JobInfo::round)
      .def_ro("rounds", &JobInfo::rounds)
      .def_prop_ro("state", [](Self job) { return to_string(job.state); })
      .def_prop_ro("name", [](Self job) { return to_text(job.name); })
      .def_prop_ro("submitter", [](Self job) { return to_text(job.submitter); })
      .def_prop_ro("reason", [](Self job) { return to_text(job.reason); })
      .def_prop_ro("dataset", [](Self job) { return to_text(job.dataset); })
      .def_prop_ro("part", [](Self job) { return to_text(job.part); })
      .def_ro("awaiting_approval", &JobInfo::awaiting_approval)
      .def_prop_ro("submitted", [](Self job) { return job.submitted.time_since_epoch().count(); })
      .def_prop_ro("ended", [](Self job) {
        return job.ended ? std::optional(job.ended->time_since_epoch().count()) : std::nullopt;
      });
  using Line = const JobLogLine&;
  nb::class_<JobLogLine>(module, "_JobLogLine")
      .def_prop_ro("time", [](Line line) { return line.time.time_since_epoch().count(); })
      .def_prop_ro("level", [](Line line) { return static_cast<int>(line.level); })
      .def_prop_ro("text", [](Line line) { return to_text(line.text); });
}

JobInfo submit_job(const CoordinatorClient& client, Submission submission, nb::handle on_warning) {
  CallScope call;
  submission.on_warning = [&](const std::string& text) {
    call.call_back([&] { on_warning(to_text(text)); });
  };
  return client.submit(submission);
}

JobInfo wait_for_job(const CoordinatorClient& client, const std::string& id, nb::handle on_line,
                     std::optional<std::int64_t> milliseconds) {
  CallScope call;
  std::optional<std::chrono::milliseconds> timeout;
  if (milliseconds) timeout.emplace(*milliseconds);
  const auto pass_on = [&](const JobLogLine& line) {
    call.call_back([&] { on_line(JobLogLine(line)); });
  };
  return client.wait(id, pass_on, timeout);
}

}  // namespace

void bind_coordinator_client(nb::module_& module) {
  bind_job_info(module);
  nb::class_<Submission>(module, "_Submission")
      .def(nb::init<>())
      .def_rw("file", &Submission::file)
      .def_rw("text", &Submission::text)
      .def_rw("name", &Submission::name)
      .def_rw("set", &Submission::set)
      .def_rw("unset", &Submission::unset)
      .def_rw("model", &Submission::model)
      .def_rw("loss", &Submission::loss);
  nb::class_<CoordinatorClient>(module, "_CoordinatorClient")
      .def(
          "__init__",
          [](CoordinatorClient* client, const std::string& address,
             const std::optional<std::filesystem::path>& config, const std::optional<TlsFiles>& tls,
             bool insecure, const std::string& proxy) {
            const ClusterOptions file = config ? load_link_options(*config) : ClusterOptions();
            new (client) CoordinatorClient(address, {.tls = tls ? tls : file.tls,
                                                     .insecure = insecure || file.insecure,
                                                     .proxy = proxy});
          },
          "address"_a, "config"_a.none(), "tls"_a.none(), "insecure"_a, "proxy"_a)
      .def("submit", submit_job)
      .def("wait", wait_for_job, "id"_a, "on_line"_a, "milliseconds"_a.none())
      .def("jobs", &CoordinatorClient::jobs, Guard())
      .def("job", &CoordinatorClient::job, Guard())
      .def("log", &CoordinatorClient::log, Guard())
      .def("cancel", &CoordinatorClient::cancel, Guard())
      .def("fetch", &CoordinatorClient::fetch, Guard())
      .def("remove", &CoordinatorClient::remove, Guard());
}

}  // namespace weft::python
