#pragma once

// Rows that need not fit in memory.
//
// A call waits for as long as the source's callback takes, and for nothing else.

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>
#include <weft/training.hpp>

namespace weft {

/// Whether all the batches of a RowSource have rows of one shape.
enum class RowShapes : std::uint8_t {
  fixed,
  /// Along any axis, a batch's rows may be shorter than the shape that the source returns for an
  /// empty list of rows. So each batch of sequences can be padded to its own longest. The model
  /// needs a free_length there.
  at_most,
};

/// A Dataset, or rows that are made each time they are asked for, as images are decoded. Immutable,
/// cheap to copy, and thread-safe.
class RowSource {
 public:
  /// Makes the rows with the given indices, of which there may be none. Training passes a `key`
  /// that seeds any random augmentation. Without a key, the rows must not vary.
  using Make = std::function<Dataset(const std::vector<std::int64_t>& rows,
                                     std::optional<std::uint64_t> key)>;

  RowSource(Dataset rows) : stored_(std::move(rows)), size_(stored_.size()) {}
  /// Calls `make` at once with no indices, to learn the rows' types and shapes. Later calls come on
  /// any thread, also concurrently, and must return those types and shapes.
  RowSource(std::int64_t size, Make make, RowShapes shapes = RowShapes::fixed);

  std::int64_t size() const { return size_; }
  bool in_memory() const { return !make_; }
  RowShapes shapes() const { return shapes_; }
  /// All the rows if they are in memory. Otherwise none, but of the right types and shapes.
  const Dataset& stored() const { return stored_; }

  /// These throw if an index is out of range, or if a row cannot be made.
  Dataset take(const std::vector<std::int64_t>& rows, std::optional<std::uint64_t> key = {}) const;
  /// From `first` on: `count` rows, or as many as are left.
  Dataset range(std::int64_t first, std::int64_t count) const;
  Dataset all() const { return in_memory() ? stored_ : range(0, size_); }
  /// Like take(), but makes no row yet.
  RowSource select(const std::vector<std::int64_t>& rows) const;

 private:
  Dataset stored_;
  std::int64_t size_;
  Make make_;
  RowShapes shapes_ = RowShapes::fixed;
};

/// As in <weft/training.hpp>, with one batch in memory at a time. If batches are slow to make,
/// `train` makes the next one on another thread during each step.
Update train(const TrainingConfig& config, const RowSource& rows, const Weights& weights,
             const Round& round = {}, const std::string& site = "home", Device device = cpu());
Tensor predict(const Plan& model, const RowSource& rows);
/// The same for a model with any number of outputs, by their names.
/// An output whose first axis is not the batch, such as a learned temperature, is left out.
NamedTensors predict_outputs(const Plan& model, const RowSource& rows);
Evaluation evaluate(const Plan& model, const Plan& loss, const RowSource& rows,
                    Task task = Task::classes);

}  // namespace weft
