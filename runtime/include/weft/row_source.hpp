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
  /// Along any axis, a batch's rows may be shorter than those that the source makes for no rows. So
  /// each batch of sequences can be padded to its own longest. The model needs a free_length there.
  at_most,
};

/// A Dataset, or rows that are made each time they are asked for, as images are decoded. Immutable,
/// cheap to copy, and thread-safe.
class RowSource {
 public:
  /// Makes the rows of the given numbers, which may be none. Training gives a key, which fixes any
  /// random variation; without one there is none.
  using Make = std::function<Dataset(const std::vector<std::int64_t>& rows,
                                     std::optional<std::uint64_t> key)>;

  RowSource(Dataset rows) : stored_(std::move(rows)), size_(stored_.size()) {}
  /// Calls `make` at once for no rows, to learn their types and shapes. Later calls come on any
  /// thread, also several at a time, and must keep to those.
  RowSource(std::int64_t size, Make make, RowShapes shapes = RowShapes::fixed);

  std::int64_t size() const { return size_; }
  bool in_memory() const { return !make_; }
  RowShapes shapes() const { return shapes_; }
  /// All the rows if they are in memory. Otherwise none, but of the right types and shapes.
  const Dataset& stored() const { return stored_; }

  /// These throw if a number is out of range, or if a row cannot be made.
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

/// As in <weft/training.hpp>, with one batch in memory at a time.
Update train(const TrainingConfig& config, const RowSource& rows, const Weights& weights,
             const Round& round = {}, const std::string& site = "home", Device device = cpu());
Tensor predict(const Plan& model, const RowSource& rows);
/// The same for a model with any number of outputs, by their names.
NamedTensors predict_outputs(const Plan& model, const RowSource& rows);
Evaluation evaluate(const Plan& model, const Plan& loss, const RowSource& rows,
                    Task task = Task::classes);

}  // namespace weft
