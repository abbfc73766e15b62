// How the tensors of a dataset become the inputs of a model and the labels of its loss.

#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>
#include <weft/dataset.hpp>
#include <weft/plan.hpp>

#include "runtime/ir/array.hpp"
#include "runtime/tensor/free_length.hpp"

namespace weft::detail {

/// Matches a dataset's tensors to the inputs of a model and its loss, and converts each batch. Each
/// input takes the tensor of the same name. A loss may also take one of the features, such as a
/// mask. If the dataset has only one feature (or label) tensor and only one input is unmatched,
/// their names need not agree.
///
/// A tensor fits an input if its type converts without losing fractions, and if their rows have the
/// same shape apart from axes of length 1, or one is the other flattened. The tensors' shapes
/// decide the values of the plans' free lengths.
class Feed {
 public:
  /// The values of the free lengths of each plan, for one batch.
  struct BatchLengths {
    Lengths model;
    Lengths loss;
  };

  struct Batch {
    std::vector<Tensor> inputs;  ///< The model's inputs.
    std::vector<Tensor> labels;  ///< The loss's inputs after the model's outputs.
    BatchLengths lengths;
  };

  /// Throws, naming the tensor, unless the plans fit each other and the rows fit them.
  Feed(Plan model, std::optional<Plan> loss, const Dataset& rows);

  /// The tensors that the inputs and then the labels are made from, as they are stored.
  std::vector<Tensor> select(const Dataset& rows) const;
  /// Converts the result of select() to the types and shapes that the plans take. Throws if it does
  /// not fit.
  Batch convert(std::span<const Tensor> selected) const;
  Batch operator()(const Dataset& rows) const { return convert(select(rows)); }

  /// The free lengths of the rows that the constructor checked, with the given batch size.
  BatchLengths lengths(std::int64_t batch_size) const;

  /// Throws if the model cannot run at those lengths, as with a sequence that is longer than its
  /// table of positions. It runs one made-up row, so the error reveals no value of the dataset's.
  void try_lengths() const;

 private:
  /// One of the dataset's tensors.
  struct Source {
    bool is_label = false;
    std::string name;
  };

  void check_not_an_output(const std::string& labels) const;
  void match(std::span<const Port> ports, bool are_labels, const Dataset& rows);
  std::vector<Spec> fed_specs(std::span<const Tensor> selected) const;
  BatchLengths lengths_for(std::span<const Spec> fed) const;

  Plan model_;
  std::optional<Plan> loss_;
  std::vector<Port> ports_;  ///< The model's inputs, then the labels.
  std::vector<Source> sources_;
  BatchLengths checked_;
};

/// Throws unless the loss takes the model's outputs first, gives one number, and has no weights
/// other than parameters of the model.
void check_loss_fits(const PlanData& model, const PlanData& loss);

}  // namespace weft::detail
