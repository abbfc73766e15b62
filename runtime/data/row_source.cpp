#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <weft/ops.hpp>
#include <weft/row_source.hpp>

#include "runtime/tensor/access.hpp"

namespace weft {
namespace {

void check_rows(const std::vector<std::int64_t>& rows, std::int64_t total) {
  for (const std::int64_t row : rows) {
    if (row < 0 || row >= total) {
      throw Error(fmt::format("there is no row {} in a source of {} rows", row, total));
    }
  }
}

/// A step is laid out for one shape, so it must never meet another.
void check_made(std::string_view what, const Tensor& made, const Tensor& like, std::int64_t count) {
  detail::Spec wanted = detail::spec_of(like);
  wanted.shape[0] = count;
  if (detail::spec_of(made) == wanted && made.place() == like.place()) return;
  throw Error(fmt::format("a source of rows made {} of {} on {}, where {} on {} was due", what,
                          to_string(detail::spec_of(made)), to_string(made.place()),
                          to_string(wanted), to_string(like.place())));
}

}  // namespace

RowSource::RowSource(std::int64_t size, Make make)
    : stored_(make({}, {})), size_(size), make_(std::move(make)) {
  if (size < 0) throw Error(fmt::format("a source cannot have {} rows", size));
}

Dataset RowSource::take(const std::vector<std::int64_t>& rows,
                        std::optional<std::uint64_t> key) const {
  if (in_memory()) return stored_.select(rows);
  check_rows(rows, size_);
  Dataset made = make_(rows, key);
  if (made.labels().has_value() != stored_.labels().has_value()) {
    throw Error("a source of rows must make labels every time, or never");
  }
  check_made("features", made.features(), stored_.features(), std::ssize(rows));
  if (made.labels()) check_made("labels", *made.labels(), *stored_.labels(), std::ssize(rows));
  return made;
}

Dataset RowSource::range(std::int64_t first, std::int64_t count) const {
  if (first < 0 || first > size_ || count < 0) {
    throw Error(fmt::format("cannot take {} rows from row {} of {}", count, first, size_));
  }
  count = std::min(count, size_ - first);
  if (!in_memory()) {
    std::vector<std::int64_t> rows(static_cast<std::size_t>(count));
    std::iota(rows.begin(), rows.end(), first);
    return take(rows);
  }
  const detail::Untracked untracked;
  const Tensor features = slice(stored_.features(), 0, first, first + count);
  const std::optional<Tensor> labels = stored_.labels();
  return labels ? Dataset(features, slice(*labels, 0, first, first + count)) : Dataset(features);
}

RowSource RowSource::select(const std::vector<std::int64_t>& rows) const {
  if (in_memory()) return stored_.select(rows);
  check_rows(rows, size_);
  const auto chosen = std::make_shared<const std::vector<std::int64_t>>(rows);
  return {std::ssize(rows),
          [chosen, make = make_](std::vector<std::int64_t> own, std::optional<std::uint64_t> key) {
            for (std::int64_t& row : own) row = (*chosen)[static_cast<std::size_t>(row)];
            return make(own, key);
          }};
}

}  // namespace weft
