// Runs a FusedElementwise: applies each operation in turn to one block of elements at a time.

#include <algorithm>

#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/run.hpp"
#include "kernels/cpu/simd.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/element_math.hpp"

namespace weft::kernels::cpu {
namespace {

constexpr std::int64_t usual_block = 1024;

/// A block of values. Offsets into it are ANDed with `mask`, so a block of equal values can be
/// stored as one vector with a mask of 0.
struct Block {
  const float* data;
  std::int64_t mask = -1;
};

template <class Function, class... Blocks>
void apply(float* out, std::int64_t count, const Function& function, Blocks... in) {
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) store(out + i, function(load(in.data + (i & in.mask))...));
  if (i == count) return;
  store_first(out + i, function(load_first(in.data + (i & in.mask), count - i)...), count - i);
}

void apply(Binary::Kind kind, float* out, std::int64_t count, Block left, Block right) {
  using Kind = Binary::Kind;
  using V = Floats;
  const auto with = [&](const auto& function) { apply(out, count, function, left, right); };
  // NOLINTBEGIN(misc-redundant-expression): only NaN differs from itself.
  switch (kind) {
    case Kind::add: return with([](V a, V b) { return a + b; });
    case Kind::sub: return with([](V a, V b) { return a - b; });
    case Kind::mul: return with([](V a, V b) { return a * b; });
    case Kind::div: return with([](V a, V b) { return a / b; });
    case Kind::maximum: return with([](V a, V b) { return b != b ? b : b > a ? b : a; });
    case Kind::minimum: return with([](V a, V b) { return b != b ? b : b < a ? b : a; });
    case Kind::gate: return with([](V a, V b) { return b <= 0 ? V{} : a; });
    case Kind::equal: return with([](V a, V b) { return a == b ? splat(1) : V{}; });
    case Kind::not_equal: return with([](V a, V b) { return a != b ? splat(1) : V{}; });
    case Kind::less: return with([](V a, V b) { return a < b ? splat(1) : V{}; });
    case Kind::less_equal: return with([](V a, V b) { return a <= b ? splat(1) : V{}; });
    default: break;
  }
  // A kind with no vector form is computed a lane at a time.
  with_kind(kind, [&]<Kind Op>() {
    with([](V a, V b) {
      for (std::size_t i = 0; i < sizeof(V) / sizeof(float); ++i) a[i] = binary<Op>(a[i], b[i]);
      return a;
    });
  });
  // NOLINTEND(misc-redundant-expression)
}

void copy(Block in, float* out, std::int64_t count) {
  apply(out, count, [](Floats x) { return x; }, in);
}

/// Writes `count` values to a buffer that has room for a vector more.
template <class T>
void read_run(const T* in, std::int64_t stride, std::int64_t count, float* out) {
  if (stride == 0) {
    const Floats value = splat(*in);
    for (std::int64_t i = 0; i < count; i += lanes) store(out + i, value);
  } else if (stride != 1) {
    for (std::int64_t i = 0; i < count; ++i) out[i] = in[i * stride];
  } else if constexpr (std::is_same_v<T, float>) {
    copy({in}, out, count);
  } else {
    std::copy_n(in, count, out);
  }
}

/// Returns the elements `range` of a source: in place if they are contiguous floats, or else copied
/// into `buffer`.
template <class T>
Block read(const FusedElementwise::Source& source, Range range, float* buffer) {
  const Extents& sizes = source.layout.grid.sizes;
  const Extents& strides = source.layout.strides[0];
  const int last = source.layout.grid.rank - 1;
  Extents index;
  std::int64_t rest = range.begin;
  std::int64_t offset = 0;
  for (int d = last; d >= 0; --d) {
    index[d] = d == 0 ? rest : rest % sizes[d];
    if (d != 0) rest /= sizes[d];
    offset += index[d] * strides[d];
  }
  const T* const data = static_cast<const T*>(source.data);
  const std::int64_t length = sizes[last];
  const std::int64_t stride = strides[last];
  std::int64_t column = index[last];
  if (column + range.size() <= length) {
    if (stride == 0) {
      store(buffer, splat(data[offset]));
      return {buffer, 0};
    }
    if constexpr (std::is_same_v<T, float>) {
      if (stride == 1) return {data + offset};
    }
  }
  for (std::int64_t done = 0;;) {
    const std::int64_t count = std::min(length - column, range.size() - done);
    read_run(data + offset, stride, count, buffer + done);
    done += count;
    if (done == range.size()) return {buffer};
    offset -= std::exchange(column, 0) * stride;
    int d = last - 1;
    for (; ++index[d] == sizes[d]; index[d--] = 0) offset -= (sizes[d] - 1) * strides[d];
    offset += strides[d];
  }
}

/// A long chain reads and writes memory in a few bursts, and computes between them. So after each
/// operation, this fetches a part of what the next block will read and write.
class BlockPrefetcher {
 public:
  BlockPrefetcher(const FusedElementwise& chain, std::int64_t block) : count_(chain.count) {
    constexpr std::int64_t fits_in_cache = 32 * 1024;
    if (chain.count <= fits_in_cache) return;
    const auto add = [&](const void* data) {
      if (std::count(streams_.begin(), streams_.begin() + stream_count_, data) > 0) return;
      if (stream_count_ < std::ssize(streams_)) {
        streams_[stream_count_++] = static_cast<const float*>(data);
      }
    };
    for (const auto& [dtype, layout, data] : chain.sources) {
      if (dtype == DType::float32 && layout.grid.rank == 1 && layout.strides[0][0] == 1) add(data);
    }
    std::int64_t operations = 0;
    for (const FusedElementwise::Link& link : chain.links) {
      using Kind = FusedElementwise::Link::Kind;
      operations += link.kind == Kind::load ? 0 : 1;
      if (link.sink < 0 || link.kind == Kind::sum) continue;
      if (chain.sinks[link.sink].dtype == DType::float32) add(chain.sinks[link.sink].data);
    }
    if (operations >= 4) part_ = whole_lines(divide_up(block, operations));
  }

