// The GPU check's cases for the kernels that make, move or combine single elements.

#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "kernels/check_cases.hpp"

namespace weft::kernels {
namespace {

constexpr std::int64_t grid_rows = 29;
constexpr std::int64_t grid_columns = 37;
constexpr std::int64_t few_elements = grid_rows * grid_columns;
constexpr std::int64_t many_elements = 70'001;  // Past a 16-bit index.
constexpr Grid plane{2, {grid_rows, grid_columns}};
constexpr Extents row_major{grid_columns, 1};

/// Values in the domain of every element-wise function if `positive`, and otherwise of both signs.
/// A floating input starts with NaN.
void* operand(CheckRun& run, DType dtype, std::int64_t count, bool positive) {
  if (!is_floating(dtype)) return run.input(dtype, count, -4, 5);
  return run.input(dtype, count, [&](std::int64_t i, double u) {
    if (i == 0) return std::numeric_limits<double>::quiet_NaN();
    // Quarters give equal operands, zeros, and halves to round.
    if (!positive && i % 3 == 0) return std::floor(16 * u - 8) / 4;
    return positive ? 0.5 + (2 * u) : (6 * u) - 3;
  });
}

/// Builds a FusedElementwise one operation at a time. Each call returns the operation's index.
class ChainBuilder {
 public:
  using Link = FusedElementwise::Link;

  ChainBuilder(CheckRun& run, std::int64_t rows, std::int64_t columns)
      : run_(run), grid_{2, {rows, columns}}, chain_{.count = rows * columns} {}

  int load(DType dtype, const void* data, const Extents& strides) {
    chain_.sources.push_back({dtype, merge_dimensions<1>(grid_, {strides}), data});
    return add({.source = static_cast<int>(chain_.sources.size()) - 1});
  }
  int load(const float* dense) { return load(DType::float32, dense, {grid_.sizes[1], 1}); }
  int unary(Unary::Kind kind, int x) {
    return add({.kind = Link::Kind::unary, .operands = {x}, .unary = kind});
  }
  int binary(Binary::Kind kind, int a, int b) {
    return add({.kind = Link::Kind::binary, .operands = {a, b}, .binary = kind});
  }
  int add(Link link) {
    link.buffer = chain_.buffers++;
    chain_.links.push_back(std::move(link));
    return link_count() - 1;
  }

  int store(int link, DType dtype = DType::float32, void* to = nullptr) {
    chain_.links[link].sink = static_cast<int>(chain_.sinks.size());
    chain_.sinks.push_back({dtype, to != nullptr ? to : run_.output(dtype, chain_.count)});
    return link;
  }
  void store_row_sums(int link) {
    chain_.row = grid_.sizes[1];
    store(add({Link::Kind::sum, {link}}), DType::float32, run_.output(grid_.sizes[0]));
  }

  const FusedElementwise& chain() const { return chain_; }

 private:
  int link_count() const { return static_cast<int>(chain_.links.size()); }

