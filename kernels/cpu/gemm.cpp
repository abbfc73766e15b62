// Matrix products, built on Eigen's packets (SIMD vectors).
//
// Eigen's own product packs both operands into buffers that it allocates, which costs too much for
// the small products of training. Here an operand is copied only where that saves time, one
// cache-sized piece at a time. The order in which an element is summed depends on k alone.

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "kernels/cpu/matrix.hpp"
#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/run.hpp"
#include "kernels/dispatch.hpp"

namespace weft::kernels::cpu {
namespace {

namespace simd = Eigen::internal;

template <class T>
using Packet = typename simd::packet_traits<T>::type;
template <class T>
constexpr std::int64_t packet_size = simd::packet_traits<T>::size;

// A tile of c is kept in registers, along with one row of a panel (a range of b's columns) and one
// element of a.
constexpr int panel_rows = 6;
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int tile_packets = 4;  // Of 32 registers.
#else
constexpr int tile_packets = 2;  // Of 16.
#endif

template <class T>
constexpr std::int64_t panel_width = tile_packets * packet_size<T>;
constexpr std::int64_t panel_depth = 256;
constexpr std::int64_t block_rows = 528;  // Rows of a that share one packing of a panel.
constexpr std::int64_t strip_rows = 48;   // Rows of a that stay in cache for a group of panels.
constexpr std::int64_t group_panels = 256 / panel_width<float>;

static_assert(((group_panels * panel_width<double>)+strip_rows) * panel_depth * sizeof(double) <=
              product_scratch_bytes);

// Packing a panel costs more than it saves if a has few rows, or if b's rows are already close
// together in memory.
constexpr std::int64_t few_rows = 24;
constexpr std::int64_t short_row = 128;

/// Writes the last `columns` columns of a tile, which do not fill a packet. It is not inlined, so
/// that all tile shapes share one copy of the code.
template <class T>
[[gnu::noinline]] void write_ragged(const Product<T>& panel, std::int64_t row, std::int64_t rows,
                                    std::int64_t columns, const T* sums) {
  const std::int64_t first = panel.n - columns;
  for (std::int64_t i = 0; i < rows; ++i, sums += packet_size<T>) {
    T* const out = &panel.c(row + i, first);
    if (panel.start.data == nullptr) {
      for (std::int64_t j = 0; j < columns; ++j) out[j] = sums[j];
    } else {
      const T* const start = &panel.start(row + i, first);
      for (std::int64_t j = 0; j < columns; ++j) out[j] = start[j] + (panel.factor * sums[j]);
    }
  }
}

/// Computes the `Rows` rows of `panel` from `row` on. Each row of panel.b holds `Packets` whole
/// packets, though panel.n may end inside the last.
template <class T, int Rows, int Packets>
void multiply_tile(const Product<T>& panel, std::int64_t row) {
  constexpr std::int64_t width = Packets * packet_size<T>;
  const Matrix<const T> a = panel.a.from(row, 0);
  const Matrix<const T> b = panel.b;
  const Matrix<T> c = panel.c.from(row, 0);
  const Matrix<const T> start = panel.start;
  const bool starts_elsewhere = start.data != nullptr && start.data != panel.c.data;

  // The tile of c is seldom in the cache, and there is time to fetch it while the sums are made.
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    for (std::int64_t j = 0; j < width; j += 64 / sizeof(T)) {
      __builtin_prefetch(c.data + (i * c.row_stride) + j, 1);
      if (starts_elsewhere) __builtin_prefetch(&start(row + i, j));
    }
  }

  std::array<Packet<T>, std::size_t{Rows} * Packets> sums;
#pragma GCC unroll 32
  for (Packet<T>& sum : sums) sum = simd::pset1<Packet<T>>(0);
  for (std::int64_t k = 0; k < panel.k; ++k) {
    const T* b_row = b.data + (k * b.row_stride);
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const auto left = simd::pset1<Packet<T>>(a(i, k));
#pragma GCC unroll 8
      for (int j = 0; j < Packets; ++j) {
        Packet<T>& sum = sums[(i * Packets) + j];
        sum = simd::pmadd(left, simd::ploadu<Packet<T>>(b_row + (j * packet_size<T>)), sum);
      }
    }
  }

