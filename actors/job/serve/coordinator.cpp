#include <mutex>
#include <weft/coordinator.hpp>
#include <weft/enrollment.hpp>

#include "actors/job/config/site_file.hpp"
#include "actors/job/serve/job_requests.hpp"
#include "runtime/base/text.hpp"

namespace weft {
namespace {

CoordinatorOptions completed_options(CoordinatorOptions options) {
  if (options.listen.empty() || options.state.empty()) {
    throw Error(
        "a coordinator needs --listen HOST:PORT and --state DIR, or such keys in its "
        "--config");
  }
  const auto& [submission_bytes, model_bytes, queued_jobs, running_jobs, log_lines] =
      options.limits;
  if (std::min({submission_bytes, model_bytes, queued_jobs, running_jobs, log_lines}) == 0) {
    throw Error("each of a coordinator's limits must be at least 1");
  }
  std::optional<TlsFiles>& tls = options.cluster.tls;
  if (!options.authority.empty()) {
    if (!tls) throw Error("--ca needs the coordinator's own --tls-cert and --tls-key");
    if (tls->ca.empty()) tls->ca = options.authority / "ca.pem";
    if (tls->crl.empty()) tls->crl = options.authority / "crl.pem";
  }
  tls = override_tls(tls, {});
  if (tls && tls->renewed.empty()) tls->renewed = options.state / "renewed.pem";
  // The queue and the enrolment each have threads of their own.
  options.on_message = [given = std::move(options.on_message),
                        mutex = std::make_shared<std::mutex>()](LogLevel level,
                                                                const std::string& line) {
    const std::scoped_lock lock(*mutex);
    given ? given(level, line) : detail::log(level, line);
  };
  return options;
}

}  // namespace

// Each member uses only those above it, except that the directory must outlive the cluster.
struct Coordinator::State {
  explicit State(const CoordinatorOptions& given)
      : options(completed_options(given)),
        reader(options),
        folder(options.state),
        store(folder, options.limits.log_lines),
        directory(store.sites()),
        cluster(options.cluster),
        enrollment(cluster, {.state = options.state,
                             .authority = options.authority,
                             .on_message =
                                 [this](const std::string& line) {
                                   options.on_message(LogLevel::info, line);
                                 }}),
        queue(options, folder, store, reader, cluster, directory),
        requests(options, folder, store, reader, queue),
        server(cluster, {[this](const Requester& client, std::span<const std::uint8_t> request) {
                           return requests.answer(client, request);
                         },
                         [this](const Requester& client) { requests.close(client); }}),
        address(cluster.listen(options.listen)) {
    for (const std::string& site : options.connect) cluster.invite(site);
  }

  CoordinatorOptions options;
  job::JobReader reader;
  job::StateFolder folder;
  job::JobStore store;
  job::SiteDirectory directory;
  Cluster cluster;
  Enrollment enrollment;
  job::JobQueue queue;
  job::JobRequests requests;
  RequestServer server;
  std::string address;
};

Coordinator::Coordinator(const CoordinatorOptions& options) {
  try {
    state_ = std::make_unique<State>(options);
  } catch (const std::filesystem::filesystem_error& error) {
    throw Error("cannot use " + error.path1().string() + ": " + error.code().message());
  }
}

Coordinator::~Coordinator() = default;

const std::string& Coordinator::address() const {
  return state_->address;
}

}  // namespace weft