  CheckRun& run_;
  Grid grid_;
  FusedElementwise chain_;
};

/// A step of SGD with momentum, which overwrites the weight and its velocity.
FusedElementwise momentum_chain(CheckRun& run, std::int64_t count, const float* rate) {
  using Kind = ChainBuilder::Link::Kind;
  ChainBuilder chain(run, 1, count);
  float* const weight = run.floats(count);
  float* const velocity = run.floats(count);
  run.overwrites(weight);
  run.overwrites(velocity);
  const int factor = chain.load(DType::float32, rate, {});
  const int next =
      chain.add({Kind::add_product, {chain.load(run.floats(count)), factor, chain.load(velocity)}});
  chain.store(next, DType::float32, velocity);
  chain.store(chain.add({Kind::subtract_product, {chain.load(weight), factor, next}}),
              DType::float32, weight);
  return chain.chain();
}

FusedElementwise masked_sum_chain(CheckRun& run, std::int64_t rows, std::int64_t columns) {
  using Kind = ChainBuilder::Link::Kind;
  ChainBuilder chain(run, rows, columns);
  const int x = chain.load(DType::float32, run.floats(rows * columns), {1, rows});
  const int pixel = chain.load(DType::uint8, run.input(DType::uint8, rows, 0, 4), {1, 0});
  const int mask = chain.load(DType::boolean, run.input(DType::boolean, columns), {0, 1});
  chain.store(chain.add({Kind::copy, {pixel}}));
  chain.store(chain.binary(Binary::Kind::less, x, pixel), DType::boolean);
  chain.store_row_sums(chain.store(chain.add({Kind::where, {mask, x, pixel}})));
  return chain.chain();
}

bool needs_positive(Unary::Kind kind) {
  return kind == Unary::Kind::log || kind == Unary::Kind::sqrt || kind == Unary::Kind::log1p;
}

bool needs_positive(Binary::Kind kind) {
  return kind == Binary::Kind::div || kind == Binary::Kind::pow;
}

DType result_type(Binary::Kind kind, DType dtype) {
  return kind >= Binary::Kind::equal ? DType::boolean : dtype;
}

template <class Kind>
std::vector<Kind> all_kinds() {
  std::vector<Kind> kinds(static_cast<std::size_t>(Kind::count));
  for (std::size_t i = 0; i < kinds.size(); ++i) kinds[i] = static_cast<Kind>(i);
  return kinds;
}

template <class Kind>
std::string kind_and_type(Kind kind, DType dtype) {
  return fmt::format("kind {} of {}", static_cast<int>(kind), to_string(dtype));
}

}  // namespace

template <>
KernelCases cases_of<Fill>() {
  KernelCases all{"Fill"};
  for (const DType dtype : checked_types) {
    all.add(std::string(to_string(dtype)), [=](CheckRun& run) {
      run.expect_same_bits();
      run.launch(Fill{dtype, few_elements, -0.1, 7, run.output(dtype, few_elements)});
    });
  }
  return all;
}

template <>
KernelCases cases_of<Iota>() {
  KernelCases all{"Iota"};
  all.add("int64", [](CheckRun& run) {
    void* const out = run.output(DType::int64, many_elements);
    run.launch(Iota{many_elements, static_cast<std::int64_t*>(out)});
  });
  return all;
}

template <>
KernelCases cases_of<Cast>() {
  KernelCases all{"Cast"};
  for (const DType from : checked_stored_types) {
    for (const DType to : checked_stored_types) {
      if (from == to) continue;
      all.add(fmt::format("{} to {}", to_string(from), to_string(to)), [=](CheckRun& run) {
        run.expect_same_bits();
        run.launch(Cast{from, to, few_elements, run.input(from, few_elements, -100, 100),
                        run.output(to, few_elements)});
      });
    }
  }
  return all;
}

template <>
KernelCases cases_of<Copy>() {
  KernelCases all{"Copy"};
  const auto add = [&](const char* name, DType dtype, const Grid& grid, const Extents& in,
                       const Extents& out, std::int64_t count) {
    all.add(fmt::format("{} of {}", name, to_string(dtype)), [=](CheckRun& run) {
      run.expect_same_bits();
      run.launch(
          Copy{dtype, grid, {run.input(dtype, count, 0, 100), in}, run.output(dtype, count), out});
    });
  };
  for (const DType dtype : checked_stored_types) {
    add("a transpose", dtype, plane, {1, grid_rows}, row_major, few_elements);
    add("a dense copy", dtype, plane, row_major, row_major, few_elements);
  }
  add("a broadcast into a slice", DType::float32, plane, {0, 1}, {2 * grid_columns, 1},
      2 * few_elements);
  add("a split into heads", DType::float32, {4, {2, 3, 17, 64}}, {3264, 64, 192, 1},
      {3264, 1088, 64, 1}, 6528);
  return all;
}

template <>
KernelCases cases_of<Unary>() {
  KernelCases all{"Unary"};
  all.add("a long tanh in place", [](CheckRun& run) {
    float* const x = run.floats(many_elements);
    run.overwrites(x);
    run.launch(Unary{Unary::Kind::tanh, DType::float32, many_elements, x, x});
  });
  for (const Unary::Kind kind : all_kinds<Unary::Kind>()) {
    for (const DType dtype : checked_numbers) {
      if (Unary::needs_floating(kind) && !is_floating(dtype)) continue;
      all.add(kind_and_type(kind, dtype), [=](CheckRun& run) {
        run.launch(Unary{kind, dtype, few_elements,
                         operand(run, dtype, few_elements, needs_positive(kind)),
                         run.output(dtype, few_elements)});
      });
    }
  }
  return all;
}

template <>
KernelCases cases_of<Binary>() {
  KernelCases all{"Binary"};
  const auto add = [&](Binary::Kind kind, DType dtype, const Extents& strides_of_b) {
    all.add(kind_and_type(kind, dtype), [=](CheckRun& run) {
      const void* a = operand(run, dtype, few_elements, needs_positive(kind));
      const void* b = operand(run, dtype, few_elements, needs_positive(kind));
      run.launch(Binary{kind,
                        dtype,
                        plane,
                        {a, row_major},
                        {b, strides_of_b},
                        run.output(result_type(kind, dtype), few_elements)});
    });
  };
  for (const Binary::Kind kind : all_kinds<Binary::Kind>()) {
    add(kind, DType::float32, row_major);
    for (const DType dtype : checked_types) {
      if (Binary::needs_floating(kind) && !is_floating(dtype)) continue;
      if (kind != Binary::Kind::sub || dtype != DType::boolean) add(kind, dtype, {0, 1});
    }
  }
  return all;
}

template <>
KernelCases cases_of<Where>() {
  KernelCases all{"Where"};
  for (const DType dtype : checked_types) {
    all.add(std::string(to_string(dtype)), [=](CheckRun& run) {
      run.expect_same_bits();
      run.launch(Where{dtype,
                       plane,
                       {run.input(DType::boolean, few_elements), row_major},
                       {run.input(dtype, grid_columns, 0, 100), {0, 1}},
                       {run.input(dtype, few_elements, 0, 100), {1, grid_rows}},
                       run.output(dtype, few_elements)});
    });
  }
  return all;
}

template <>
KernelCases cases_of<Uniform>() {
  KernelCases all{"Uniform"};
  for (const DType dtype : checked_floats) {
    for (const bool is_window : {false, true}) {
      all.add(fmt::format("{}{}", to_string(dtype), is_window ? " for a micro-batch" : ""),
              [=](CheckRun& run) {
                static constexpr std::array<double, 5> key{0x1p40 + 3, 5, grid_rows, 40, 1};
                const void* stored =
                    run.input(DType::int64, 5, [](std::int64_t i, double /*u*/) { return key[i]; });
                run.expect_same_bits();
                run.launch(Uniform{dtype, few_elements, static_cast<const std::int64_t*>(stored), 9,
                                   run.output(dtype, few_elements), is_window});
              });
    }
  }
  return all;
}

template <>
KernelCases cases_of<SecretNormal>() {
  KernelCases all{"SecretNormal"};
  all.add("float64", [](CheckRun& run) {
    constexpr std::int64_t count = 9'001;
    run.launch(SecretNormal{count, run.integers(4, -0x1p62, 0x1p62), 0x1'0000'0002,
                            static_cast<double*>(run.output(DType::float64, count))});
  });
  return all;
}

template <>
KernelCases cases_of<FusedElementwise>() {
  KernelCases all{"FusedElementwise"};
  all.add("an optimiser's step on many tensors", [](CheckRun& run) {
    const float* const rate = run.floats(1, 0.5, 0.9);
    std::vector<FusedElementwise> chains{momentum_chain(run, 9'001, rate)};
    for (std::int64_t i = 0; i < 70; ++i) chains.push_back(momentum_chain(run, 1 + (i * 3), rate));
    run.launch_chains(std::move(chains));
  });
  all.add("masks and sums of rows", [](CheckRun& run) {
    run.launch_chains({masked_sum_chain(run, 301, 5), masked_sum_chain(run, grid_rows, 131),
                       masked_sum_chain(run, 3, FusedElementwise::longest_row)});
  });
  all.add("the longest chain", [](CheckRun& run) {
    ChainBuilder chain(run, grid_rows, grid_columns);
    std::vector<int> terms(FusedElementwise::most_links / 2);
    for (int& term : terms) term = chain.load(run.floats(few_elements));
    int total = chain.unary(Unary::Kind::neg, terms[0]);
    for (const int term : std::span(terms).subspan(1)) {
      total = chain.binary(Binary::Kind::add, total, term);
    }
    chain.store(total);
    run.launch_chains({chain.chain()});
  });
  all.add("every function", [](CheckRun& run) {
    ChainBuilder chain(run, grid_rows, grid_columns);
    const auto load = [&](bool positive) {
      return chain.load(static_cast<float*>(operand(run, DType::float32, few_elements, positive)));
    };
    const std::array a{load(false), load(true)};
    const std::array b{load(false), load(true)};
    std::vector<FusedElementwise> chains;
    const auto add = [&](const auto& link) {
      ChainBuilder own = chain;
      own.store(link(own));
      chains.push_back(own.chain());
    };
    for (const Unary::Kind kind : all_kinds<Unary::Kind>()) {
      add([&](ChainBuilder& own) { return own.unary(kind, a[needs_positive(kind) ? 1 : 0]); });
    }
    for (const Binary::Kind kind : all_kinds<Binary::Kind>()) {
      const std::size_t i = needs_positive(kind) ? 1 : 0;
      add([&](ChainBuilder& own) { return own.binary(kind, a[i], b[i]); });
    }
    run.launch_chains(std::move(chains));
  });
  return all;
}

}  // namespace weft::kernels
