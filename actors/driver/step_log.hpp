#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "actors/driver/remote_host.hpp"
#include "actors/messages/streams.hpp"

namespace weft::actors {

/// Identifies a stream of a driver: a node and one of its devices.
using StreamKey = std::pair<Peer, Device>;

inline StreamKey stream_at(const Place& place) {
  return {contact_of(place).peer, place.device()};
}

/// A driver's recent optimiser steps, so that an error can say which nodes applied a step. A
/// successful step sends no answer: it is confirmed by a later wait that reports no failure. Not
/// thread-safe.
class StepLog {
 public:
  /// `number` is from next_id(), in the order of the streams.
  void add(Id number, const detail::OptimizerStep& step, const std::vector<Place>& places);
  /// Records that the stream has reached the wait with this number, with no failure to report.
  void confirm(const StreamKey& stream, Id number);

  /// The streams with a step that is not confirmed, which the caller must now ask.
  std::set<StreamKey> take_unconfirmed();
  /// Returns `error` with a description of the steps that nodes skipped, from the `answers` to the
  /// Acknowledge with this number. Also tells each optimiser where its step was skipped.
  std::string explain(std::string error, Id number, const std::set<StreamKey>& asked,
                      const std::map<StreamKey, Acknowledged>& answers) const;

 private:
  struct Entry {
    Id number = 0;
    detail::OptimizerStep step;
    std::vector<std::pair<StreamKey, std::string>> streams;  ///< Each with its place's name.
  };

  std::deque<Entry> entries_;
  std::map<StreamKey, Id> unconfirmed_;  ///< The number of each stream's last step.
};

}  // namespace weft::actors
