#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <weft/gpu.hpp>
#include <weft/metrics.hpp>
#include <weft/prometheus.hpp>

#include "monitoring/http_server.hpp"
#include "monitoring/instruments.hpp"
#include "monitoring/targets.hpp"

namespace weft::metrics {

using monitoring::HttpServer;
using monitoring::Metric;
using monitoring::series;

std::string text() {
  return prometheus::TextSerializer().Serialize(collectable()->Collect());
}

void record_loss(double loss) {
  series(Metric::train_loss).set(loss);
}

void record_gradient_norm(double norm) {
  series(Metric::gradient_norm).set(norm);
}

void record_evaluation(const Evaluation& evaluation) {
  series(Metric::test_loss).set(evaluation.loss);
  if (evaluation.accuracy) series(Metric::test_accuracy).set(*evaluation.accuracy);
  if (evaluation.auc) series(Metric::test_auc).set(*evaluation.auc);
  if (evaluation.mean_site_auc) series(Metric::test_mean_site_auc).set(*evaluation.mean_site_auc);
}

Server::Server(std::string_view address, const ServerOptions& options)
    : http_(std::make_unique<HttpServer>(
          address, options.is_public,
          [is_ready = options.is_ready](std::string_view path) -> HttpServer::Answer {
            if (path == "/metrics") return {200, text()};
            if (path == "/targets") return {200, monitoring::targets_page(), "application/json"};
            if (path == "/healthz") return {200, "ok\n"};
            if (path != "/readyz")
              return {404, "there are /metrics, /targets, /healthz and /readyz\n"};
            if (const auto failure = gpu_failure()) return {503, *failure + "\n"};
            if (is_ready && !is_ready()) return {503, "not ready\n"};
            return {200, "ready\n"};
          })) {
  monitoring::add_own_address(http_->address());
}

Server::~Server() {
  monitoring::remove_own_address(http_->address());
}

std::string Server::address() const {
  return http_->address();
}

}  // namespace weft::metrics