  const auto factor = simd::pset1<Packet<T>>(panel.factor);
  const std::int64_t ragged = width == panel.n ? 0 : panel.n % packet_size<T>;
  alignas(64) std::array<T, Rows * packet_size<T>> rest;
#pragma GCC unroll 32
  for (int s = 0; s < Rows * Packets; ++s) {
    const int i = s / Packets;
    const std::int64_t j = s % Packets * packet_size<T>;
    if (j + packet_size<T> == width && ragged != 0) {
      simd::pstore(&rest[i * packet_size<T>], sums[s]);
      continue;
    }
    if (start.data != nullptr) {
      const T* before = start.data + ((row + i) * start.row_stride) + j;
      sums[s] = simd::pmadd(factor, sums[s], simd::ploadu<Packet<T>>(before));
    }
    simd::pstoreu(c.data + (i * c.row_stride) + j, sums[s]);
  }
  if (ragged != 0) write_ragged(panel, row, Rows, ragged, rest.data());
}

template <class T>
using TileFunction = void (*)(const Product<T>&, std::int64_t);

template <class T>
TileFunction<T> tile_function(std::int64_t rows, std::int64_t packets) {
  static constexpr auto table = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&multiply_tile<T, (I / tile_packets) + 1, (I % tile_packets) + 1>...};
  }(std::make_integer_sequence<int, panel_rows * tile_packets>());
  return table[((rows - 1) * tile_packets) + packets - 1];
}

/// Copies rows of whole packets end to end.
template <class T>
void copy_rows(Matrix<const T> from, std::int64_t rows, std::int64_t width, T* to) {
  constexpr std::int64_t ahead = 8;  // The hardware prefetcher misses rows pages apart.
  for (std::int64_t i = 0; i < rows; ++i, to += width) {
    const T* row = from.data + (i * from.row_stride);
    const T* later = from.data + (std::min(i + ahead, rows - 1) * from.row_stride);
    for (std::int64_t j = 0; j < width; j += packet_size<T>) {
      __builtin_prefetch(later + j);
      simd::pstore(to + j, simd::ploadu<Packet<T>>(row + j));
    }
  }
}

/// Packs up to one packet's worth of b's columns, which are contiguous, with zeros after them.
template <class T>
void pack_columns(Matrix<const T> b, std::int64_t depth, std::int64_t columns, Matrix<T> packed) {
  std::int64_t k = 0;
  for (; k + packet_size<T> <= depth; k += packet_size<T>) {
    simd::PacketBlock<Packet<T>, packet_size<T>> square;
#pragma GCC unroll 16
    for (int j = 0; j < packet_size<T>; ++j) {
      square.packet[j] = j < columns ? simd::ploadu<Packet<T>>(b.data + (j * b.column_stride) + k)
                                     : simd::pset1<Packet<T>>(0);
    }
    simd::ptranspose(square);
#pragma GCC unroll 16
    for (int i = 0; i < packet_size<T>; ++i) simd::pstore(&packed(k + i, 0), square.packet[i]);
  }
  for (; k < depth; ++k) {
    for (std::int64_t j = 0; j < packet_size<T>; ++j) packed(k, j) = j < columns ? b(k, j) : 0;
  }
}

/// Lays out panel.b as rows of whole packets.
template <class T>
Matrix<const T> pack(const Product<T>& panel, T* buffer) {
  const std::int64_t width = divide_up(panel.n, packet_size<T>) * packet_size<T>;
  const Matrix<T> packed{buffer, width};
  if (panel.b.column_stride != 1) {
    for (std::int64_t j = 0; j < panel.n; j += packet_size<T>) {
      pack_columns(panel.b.from(0, j), panel.k, panel.n - j, packed.from(0, j));
    }
  } else if (panel.n != width) {
    std::fill_n(buffer, panel.k * width, T{0});
    move_blocks<Write::assign>(packed, panel.b, {panel.k, panel.n});
  } else {
    copy_rows(panel.b, panel.k, width, buffer);
  }
  return packed.read_only();
}

template <class T>
bool needs_packing(const Product<T>& panel) {
  return panel.b.column_stride != 1 || panel.n % packet_size<T> != 0 ||
         (panel.m > few_rows && panel.b.row_stride > short_row);
}

