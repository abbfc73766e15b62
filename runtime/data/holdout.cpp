// Chooses the rows that a site holds out. Whether a row is held out depends on the seed and the
// row's contents, so that editing the file never moves a training row into the holdout.

#include "runtime/data/holdout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <utility>

#include "kernels/philox.hpp"
#include "runtime/base/digest.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/table.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::data {
namespace {

// "holdout" in ASCII, distinct from the ops' random streams.
constexpr std::uint64_t stream = 0x686f6c646f757400;

/// Up to this many copies of a row go to the same side of the split, so that no duplicate of a
/// training row is evaluated on. More copies indicate a common combination of values, as in a table
/// of a few categories. Each further copy is drawn independently, or whole combinations would be
/// missing from training.
constexpr std::uint64_t copies_together = 10;

/// Hashes of each row's contents.
struct Hashes {
  std::vector<std::uint64_t> features;
  std::vector<std::uint64_t> labels;  ///< Empty if there are no labels.

  std::pair<std::uint64_t, std::uint64_t> of(std::size_t row) const {
    return {features[row], labels.empty() ? 0 : labels[row]};
  }

  /// The row indices, in an order that depends only on the rows' contents.
  std::vector<std::size_t> sorted() const {
    std::vector<std::size_t> order(features.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::size_t row) { return std::pair(of(row), row); });
    return order;
  }
};

/// The fold of a draw, from 1. The folds are equal parts of the draws' range.
std::int64_t fold_of(std::uint64_t draw, std::int64_t folds) {
  return static_cast<std::int64_t>(((draw >> 32) * static_cast<std::uint64_t>(folds)) >> 32) + 1;
}

bool is_drawn(const Holdout& holdout, std::uint64_t draw) {
  if (holdout.folds > 0) return fold_of(draw, holdout.folds) == holdout.fold;
  return std::ldexp(static_cast<double>(draw), -64) < holdout.fraction;
}

using Draws = std::vector<std::uint64_t>;

std::vector<bool> held_by_draws(const Holdout& holdout, const Draws& draws) {
  std::vector<bool> held;
  held.reserve(draws.size());
  for (const std::uint64_t draw : draws) held.push_back(is_drawn(holdout, draw));
  return held;
}

/// A random number for each row, from its hashes. The label is ignored for the first
/// `copies_together` copies of a row. So a row keeps its side when its label is corrected, and rows
/// that differ only in the label stay together.
Draws draws_by_content(std::uint64_t seed, const Hashes& hashes) {
  Draws draws(hashes.features.size());
  const std::vector<std::size_t> order = hashes.sorted();
  std::uint64_t copy = 0;
  for (std::size_t i = 0; i < order.size(); ++i) {
    const auto [features, label] = hashes.of(order[i]);
    copy = i > 0 && hashes.of(order[i - 1]) == hashes.of(order[i]) ? copy + 1 : 0;
    std::uint64_t draw = kernels::random_bits(seed, stream, features);
    if (copy >= copies_together) draw = kernels::random_bits(draw, label, copy);
    draws[order[i]] = draw;
  }
  return draws;
}

Draws draws_by_group(std::uint64_t seed, const std::vector<std::string>& groups) {
  Draws draws;
  draws.reserve(groups.size());
  for (const std::string& group : groups) {
    std::uint64_t draw = seed;
    for (const char c : group)
      draw = kernels::random_bits(draw, stream, static_cast<unsigned char>(c));
    draws.push_back(draw);
  }
  return draws;
}

std::vector<bool> held_by_content(const Holdout& holdout, const Hashes& hashes) {
  return held_by_draws(holdout, draws_by_content(holdout.seed, hashes));
}

/// Chooses the holdout by row position, for compatibility with Weft 0.1.
std::vector<bool> held_by_position(const Holdout& holdout, std::int64_t count) {
  std::vector<bool> held(static_cast<std::size_t>(count));
  std::vector<std::pair<std::uint64_t, std::size_t>> draws;
  draws.reserve(held.size());
  for (std::size_t row = 0; row < held.size(); ++row) {
    draws.emplace_back(kernels::random_bits(holdout.seed, stream, row), row);
  }
  std::ranges::sort(draws);
  draws.resize(static_cast<std::size_t>(std::round(holdout.fraction * static_cast<double>(count))));
  for (const auto& [draw, row] : draws) held[row] = true;
  return held;
}

/// Hashes raw data's rows. For regression or survival on a table the label is mixed into the
/// features' hash: it hardly ever repeats, so it distinguishes rows that have the same features.
Hashes hashes_of(const Raw& raw, const Recipe& recipe, Reader reader) {
  Hashes hashes{raw.row_hashes(recipe, reader), raw.label_hashes(recipe, reader)};
  if (recipe.kind != DataKind::table || !is_numeric_label(recipe.task, 0)) return hashes;
  for (std::size_t row = 0; row < hashes.features.size(); ++row) {
    hashes.features[row] = kernels::random_bits(hashes.features[row], stream, hashes.labels[row]);
  }
  return hashes;
}

