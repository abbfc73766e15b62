#pragma once

// Where this process and its nodes serve their metrics. Everything here is thread-safe.

#include <string>

namespace weft::monitoring {

/// The HOST:PORT of this process's oldest metrics::Server. Empty if it has none.
std::string own_metrics_address();
/// For metrics::Server, as it starts and stops.
void add_own_address(const std::string& address);
void remove_own_address(const std::string& address);

/// Lists a node's metrics at /targets, in place of an earlier address of that node. A lost node
/// stays listed, so that Prometheus sees it as down. Nodes beyond `max_node_values` are left out.
void set_target(const std::string& node, const std::string& address);

/// The page /targets, in the JSON of Prometheus's `http_sd_configs`.
std::string targets_page();

}  // namespace weft::monitoring
