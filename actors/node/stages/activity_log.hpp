#pragma once

#include <optional>
#include <string>
#include <vector>

#include "actors/core/time.hpp"
#include "actors/messages/stages.hpp"

namespace weft::actors {

/// Records how a stage spends its time, for the metrics and for the driver's trace.
class ActivityLog {
 public:
  /// Whether activities are kept for take(). The metrics count them either way.
  void set_tracing(bool traces) { traces_ = traces; }

  /// Ends any wait at `begin`.
  void add_work(StageActivity::Kind kind, std::size_t index, Time begin, Time end);
  /// Notes that the stage has nothing to do until a peer sends. Does nothing if it waits for that
  /// peer already.
  void wait_for(const StagePeer& peer, Time now);
  void end_wait(Time now);

  /// The activities since the last call, with their times relative to `now`.
  std::vector<StageActivity> take(Time now);

 private:
  struct Entry {
    StageActivity::Kind kind = StageActivity::Kind::forward;
    std::size_t index = 0;
    Time begin;
    Time end;
  };

  void keep(const Entry& entry);

  bool traces_ = false;
  std::vector<Entry> entries_;
  std::optional<StagePeer> awaited_;
  Time waiting_since_;
};

}  // namespace weft::actors
