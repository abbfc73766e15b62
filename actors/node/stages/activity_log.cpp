#include "actors/node/stages/activity_log.hpp"

#include <utility>

#include "monitoring/instruments.hpp"

namespace weft::actors {

void ActivityLog::add_work(StageActivity::Kind kind, std::size_t index, Time begin, Time end) {
  end_wait(begin);
  const char* phase = "backward";
  if (kind == StageActivity::Kind::forward) phase = "forward";
  if (kind == StageActivity::Kind::optimizer) phase = "optimizer";
  series(monitoring::Metric::node_busy, phase).add(seconds(end - begin));
  keep({kind, index, begin, end});
}

void ActivityLog::wait_for(const StagePeer& peer, Time now) {
  if (awaited_ && awaited_->rank == peer.rank) return;
  end_wait(now);
  awaited_ = peer;
  waiting_since_ = now;
}

void ActivityLog::end_wait(Time now) {
  const std::optional<StagePeer> peer = std::exchange(awaited_, {});
  if (!peer) return;
  series(monitoring::Metric::node_wait, peer->name).add(seconds(now - waiting_since_));
  keep({StageActivity::Kind::wait, peer->rank, waiting_since_, now});
}

void ActivityLog::keep(const Entry& entry) {
  if (!traces_) return;
  // The phases of one micro-batch's weight gradients are one span, unless something came between.
  if (!entries_.empty() && entries_.back().kind == entry.kind &&
      entries_.back().index == entry.index) {
    entries_.back().end = entry.end;
  } else if (entries_.size() < StageReply::max_activities) {
    entries_.push_back(entry);
  }
}

std::vector<StageActivity> ActivityLog::take(Time now) {
  std::vector<StageActivity> activities;
  for (const auto& [kind, index, begin, end] : std::exchange(entries_, {})) {
    activities.push_back({kind, index, seconds(begin - now), seconds(end - now)});
  }
  return activities;
}

}  // namespace weft::actors
