// A batch of texts is padded to its longest row, so much of its work is on padding. If the padding
// changes nothing, the rows can be sorted into groups of similar length, each padded to its own
// longest, whose gradients add up to the batch's.

#pragma once

#include <optional>
#include <span>
#include <vector>
#include <weft/row_source.hpp>

#include "runtime/train/feed.hpp"
#include "runtime/train/uniform_rows.hpp"

namespace weft::detail {

/// Cuts ascending lengths into groups, so that the padded tokens plus `overhead` for each group are
/// as few as possible. Returns the position at which each group ends.
std::vector<std::size_t> cheapest_groups(std::span<const std::int64_t> lengths,
                                         std::int64_t overhead);

/// Splits the batches of one model and loss. A batch is the result of Feed::select.
class LengthGroups {
 public:
  using Batch = std::vector<Tensor>;

  /// Returns nothing unless the model takes an "attention_mask" of a free length, changes no
  /// buffer, and passes check_uniform_rows(). `fraction` is the result of with_denominator().
  static std::optional<LengthGroups> of(const Plan& model, const Plan& fraction);

  /// Whether split() may be used with these rows and weights. It may if two rows of different
  /// lengths give the same outputs when they are together as when each is alone and
  /// unpadded. `weights` are those that are not frozen.
  bool verify(const RowSource& rows, const Feed& feed, std::span<const Array> weights);

  /// The groups of a batch, or none if it is quicker whole, or if its loss is not the mean of the
  /// groups' losses by their denominators.
  std::vector<Batch> split(const Batch& whole, const Feed& feed) const;

 private:
  /// A tensor of the batch that has a number for each token.
  struct Sequence {
    std::size_t position;
    double padding = 0;  ///< The value that it is padded with.
  };

  /// Some rows of a batch, padded to a length.
  struct Part {
    std::vector<std::int64_t> rows;
    std::int64_t length;
  };

  LengthGroups(const Plan& model, const Plan& fraction);

  std::vector<std::int64_t> row_lengths(const Batch& whole) const;
  Batch group_of(const Batch& whole, const Part& part) const;
  bool padding_changes_nothing(const Batch& whole, const std::vector<std::int64_t>& rows,
                               const Feed& feed, std::span<const Array> weights) const;
  bool losses_add_up(const Batch& whole, std::span<const Part> parts, std::span<const Batch> groups,
                     const Feed& feed) const;

  Plan model_;     ///< With fixed random numbers.
  Plan fraction_;  ///< Likewise.
  std::vector<TokenComparison> comparisons_;
  std::vector<Sequence> sequences_;
  std::size_t mask_ = 0;       ///< The mask's position in a batch.
  std::int64_t overhead_ = 0;  ///< About how many tokens take as long as one more group does.
};

}  // namespace weft::detail