template <class T>
void multiply_panel(const Product<T>& panel) {
  // Tiles of nearly equal height, since a short one cannot keep the multipliers busy.
  const std::int64_t packets = divide_up(panel.n, packet_size<T>);
  const std::int64_t tiles = divide_up(panel.m, panel_rows);
  const std::int64_t height = panel.m / tiles;
  const std::int64_t taller = panel.m % tiles;
  for (std::int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const std::int64_t rows = tile < taller ? height + 1 : height;
    tile_function<T>(rows, packets)(panel, row);
    row += rows;
  }
}

/// Splits a product into parallel tasks: one for each block of rows and panel of columns.
template <class T>
struct Tiling {
  explicit Tiling(const Product<T>& product)
      : blocks(divide_up(product.m, block_rows)),
        packets(divide_up(product.n, packet_size<T>)),
        panels(divide_up(packets, tile_packets)),
        cycles(product.m * packets * product.k) {}

  std::int64_t tasks() const { return blocks * panels; }

  /// The first column of a panel, and the end of its last packet.
  Range columns(std::int64_t panel) const {
    const Range own = part_of(packets, panels, panel);
    return {own.begin * packet_size<T>, own.end * packet_size<T>};
  }

  std::int64_t blocks;
  std::int64_t packets;
  std::int64_t panels;
  std::int64_t cycles;
};

/// The part of a product that computes the rows `rows` of c.
template <class T>
Product<T> rows_of(Product<T> product, Range rows) {
  product.m = rows.size();
  product.a = product.a.from(rows.begin, 0);
  product.c = product.c.from(rows.begin, 0);
  if (product.start.data != nullptr) product.start = product.start.from(rows.begin, 0);
  return product;
}

/// The part of a product that computes the columns `columns` of c, summing at most panel_depth
/// terms from `k` on.
template <class T>
Product<T> panel_of(const Product<T>& product, Range columns, std::int64_t k) {
  const std::int64_t j = columns.begin;
  const Matrix<const T> start = k == 0 ? product.start : product.c.read_only();
  const Matrix<const T> b =
      product.packed ? Matrix<const T>{product.b.data + (j * product.k), columns.size()}.from(k, 0)
                     : product.b.from(k, j);
  return {.m = product.m,
          .n = std::min(columns.end, product.n) - j,
          .k = std::min(panel_depth, product.k - k),
          .a = product.a.from(0, k),
          .b = b,
          .c = product.c.from(0, j),
          .start = start.data != nullptr ? start.from(0, j) : start,
          .factor = product.factor};
}

/// Multiplies a group of adjacent panels, one strip of rows at a time.
template <class T>
void multiply_group(std::span<const Product<T>> panels, T* buffer) {
  const Product<T>& first = panels[0];
  // Columns of a that lie far apart would compete for a few cache sets, so they are copied.
  const bool scattered = first.a.column_stride > short_row && first.k > few_rows;
  for (std::int64_t i = 0; i < first.m; i += strip_rows) {
    const Range rows{i, std::min(i + strip_rows, first.m)};
    Matrix<const T> a = first.a.from(i, 0);
    if (scattered && rows.size() % packet_size<T> == 0) {
      copy_rows(a.transposed(), first.k, rows.size(), buffer);
      a = {buffer, 1, rows.size()};
    }
    for (const Product<T>& panel : panels) {
      Product<T> strip = rows_of(panel, rows);
      strip.a = a;
      multiply_panel(strip);
    }
  }
}

template <class T>
void multiply_part(const Product<T>& product, const Tiling<T>& tiling, Range tasks,
                   std::byte* scratch) {
  T* const strip = reinterpret_cast<T*>(scratch);
  T* const packed = strip + (strip_rows * panel_depth);
  // With few rows, a stays in cache anyway. Panels are then taken one at a time, so that each is
  // still in cache after it is packed.
  const std::int64_t together = product.m > 2 * strip_rows ? group_panels : 1;
  std::array<Product<T>, group_panels> panels;
  while (tasks.size() > 0) {
    const std::int64_t i = tasks.begin / tiling.panels * block_rows;
    const Product<T> block = rows_of(product, {i, std::min(i + block_rows, product.m)});
    const std::int64_t first = tasks.begin % tiling.panels;
    const std::int64_t count = std::min({together, tiling.panels - first, tasks.size()});
    for (std::int64_t k = 0; k < product.k; k += panel_depth) {
      for (std::int64_t p = 0; p < count; ++p) {
        Product<T>& panel = panels[p] = panel_of(block, tiling.columns(first + p), k);
        if (product.packed || !needs_packing(panel)) continue;
        panel.b = pack(panel, packed + (p * panel_width<T> * panel_depth));
      }
      multiply_group<T>(std::span(panels).first(count), strip);
    }
    tasks.begin += count;
  }
}

