#pragma once

namespace weft::monitoring {

/// Updates the `process_` metrics, which every Prometheus client has, from /proc. Thread-safe.
void record_process_metrics();

}  // namespace weft::monitoring
