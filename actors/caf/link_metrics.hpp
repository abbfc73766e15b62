#pragma once

#include <string>
#include <utility>

#include "monitoring/instruments.hpp"

namespace weft::actors {

/// What one link tells Prometheus. Its bytes count once the handshake has said whose they are.
class LinkMetrics {
 public:
  void greeted(const std::string& peer) {
    sent_.start(series(Metric::sent_bytes, peer));
    received_.start(series(Metric::received_bytes, peer));
    up_.set(1);
  }
  /// A broker's timers keep it in memory for a while after this.
  void end() {
    if (sent_.series == nullptr) greeted("(unknown)");
    up_.set(0);
    queued_.set(0);
  }
  void sent(std::uint64_t bytes) { sent_.add(bytes); }
  void received(std::uint64_t bytes) { received_.add(bytes); }
  void queued(std::uint64_t bytes) { queued_.set(static_cast<double>(bytes)); }

 private:
  using Metric = monitoring::Metric;

  struct Flow {
    monitoring::Series* series = nullptr;
    std::uint64_t early = 0;

    void start(monitoring::Series& its) {
      series = &its;
      add(0);
    }
    void add(std::uint64_t bytes) {
      early += bytes;
      if (series != nullptr) series->add(static_cast<double>(std::exchange(early, 0)));
    }
  };

  Flow sent_;
  Flow received_;
  monitoring::Portion up_{series(Metric::links)};
  monitoring::Portion queued_{series(Metric::queued_bytes)};
};

}  // namespace weft::actors
