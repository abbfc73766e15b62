#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "runtime/compile/executable.hpp"
#include "runtime/parallel/stage_layout.hpp"

namespace weft::detail {

/// Reserves memory in a node's quota until the result is dropped. Throws if there is no room.
/// `what` is the subject of that error.
using ReserveMemory =
    std::function<std::shared_ptr<const void>(double bytes, std::string_view what)>;

/// How many tensors a weight has: its value, and then its optimiser's state if it is trained.
std::size_t part_count(const TrainingConfig& config, const StageLayout& layout, std::size_t weight);

/// What one stage keeps on its device: its weights, their optimiser's state, and the sums over a
/// step's micro-batches. The constructor's arguments must outlive it.
class StageState {
 public:
  /// The weights and the state start as zeros.
  StageState(const TrainingConfig& config, const StageLayout& layout, std::size_t stage,
             kernels::Backend& backend, const ReserveMemory& reserve);

  /// One of a weight's tensors, on the device. Throws if the stage has no such tensor.
  const Array& tensor(std::size_t weight, std::size_t part = 0) const;
  /// The positions, among the layout's buckets, of those that this stage sums.
  const std::vector<std::size_t>& buckets() const { return buckets_; }
  const Array& bucket(std::size_t position) const { return sums_.at(position); }
  /// A weight's place in its bucket.
  Array sum_of(std::size_t bucket, const Bucket::Entry& entry) const;
  /// float64[3]: the sums of the loss, its numerator and its denominator.
  const Array& totals() const { return totals_; }

  /// Sets the sums to zero. Unless the last step was committed, they get new memory, since a
  /// message may still refer to the old.
  void begin_step();
  /// The squared norm of the summed gradients, after any clipping by value. A weight that several
  /// stages hold counts only at the first.
  double squared_norm();
  /// Steps the optimiser with the summed gradients times `scale`, and replaces the buffers.
  void update(double lr, std::int64_t step, double scale);

 private:
  /// Calls `visit` for each weight of this stage that has a sum.
  void for_each_sum(const std::function<void(std::size_t weight, const Array& sum)>& visit) const;
  Executable compile_update() const;
  Executable compile_norm() const;

  const TrainingConfig& config_;
  const StageLayout& layout_;
  std::size_t stage_;
  kernels::Backend& backend_;
  std::shared_ptr<const void> reservation_;
  std::map<std::size_t, std::vector<Array>> tensors_;  ///< By weight.
  std::vector<std::size_t> buckets_;
  std::map<std::size_t, Array> sums_;  ///< By bucket.
  Array totals_;
  Array settings_;  ///< float64[3]: the arguments of update().
  bool is_committed_ = false;
  std::optional<Executable> update_;
  std::optional<Executable> norm_;
};

}  // namespace weft::detail
