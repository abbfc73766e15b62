#pragma once

#include "actors/messages/streams.hpp"

namespace weft::actors {

/// The failures of one stream that its driver has not been told of.
class StreamFailures {
 public:
  /// Records a failure that begins on the stream, or arrives there. Only the first is kept.
  void note(const detail::Fault& fault);
  /// Records that a `commit` has kept its old values. `step` is its number as an optimiser's step,
  /// or 0.
  void note_update(const detail::Fault& cause, Id step);

  /// The cause of the first such commit. While there is one, the stream skips optimisers' steps.
  const detail::Fault& failed_update() const { return update_; }

  /// All that the driver must be told at a wait, as one fault, or null.
  detail::Fault report();
  /// Records that a fault was sent in place of a value: to a waiting driver if `reports`, or else
  /// to another stream, which will report it.
  void sent(const detail::Fault& fault, bool reports);
  Acknowledged acknowledge(const Acknowledge& step);

 private:
  detail::Fault first_;
  detail::Fault update_;
  /// The first optimiser step that was skipped, or 0. While this is set, only an Acknowledge with a
  /// `request` clears `update_`.
  Id first_skipped_ = 0;
};

}  // namespace weft::actors
