#include "runtime/data/array_reader.hpp"

#include <algorithm>
#include <cstring>
#include <weft/error.hpp>

namespace weft::data {
namespace {

/// Consecutive rows.
struct Run {
  std::size_t first = 0;
  std::size_t count = 0;
};

/// Decodes stretches of one stored array, through a buffer of bounded size.
class Elements {
 public:
  Elements(Input& input, const Stored& stored) : input_(input), stored_(stored) {}

  /// Decodes `runs` into `out`. A row has `row_length` elements, and row 0 starts at element
  /// `origin`.
  void read(std::size_t origin, const std::vector<Run>& runs, std::size_t row_length,
            std::byte* out) {
    constexpr std::size_t most = std::size_t{1} << 16U;
    const std::size_t width = stored_.encoding.width();
    for (const Run& run : runs) {
      input_.seek(stored_.offset + (origin + run.first * row_length) * width);
      for (std::size_t left = run.count * row_length; left > 0;) {
        const std::size_t count = std::min(left, most);
        buffer_.resize(count * width);
        input_.read(buffer_);
        if (!decode(stored_.encoding, buffer_, out)) {
          input_.fail("it holds a uint64 that is too large for an int64");
        }
        out += count * size_of(stored_.encoding.dtype());
        left -= count;
      }
    }
  }

 private:
  Input& input_;
  const Stored& stored_;
  std::vector<std::byte> buffer_;
};

/// Converts an element's index within a row from column-major to row-major order.
std::size_t place_in_row(std::size_t index, const std::vector<std::int64_t>& lengths) {
  std::size_t place = 0;
  for (const std::int64_t signed_length : std::span(lengths).subspan(1)) {
    const auto length = static_cast<std::size_t>(signed_length);
    place = place * length + index % length;
    index /= length;
  }
  return place;
}

detail::Array allocate(const detail::Spec& spec, const Input& input) {
  try {
    return detail::Array::allocate(spec);
  } catch (const Error& error) {
    input.fail(error.what());
  }
}

/// Reads the rows in `runs`, which are `rows` in total, into one array. A scalar counts as one row.
detail::Array read_runs(Input& input, const Stored& stored, const std::vector<Run>& runs,
                        std::size_t rows) {
  detail::Spec spec{stored.encoding.dtype(), stored.lengths};
  if (spec.shape.rank() > 0) spec.shape[0] = rows;
  detail::Array array = allocate(spec, input);
  if (spec.count() == 0) return array;

  const std::size_t row_length = static_cast<std::size_t>(spec.count()) / rows;
  auto* const out = array.data<std::byte>();
  Elements elements(input, stored);
  if (!stored.column_major || row_length == 1) {
    elements.read(0, runs, row_length, out);
    return array;
  }
  const std::size_t size = size_of(spec.dtype);
  std::vector<std::byte> column(rows * size);
  for (std::size_t index = 0; index < row_length; ++index) {
    elements.read(index * static_cast<std::size_t>(stored.lengths[0]), runs, 1, column.data());
    const std::size_t place = place_in_row(index, stored.lengths);
    for (std::size_t row = 0; row < rows; ++row) {
      std::memcpy(out + (row * row_length + place) * size, &column[row * size], size);
    }
  }
  return array;
}

}  // namespace

detail::Array read_array(Input& input, const Stored& stored) {
  const std::size_t rows = stored.lengths.empty() ? 1 : static_cast<std::size_t>(stored.lengths[0]);
  return read_runs(input, stored, {{0, rows}}, rows);
}

detail::Array read_rows(Input& input, const Stored& stored, const std::vector<std::int64_t>& rows) {
  std::vector<Run> runs;
  for (const std::int64_t signed_row : rows) {
    const auto row = static_cast<std::size_t>(signed_row);
    if (runs.empty() || runs.back().first + runs.back().count != row) runs.push_back({row, 0});
    ++runs.back().count;
  }
  return read_runs(input, stored, runs, rows.size());
}

}  // namespace weft::data