Draws draws_of(const Holdout& holdout, const Raw& raw, const Recipe& recipe, Reader reader) {
  return holdout.group.empty() ? draws_by_content(holdout.seed, hashes_of(raw, recipe, reader))
                               : draws_by_group(holdout.seed, raw.groups(holdout.group, reader));
}

/// For each row, whether it is held out. The holdout must have no group.
std::vector<bool> held_of(const Holdout& holdout, std::int64_t count, const Hashes& hashes) {
  if (holdout.fraction == 0) return std::vector<bool>(static_cast<std::size_t>(count));
  return holdout.by_position ? held_by_position(holdout, count) : held_by_content(holdout, hashes);
}

std::string digest_of(const Hashes& hashes, const std::vector<bool>& held) {
  std::vector<std::array<std::uint64_t, 2>> rows;
  rows.reserve(hashes.features.size());
  for (std::size_t row = 0; row < hashes.features.size(); ++row) {
    const auto [features, label] = hashes.of(row);
    rows.push_back({features, held[row] ? ~label : label});
  }
  std::ranges::sort(rows);
  return detail::sha256_hex(std::as_bytes(std::span(rows)));
}

/// Appends the hash of each of a tensor's rows. Saving float64 data as float32 does not change the
/// hashes.
void hash_rows(const Tensor& rows, std::vector<std::uint64_t>& hashes) {
  const detail::Array array =
      detail::fetch(rows.dtype() == DType::float64 ? rows.to(DType::float32) : rows);
  const std::string_view bytes(reinterpret_cast<const char*>(array.bytes().data()),
                               array.bytes().size());
  const auto count = static_cast<std::size_t>(std::int64_t{rows.size(0)});
  for (std::size_t row = 0; row < count; ++row) {
    hashes.push_back(hash_bytes(bytes.substr(row * (bytes.size() / count), bytes.size() / count)));
  }
}

/// The same for rows that consist of several tensors.
void hash_rows(const NamedTensors& tensors, std::vector<std::uint64_t>& hashes) {
  std::vector<std::uint64_t> combined;
  for (const auto& [name, tensor] : tensors) {
    std::vector<std::uint64_t> own;
    hash_rows(tensor, own);
    for (std::size_t row = 0; row < combined.size(); ++row) {
      own[row] = kernels::random_bits(combined[row], stream, own[row]);
    }
    combined = std::move(own);
  }
  hashes.insert(hashes.end(), combined.begin(), combined.end());
}

Hashes hashes_of(const RowSource& rows, const std::stop_token& stop) {
  // A callback's rows may be large, and the callback may not expect to make more than a batch.
  std::int64_t at_once = rows.in_memory() ? 256 : 16;
  // Take rows of varying shape singly, so that a row's padding does not depend on its neighbours.
  if (rows.shapes() != RowShapes::fixed) at_once = 1;
  const detail::Untracked untracked;
  Hashes hashes;
  for (std::int64_t first = 0; first < rows.size(); first += at_once) {
    if (stop.stop_requested()) throw Error("the work was stopped");
    const Dataset part = rows.range(first, at_once);
    hash_rows(part.named_features(), hashes.features);
    hash_rows(part.named_labels(), hashes.labels);
  }
  return hashes;
}

/// Splits `rows` according to `held`. `groups` has each row's group number, or is empty.
Split divide(const RowSource& rows, const Holdout& holdout, const std::vector<bool>& held,
             const std::vector<std::int64_t>& groups) {
  Split parts{rows};
  std::vector<std::int64_t> training;
  std::vector<std::int64_t> kept_out;
  for (std::size_t row = 0; row < held.size(); ++row) {
    (held[row] ? kept_out : training).push_back(static_cast<std::int64_t>(row));
    if (groups.empty()) continue;
    (held[row] ? parts.held_groups : parts.training_groups).push_back(groups[row]);
  }
  if (holdout.fraction == 0) return parts;
  if (is_skewed(holdout, held)) warn_of_skew({});
  parts.training = rows.select(training);
  parts.held = rows.select(kept_out);
  return parts;
}

}  // namespace

std::uint64_t hash_bytes(std::string_view bytes) {
  const std::string digest = detail::sha256(std::as_bytes(std::span(bytes)));
  std::uint64_t hash = 0;
  std::memcpy(&hash, digest.data(), sizeof hash);
  return hash;
}

std::vector<bool> held_by_hashes(const Holdout& holdout, std::vector<std::uint64_t> hashes) {
  holdout.check();
  return held_by_content(holdout, {std::move(hashes)});
}

