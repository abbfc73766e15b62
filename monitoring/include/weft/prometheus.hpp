#pragma once

// For a program that serves metrics of its own with prometheus-cpp, which it must find and link
// itself. No other header of Weft includes a dependency, and <weft/weft.hpp> leaves this one out.

#include <prometheus/collectable.h>

#include <memory>

namespace weft::metrics {

/// Weft's metrics, for Exposer::RegisterCollectable. It lives as long as the process. Thread-safe,
/// and neither waits nor throws.
std::shared_ptr<prometheus::Collectable> collectable();

}  // namespace weft::metrics
