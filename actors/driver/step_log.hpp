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

/// One stream of a driver.
using StreamKey = std::pair<Peer, Device>;

inline StreamKey stream_at(const Place& place) {
  return {contact_of(place).peer, place.device()};
}

/// The latest optimisers' steps of a driver, so that an error can say which nodes took one. A step
/// that succeeds sends no answer: a later wait that brings no failure confirms it. Not thread-safe.
class StepLog {
 public:
  /// `number` is from next_id(), in the order of the streams.
  void add(Id number, const detail::OptimizerStep& step, const std::vector<Place>& places);
  /// The stream has got to a wait with this number, and had no failure to report.
  void confirm(const StreamKey& stream, Id number);

  /// The streams with a step that is not confirmed, which the caller must now ask.
  std::set<StreamKey> take_unconfirmed();
  /// Adds to an error the answers to the Acknowledge with this number, and tells the optimisers.
  std::string explain(std::string error, Id number, const std::set<StreamKey>& asked,
                      const std::map<StreamKey, Acknowledged>& answers) const;

 private:
  struct Entry {
    Id number = 0;
    detail::OptimizerStep step;
    std::vector<std::pair<StreamKey, std::string>> streams;  ///< Each with its place's name.
  };

  std::deque<Entry> entries_;
  std::map<StreamKey, Id> unconfirmed_;  ///< The number of each one's last step.
};

}  // namespace weft::actors
