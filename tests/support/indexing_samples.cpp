#include <weft/functional.hpp>

#include "tests/support/sample_list.hpp"

namespace weft::test::sampling {
namespace {

using enum DType;

/// Distinct positions along an axis. Where two are equal, the gradient of an assignment is a
/// choice.
Tensor distinct(const Tensor& keys, std::int64_t axis, Dim count) {
  return topk(keys, count, axis).indices;
}

void add_reads(List& list) {
  const Draw from_both_ends{int64, {rows}, -3, 3};
  for (const DType t : list.every_type()) {
    const Draw cube{t, {3, 4, 3}};
    list.add("index, adjacent", {cube, {int64, {2, 1}, -4, 4}, from_both_ends}, {t, {3, 2, rows}},
             [](X x) { return index(x[0], {{}, x[1], x[2]}); });
    list.add("index, apart", {cube, from_both_ends, {int64, {}, 0, 3}}, {t, {rows, 4}},
             [](X x) { return index(x[0], {x[1], {}, x[2]}); });
    list.add("flip", {{t, {rows, 2, 3}}}, {t, {rows, 2, 3}},
             [](X x) { return flip(x[0], {0, -1}); });
    list.add("repeat", {{t, {rows, 2}}}, {t, {2, rows, 6}},
             [](X x) { return repeat(x[0], {2, 1, 3}); });
    list.add("tril", {{t, {2, rows, 3}}}, {t, {2, rows, 3}}, [](X x) { return tril(x[0], -1); });
    list.add("triu", {{t, {rows, 3}}}, {t, {rows, 3}}, [](X x) { return triu(x[0]); });
  }
  const DType real = list.real;
  list.add("index of each row", {{real, {rows, 3, 2}}, from_both_ends}, {real, {rows, 2}},
           [](X x) { return index(x[0], {arange(x[0].size(0), x[0].place()), x[1]}); });
  list.add("gather, by a shorter index", {{real, {rows, 3, 4}}, positions({2, 6, 3}, 3)},
           {real, {2, 6, 3}}, [](X x) { return gather(x[0], 1, x[1]); });
  list.add("one_hot", {positions({rows, 2}, 4)}, {int64, {rows, 2, 4}},
           [](X x) { return one_hot(x[0], 4); });
}

void add_writes(List& list) {
  for (const DType t : list.every_type()) {
    const Draw table{t, {rows, 4}};
    const Draw values{t, {rows, 3}};
    list.add("scatter", {table, positions({rows, 4}, 1000), values}, table,
             [](X x) { return scatter(x[0], 1, distinct(x[1], 1, 3), x[2]); });
    list.add("scatter_add", {table, positions({rows, 3}, 4), values}, table,
             [](X x) { return scatter_add(x[0], 1, x[1], x[2]); });
    list.add("index_add", {table, positions({3}, 4), values}, table,
             [](X x) { return index_add(x[0], -1, x[1], x[2]); });
  }
  const DType real = list.real;
  list.add("scatter_add, by a shorter index",
           {{real, {3, 4}}, positions({2, 3}, 4), {real, {3, 6}}}, {real, {3, 4}},
           [](X x) { return scatter_add(x[0], 1, x[1], x[2]); });
  list.add("index_add of rows", {{real, {3, 2}}, positions({rows}, 3), {real, {rows, 2}}},
           {real, {3, 2}}, [](X x) { return index_add(x[0], 0, x[1], x[2]); });
  const Draw cube{real, {3, 4, 3}};
  list.add("index_put", {cube, positions({4}, 1000), {real, {2, 1}}}, cube,
           [](X x) { return index_put(x[0], {{}, distinct(x[1], 0, 2)}, x[2]); });
  list.add("index_put, accumulating",
           {cube, {int64, {rows}, -3, 3}, positions({rows}, 3), {real, {rows, 4}}}, cube,
           [](X x) { return index_put(x[0], {x[1], {}, x[2]}, x[3], true); });
}

void add_sorting(List& list) {
  for (const DType t : list.every_type()) {
    const Draw lines{t, {rows, 7, 2}};
    list.add("argsort", {lines}, {int64, lines.shape}, [](X x) { return argsort(x[0], 1); });
    list.add("argsort, descending", {lines}, {int64, lines.shape},
             [](X x) { return argsort(x[0], 0, true); });
    list.add("sort", {lines}, lines, [](X x) { return sort(x[0], 1, true).values; });
  }
  list.reals("topk", {{rows, 7}}, {rows, 3}, [](X x) { return topk(x[0], 3).values; });
  list.reals("topk, smallest", {{rows, 3}}, {2, 3},
             [](X x) { return topk(x[0], 2, 0, false).values; });
}

void add_running(List& list) {
  for (const Shape& shape : {Shape{rows, 7, 2}, Shape{2, 1}, Shape{2, 0}}) {
    for (const DType t : list.every_type()) {
      list.add("cumsum", {{t, shape}}, {is_floating(t) ? t : int64, shape},
               [](X x) { return cumsum(x[0], 1); });
    }
    list.reals("cumprod", {shape}, shape, [](X x) { return cumprod(x[0], 1); });
    list.reals("logcumsumexp", {shape}, shape, [](X x) { return logcumsumexp(x[0], 1); });
  }
  list.reals("cumsum over rows", {{rows, 2}}, {rows, 2}, [](X x) { return cumsum(x[0], 0); });
}

}  // namespace

void add_indexing_by_tensors(List& list) {
  add_reads(list);
  add_writes(list);
  add_sorting(list);
  add_running(list);
}

}  // namespace weft::test::sampling
