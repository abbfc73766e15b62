// The GPU check's cases for the kernels that work along one axis.

#include <fmt/core.h>

#include "kernels/check_cases.hpp"

namespace weft::kernels {
namespace {

/// Many short rows, a row that several blocks share, and short and long columns.
constexpr std::array<Axis, 4> checked_axes{
    {{131, 10, 1}, {1, 16'411, 1}, {2, 71, 35}, {1, 4'201, 3}}};

constexpr std::int64_t elements_of(const Axis& axis) {
  return axis.outer * axis.length * axis.inner;
}

std::string axis_and_type(const Axis& axis, DType dtype) {
  return fmt::format("{}[{}, {}, {}]", to_string(dtype), axis.outer, axis.length, axis.inner);
}

/// The indices of an embedding, which all columns share, or one index for each element.
Indices random_indices(CheckRun& run, const Axis& table, std::int64_t count, bool are_shared) {
  const auto length = static_cast<double>(table.length);
  if (are_shared) return {run.integers(count, 0, length), count, {0, 1, 0}};
  return {run.integers(table.outer * count * table.inner, 0, length),
          count,
          {count * table.inner, table.inner, 1}};
}

struct Lookup {
  Axis table;
  std::int64_t count;
  bool shares_indices;

  std::int64_t picked() const { return table.outer * count * table.inner; }
};

constexpr Lookup embedding_lookup{{1, 23, 19}, 301, true};
constexpr Lookup element_lookup{{37, 7, 5}, 3, false};

}  // namespace

template <>
KernelCases cases_of<Reduce>() {
  KernelCases all{"Reduce"};
  using Kind = Reduce::Kind;
  const auto add = [&](Kind kind, DType dtype, const Axis& axis) {
    constexpr std::array names{"sum", "max", "argmax"};
    all.add(fmt::format("{} of {}", names.at(static_cast<std::size_t>(kind)),
                        axis_and_type(axis, dtype)),
            [=](CheckRun& run) {
              const DType out = kind == Kind::argmax ? DType::int64 : dtype;
              run.launch(Reduce{kind, dtype, axis, run.input(dtype, elements_of(axis), -20, 100),
                                run.output(out, axis.outer * axis.inner)});
            });
  };
  add(Kind::sum, DType::float32, {1, 70'001, 1});
  for (const Kind kind : {Kind::sum, Kind::max, Kind::argmax}) {
    for (const DType dtype : checked_numbers) {
      for (const Axis& axis : checked_axes) add(kind, dtype, axis);
    }
  }
  return all;
}

template <>
KernelCases cases_of<Argsort>() {
  KernelCases all{"Argsort"};
  const auto add = [&](DType dtype, const Axis& axis, bool descending) {
    all.add(axis_and_type(axis, dtype), [=](CheckRun& run) {
      const void* in = run.input(dtype, elements_of(axis), 0, 100);
      void* out = run.output(DType::int64, elements_of(axis));
      run.launch(Argsort{dtype, axis, descending, in, static_cast<std::int64_t*>(out)});
    });
  };
  add(DType::float32, {1, 1'031, 1}, false);
  for (const DType dtype : checked_numbers) add(dtype, {5, 21, 3}, true);
  return all;
}

template <>
KernelCases cases_of<LogSoftmax>() {
  KernelCases all{"LogSoftmax"};
  for (const DType dtype : checked_floats) {
    for (const Axis& axis : checked_axes) {
      all.add(axis_and_type(axis, dtype), [=](CheckRun& run) {
        // exp() of these overflows float32, unless the greatest is subtracted.
        run.launch(LogSoftmax{dtype, axis, run.input(dtype, elements_of(axis), 90, 100),
                              run.output(dtype, elements_of(axis))});
      });
    }
  }
  return all;
}

template <>
KernelCases cases_of<Gather>() {
  KernelCases all{"Gather"};
  for (const DType dtype : checked_stored_types) {
    for (const Lookup& lookup : {embedding_lookup, element_lookup}) {
      all.add(axis_and_type(lookup.table, dtype), [=](CheckRun& run) {
        run.expect_same_bits();
        run.launch(Gather{dtype, lookup.table,
                          random_indices(run, lookup.table, lookup.count, lookup.shares_indices),
                          run.input(dtype, elements_of(lookup.table), 0, 100),
                          run.output(dtype, lookup.picked())});
      });
    }
  }
  return all;
}

template <>
KernelCases cases_of<Scatter>() {
  KernelCases all{"Scatter"};
  const auto add = [&](DType dtype, const Lookup& lookup, bool has_start, bool replaces) {
    all.add(axis_and_type(lookup.table, dtype), [=](CheckRun& run) {
      const std::int64_t size = elements_of(lookup.table);
      run.launch(Scatter{dtype, lookup.table,
                         random_indices(run, lookup.table, lookup.count, lookup.shares_indices),
                         run.input(dtype, lookup.picked(), 0, 9), run.output(dtype, size),
                         has_start ? run.input(dtype, size, 0, 9) : nullptr, replaces});
    });
  };
  add(DType::float32, embedding_lookup, false, false);
  add(DType::float32, embedding_lookup, true, true);
  for (const DType dtype : checked_numbers) add(dtype, element_lookup, true, false);
  add(DType::boolean, element_lookup, false, true);
  return all;
}

}  // namespace weft::kernels