std::vector<std::int64_t> ranks_of(const std::vector<std::string>& values) {
  std::map<std::string_view, std::int64_t> before;
  for (const std::string& value : values) ++before[value];
  std::int64_t total = 0;
  for (auto& [value, count] : before) total += std::exchange(count, total);
  std::vector<std::int64_t> ranks;
  ranks.reserve(values.size());
  for (const std::string& value : values) ranks.push_back(before.at(value));
  return ranks;
}

bool is_skewed(const Holdout& holdout, const std::vector<bool>& held) {
  if (!holdout.group.empty()) return false;  // The fraction then counts groups, not rows.
  const double expected = holdout.fraction * static_cast<double>(held.size());
  const double variance = expected * (1 - holdout.fraction);
  const double excess = static_cast<double>(std::count(held.begin(), held.end(), true)) - expected;
  return std::abs(excess) > std::max({4 * std::sqrt(variance), variance / 2, 4.0});
}

void warn_of_skew(const std::string& where) {
  detail::log(LogLevel::warning,
              fmt::format("the share of rows held out{} is far from the one asked for: many rows "
                          "have the same features, and such rows stay on one side; name a column "
                          "of ids as the holdout's group",
                          where.empty() ? "" : " at " + where));
}

std::vector<bool> held_out(const Holdout& holdout, const Raw& raw, const Recipe& recipe,
                           Reader reader) {
  holdout.check();
  if (holdout.fraction == 0) return held_of(holdout, raw.size(), {});
  if (holdout.by_position && holdout.group.empty()) return held_by_position(holdout, raw.size());
  return held_by_draws(holdout, draws_of(holdout, raw, recipe, reader));
}

std::vector<std::int64_t> folds_of(const Holdout& holdout, const Raw& raw, const Recipe& recipe,
                                   Reader reader) {
  holdout.check();
  std::vector<std::int64_t> folds;
  if (holdout.folds == 0) return folds;
  for (const std::uint64_t draw : draws_of(holdout, raw, recipe, reader)) {
    folds.push_back(fold_of(draw, holdout.folds));
  }
  return folds;
}

Split Raw::split(const Fitted& fitted, const Holdout& holdout, Reader reader) const {
  holdout.check();
  const RowSource rows = prepare(fitted, true, reader);
  // Hash only the surveyed columns, so that adding a column does not change the split.
  Recipe recipe = fitted.recipe;
  recipe.features.clear();
  for (const Column& column : fitted.summary.features) {
    recipe.features.push_back(column.name);
    if (!column.categories.empty()) recipe.categories.push_back(column.name);
  }
  const Hashes hashes = hashes_of(*this, recipe, reader);

  std::vector<std::string> names;
  if (!holdout.group.empty()) names = groups(holdout.group, reader);
  const std::vector<bool> held = holdout.group.empty()
                                     ? held_of(holdout, rows.size(), hashes)
                                     : held_by_draws(holdout, draws_by_group(holdout.seed, names));
  Split parts = divide(rows, holdout, held, ranks_of(names));
  parts.digest = digest_of(hashes, held);
  return parts;
}

Split split(const RowSource& rows, const Holdout& holdout, const std::stop_token& stop) {
  holdout.check();
  if (holdout.fraction > 0 && !holdout.group.empty()) {
    throw Error("arrays have no column to group their rows by");
  }
  if (holdout.fraction == 0 && !rows.in_memory()) return {rows};
  const Hashes hashes = holdout.by_position && !rows.in_memory() ? Hashes() : hashes_of(rows, stop);
  const std::vector<bool> held = held_of(holdout, rows.size(), hashes);
  Split parts = divide(rows, holdout, held, {});
  if (rows.in_memory()) parts.digest = digest_of(hashes, held);
  return parts;
}

}  // namespace weft::data

namespace weft {

Holdout Holdout::with_fold(std::int64_t number, std::int64_t count) const {
  if (count < 2 || count > max_folds) {
    throw Error(fmt::format("cross-validation needs 2 to {} folds, not {}", max_folds, count));
  }
  const Holdout result{1 / static_cast<double>(count), seed, group, false, count, number};
  result.check();
  return result;
}

void Holdout::check() const {
  if (!(fraction >= 0 && fraction < 1)) {
    throw Error(fmt::format("a holdout must be at least 0 and below 1, not {}", fraction));
  }
  if (rows != HeldRows::drawn && (rows > HeldRows::all || fraction != 0)) {
    throw Error("a holdout that is a test split, or all rows, must have no fraction");
  }
  if (folds == 0 && fold == 0) return;
  if (folds < 2 || folds > max_folds || fold < 1 || fold > folds) {
    throw Error(fmt::format("a holdout cannot be fold {} of {}: there are 2 to {} folds, from 1",
                            fold, folds, max_folds));
  }
  if (fraction != 1 / static_cast<double>(folds) || by_position) {
    throw Error("a fold's fraction must be 1 / folds, and its rows are not chosen by position");
  }
}

}  // namespace weft