  /// Fetches the next part of the elements from `next` on.
  void fetch(std::int64_t& next) const {
    for (const std::int64_t end = std::min(next + part_, count_); next < end;
         next += floats_per_line) {
      for (int i = 0; i < stream_count_; ++i) __builtin_prefetch(streams_[i] + next, 0, 2);
    }
  }

 private:
  std::int64_t count_;
  std::int64_t part_ = 0;
  std::array<const float*, 8> streams_{};
  int stream_count_ = 0;
};

void run_block(const FusedElementwise& chain, Range range, const BlockPrefetcher& prefetcher,
               float* buffers, std::int64_t buffer_floats) {
  using Kind = FusedElementwise::Link::Kind;
  using V = Floats;
  const std::int64_t count = range.size();
  std::array<Block, FusedElementwise::most_links> blocks;
  Block* result = blocks.data();
  SerialHost alone;
  std::int64_t fetched = range.end;
  for (const FusedElementwise::Link& link : chain.links) {
    float* const buffer = buffers + (link.buffer * buffer_floats);
    const FusedElementwise::Sink* sink = link.sink < 0 ? nullptr : &chain.sinks[link.sink];
    const bool direct = sink != nullptr && sink->dtype == DType::float32 && link.kind != Kind::sum;
    float* const out = direct ? static_cast<float*>(sink->data) + range.begin : buffer;
    const auto in = [&](std::size_t i) { return blocks[link.operands[i]]; };
    const auto dense = [&](Block block) -> const float* {
      if (block.mask != 0) return block.data;
      copy(block, buffer, count);
      return buffer;
    };
    *result = {out};
    switch (link.kind) {
      case Kind::load: {
        const FusedElementwise::Source& source = chain.sources[link.source];
        *result = source.dtype == DType::float32 ? read<float>(source, range, buffer)
                                                 : read<std::uint8_t>(source, range, buffer);
        break;
      }
      case Kind::copy: copy(in(0), out, count); break;
      case Kind::unary: run(Unary{link.unary, DType::float32, count, dense(in(0)), out}); break;
      case Kind::binary: apply(link.binary, out, count, in(0), in(1)); break;
      case Kind::where:
        apply(out, count, [](V a, V b, V c) { return a != 0 ? b : c; }, in(0), in(1), in(2));
        break;
      case Kind::add_product:
        apply(out, count, [](V a, V b, V c) { return a + (b * c); }, in(0), in(1), in(2));
        break;
      case Kind::subtract_product:
        apply(out, count, [](V a, V b, V c) { return a - (b * c); }, in(0), in(1), in(2));
        break;
      case Kind::sum:
        run(Reduce{Reduce::Kind::sum,
                   DType::float32,
                   {count / chain.row, chain.row, 1},
                   dense(in(0)),
                   static_cast<float*>(chain.sinks[link.sink].data) + (range.begin / chain.row)},
            alone);
        break;
    }
    if (sink != nullptr && sink->dtype == DType::boolean) {
      std::transform(out, out + count, static_cast<std::uint8_t*>(sink->data) + range.begin,
                     [](float x) { return x != 0; });
    }
    if (link.kind != Kind::load) prefetcher.fetch(fetched);
    ++result;
  }
}

/// Chooses the number of elements in a block, which is a multiple of the sum's row length. Where
/// that allows it, a block is no longer than a source's long contiguous run, so that the source can
/// be read in place.
std::int64_t block_length(const FusedElementwise& chain) {
  std::int64_t length = usual_block;
  for (const FusedElementwise::Source& source : chain.sources) {
    const std::int64_t run = source.layout.grid.sizes[source.layout.grid.rank - 1];
    if (run >= usual_block / 4 && run % chain.row == 0) length = std::min(length, run);
  }
  return std::max<std::int64_t>(length / chain.row, 1) * chain.row;
}

}  // namespace

void run(const FusedElementwise& kernel, Host& host) {
  const std::int64_t block = block_length(kernel);
  const std::int64_t buffer_floats = whole_lines(block + lanes);
  const std::int64_t each = kernel.buffers * buffer_floats;
  float* const buffers = scratch_floats(host, host.threads() * each)[0];
  const std::int64_t cycles = kernel.count * std::ssize(kernel.links) / 8;
  const BlockPrefetcher prefetcher(kernel, block);
  parallel_for(host, divide_up(kernel.count, block), cycles, [&](Range blocks, int thread) {
    for (std::int64_t i = blocks.begin; i < blocks.end; ++i) {
      run_block(kernel, {i * block, std::min((i + 1) * block, kernel.count)}, prefetcher,
                buffers + (thread * each), buffer_floats);
    }
  });
}

}  // namespace weft::kernels::cpu
