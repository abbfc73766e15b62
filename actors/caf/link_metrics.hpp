#pragma once

#include <string>
#include <utility>

#include "monitoring/instruments.hpp"

namespace weft::actors {

/// The Prometheus metrics of one link. Bytes are labelled with the peer's name, so they are held
/// back until the handshake has given that name.
class LinkMetrics {
 public:
  void greeted(const std::string& peer) {
    sent_.start(series(Metric::sent_bytes, peer));
    received_.start(series(Metric::received_bytes, peer));
    up_.set(1);
  }
  /// Called when the link ends. A destructor would be too late: a broker's timers keep it in memory
  /// for a while.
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

  struct PeerByteCounter {
    monitoring::Series* series = nullptr;
    std::uint64_t unreported = 0;

    void start(monitoring::Series& peer_series) {
      series = &peer_series;
      add(0);
    }
    void add(std::uint64_t bytes) {
      unreported += bytes;
      if (series != nullptr) series->add(static_cast<double>(std::exchange(unreported, 0)));
    }
  };

  PeerByteCounter sent_;
  PeerByteCounter received_;
  monitoring::GaugeContribution up_{series(Metric::links)};
  monitoring::GaugeContribution queued_{series(Metric::queued_bytes)};
};

}  // namespace weft::actors
