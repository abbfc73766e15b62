#pragma once

#include <weft/site_file.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

/// Reads `{ ca = ..., cert = ..., key = ..., crl = ... }`, in which `crl` may be left out.
TlsFiles read_tls(const Setting& table);
/// Reads `max_backlog`, `heartbeat_timeout` and `threads`.
ClusterOptions read_cluster_options(const Setting& top);
/// Reads `metrics`, `metrics_public` and `log_format`.
Monitoring read_monitoring(const Setting& top);

}  // namespace weft::job
