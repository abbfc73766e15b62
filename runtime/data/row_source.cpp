#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <weft/ops.hpp>
#include <weft/row_source.hpp>

#include <ranges>
#include "runtime/data/tensor_names.hpp"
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

/// Whether a tensor from the callback has the wanted spec. If row shapes may vary, it may be
/// shorter on any axis but the first.
bool has_spec(const detail::Spec& made, const detail::Spec& wanted, RowShapes shapes) {
  if (shapes == RowShapes::fixed) return made == wanted;
  return made.dtype == wanted.dtype && made.shape[0] == wanted.shape[0] &&
         std::ranges::equal(made.shape, wanted.shape, std::less_equal(), &Dim::factor,
                            &Dim::factor);
}

/// Throws unless a batch matches the names, types, shapes and place of the source's first batch,
/// which is the only one that a job is checked against.
void check_made(std::string_view kind, const NamedTensors& made, const NamedTensors& first,
                std::int64_t count, RowShapes shapes) {
  if (!std::ranges::equal(std::views::keys(made), std::views::keys(first))) {
    throw Error(fmt::format(
        "a source of rows must make {} every time, or never, and under the same names", kind));
  }
  for (const auto& [name, tensor] : made) {
    const Tensor& like = first.at(name);
    detail::Spec wanted = detail::spec_of(like);
    wanted.shape[0] = count;
    if (has_spec(detail::spec_of(tensor), wanted, shapes) && tensor.place() == like.place())
      continue;
    throw Error(fmt::format("a source of rows made {} of {} on {}, where {}{} on {} was due",
                            data::tensor_title(kind, name), to_string(detail::spec_of(tensor)),
                            to_string(tensor.place()), shapes == RowShapes::fixed ? "" : "at most ",
                            to_string(wanted), to_string(like.place())));
  }
}

}  // namespace

RowSource::RowSource(std::int64_t size, Make make, RowShapes shapes)
    : stored_(make({}, {})), size_(size), make_(std::move(make)), shapes_(shapes) {
  if (size < 0) throw Error(fmt::format("a source cannot have {} rows", size));
}

Dataset RowSource::take(const std::vector<std::int64_t>& rows,
                        std::optional<std::uint64_t> key) const {
  if (in_memory()) return stored_.select(rows);
  check_rows(rows, size_);
  Dataset made = make_(rows, key);
  check_made("features", made.named_features(), stored_.named_features(), std::ssize(rows),
             shapes_);
  check_made("labels", made.named_labels(), stored_.named_labels(), std::ssize(rows), shapes_);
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
  return stored_.transform([&](const Tensor& all) { return slice(all, 0, first, first + count); });
}

RowSource RowSource::select(const std::vector<std::int64_t>& rows) const {
  if (in_memory()) return stored_.select(rows);
  check_rows(rows, size_);
  const auto chosen = std::make_shared<const std::vector<std::int64_t>>(rows);
  return {std::ssize(rows),
          [chosen, make = make_](std::vector<std::int64_t> own, std::optional<std::uint64_t> key) {
            for (std::int64_t& row : own) row = (*chosen)[static_cast<std::size_t>(row)];
            return make(own, key);
          },
          shapes_};
}

}  // namespace weft