template <class T>
Matrix<const T> right_side(const Gemm& kernel, std::int64_t item) {
  const T* b = static_cast<const T*>(kernel.b) + (item * kernel.k * kernel.n);
  return kernel.transpose_b ? Matrix<const T>{b, kernel.k}.transposed()
                            : Matrix<const T>{b, kernel.n};
}

/// Runs a Gemm. If `start` is not null, it has the result's shape and is added in place of the
/// bias.
template <class T>
void gemm(const Gemm& kernel, const T* start, T factor, bool packed, Host& host) {
  const std::int64_t m = kernel.m;
  const std::int64_t n = kernel.n;
  const std::int64_t k = kernel.k;
  const auto* bias = static_cast<const T*>(kernel.bias);
  const auto item = [&](std::int64_t i) -> Product<T> {
    using Input = Matrix<const T>;
    const T* a = static_cast<const T*>(kernel.a) + (i * m * k);
    return {.m = m,
            .n = n,
            .k = k,
            .a = kernel.transpose_a ? Input{a, m}.transposed() : Input{a, k},
            .b = right_side<T>(kernel, i),
            .c = {static_cast<T*>(kernel.out) + (i * m * n), n},
            .start = start != nullptr ? Input{start + (i * m * n), n} : Input{bias, 0},
            .factor = factor,
            .packed = packed};
  };
  std::byte* const scratch = host.scratch(host.threads() * product_scratch_bytes);
  if (k == 0) {
    T* const out = static_cast<T*>(kernel.out);
    for (std::int64_t i = 0; i < kernel.batch * m * n; ++i) {
      out[i] = start != nullptr ? start[i] : bias != nullptr ? bias[i % n] : 0;
    }
  } else if (kernel.batch == 1) {
    multiply(item(0), host, scratch);
  } else {
    const Tiling<T> tiling(item(0));
    parallel_for(host, kernel.batch, kernel.batch * tiling.cycles, [&](Range items, int thread) {
      for (std::int64_t i = items.begin; i < items.end; ++i) {
        multiply_part(item(i), tiling, {0, tiling.tasks()},
                      scratch + (thread * product_scratch_bytes));
      }
    });
  }
}

}  // namespace

template <class T>
void multiply(const Product<T>& product, Host& host, std::byte* scratch) {
  const Tiling<T> tiling(product);
  parallel_for(host, tiling.tasks(), tiling.cycles, [&](Range tasks, int thread) {
    multiply_part(product, tiling, tasks, scratch + (thread * product_scratch_bytes));
  });
}

template void multiply(const Product<float>&, Host&, std::byte*);
template void multiply(const Product<double>&, Host&, std::byte*);

void run(const Gemm& kernel, Host& host) {
  with_floating(kernel.dtype, [&]<class T>() { gemm<T>(kernel, nullptr, 1, false, host); });
}

void run(const PackMatrix& kernel, Host& host) {
  const Gemm& gemm = kernel.product;
  const Product<float> whole{.n = gemm.n, .k = gemm.k, .b = right_side<float>(gemm, 0)};
  const Tiling<float> tiling(whole);
  parallel_for_each(host, tiling.panels, gemm.n * gemm.k / 2, [&](std::int64_t panel) {
    const auto [first, end] = tiling.columns(panel);
    pack<float>({.n = std::min(end, gemm.n) - first, .k = gemm.k, .b = whole.b.from(0, first)},
                static_cast<float*>(gemm.out) + (first * gemm.k));
  });
}

void run(const Multiply& kernel, Host& host) {
  const float factor = kernel.factor != nullptr ? *kernel.factor : 1;
  gemm(kernel.product, kernel.start, kernel.subtract ? -factor : factor, kernel.packed, host);
}

}  // namespace weft::kernels::cpu
