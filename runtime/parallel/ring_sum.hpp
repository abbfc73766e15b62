#pragma once

#include <cstddef>

#include "runtime/ir/array.hpp"

namespace weft::detail {

/// One member's part in summing an array over a ring of nodes (an all-reduce). The array is cut
/// into a chunk for each member. Each chunk goes around the ring once while it is summed, and once
/// more to be copied. So the order of the additions is fixed, all members end with the same bits,
/// and each sends less than twice the array, however many they are.
///
/// At each hop, a member sends outgoing() to the next member, and receives from the one before.
class RingSum {
 public:
  /// `values` has one axis, is in the CPU's memory, and is overwritten with the sum.
  RingSum(Array values, std::size_t position, std::size_t members)
      : values_(std::move(values)), position_(position), members_(members) {}

  std::size_t hop() const { return hop_; }
  bool is_done() const { return hop_ == 2 * (members_ - 1); }
  /// It shares the array's memory, which changes only after the next member has read it.
  Array outgoing() const { return chunk(hop_); }
  /// Ends the hop. Throws if the chunk has the wrong type or size.
  void receive(const Array& incoming);
  const Array& values() const { return values_; }

 private:
  /// The chunk that this member sends at a hop.
  Array chunk(std::size_t hop) const;

  Array values_;
  std::size_t position_;
  std::size_t members_;
  std::size_t hop_ = 0;
};

}  // namespace weft::detail
