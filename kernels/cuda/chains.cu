// Runs chains of element-wise ops, many in one launch.
//
// The host translates each chain into a list of steps, which travels in the kernel's parameters. A
// block interprets one chain's steps for a range of its elements, and keeps intermediate values in
// shared memory. A step does one operation with the function that the unfused kernel calls, so it
// rounds alike. Row sums are left to the Reduce kernel, for the same reason.

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/cuda/block.cuh"
#include "kernels/element_math.hpp"
#include "kernels/fused_kernels.hpp"

namespace weft::kernels::cuda {
namespace {

using Link = FusedElementwise::Link;

struct Step {
  enum class Kind : std::uint8_t {
    load_floats,
    load_bytes,
    store_floats,
    store_bools,
    copy,
    unary,
    binary,
    where,
  };
  Kind kind;
  std::uint8_t detail;  ///< The kind of a Unary or a Binary, or the rank of a load.
  std::uint8_t out;     ///< A buffer, as are the operands.
  std::array<std::uint8_t, 3> operands;
  std::uint16_t first_dimension;  ///< Of a load.
  void* data;                     ///< Of a load or a store.
};

struct Dimension {
  Index size;
  Index stride;
};

/// The elements of a block's range that one thread computes. No other thread touches them, so the
/// steps need no barriers.
struct OwnElements {
  int first;
  int end;

  template <class Body>
  __device__ void each(const Body& body) const {
    for (int i = first; i < end; i += block_threads) body(i);
  }
};

template <Unary::Kind Op = Unary::Kind{}>
__device__ void run_unary(int kind, OwnElements own, float* out, const float* a) {
  if constexpr (Op != Unary::Kind::count) {
    constexpr int number = static_cast<int>(Op);
    if (kind != number) return run_unary<static_cast<Unary::Kind>(number + 1)>(kind, own, out, a);
    own.each([&](int i) { out[i] = unary<Op>(a[i]); });
  }
}

template <Binary::Kind Op = Binary::Kind{}>
__device__ void run_binary(int kind, OwnElements own, float* out, const float* a, const float* b) {
  if constexpr (Op != Binary::Kind::count) {
    constexpr int number = static_cast<int>(Op);
    if (kind != number) {
      return run_binary<static_cast<Binary::Kind>(number + 1)>(kind, own, out, a, b);
    }
    own.each([&](int i) { out[i] = static_cast<float>(binary<Op>(a[i], b[i])); });
  }
}

/// The work of one launch. Any one chain fits.
struct ChainBatch {
  static constexpr int shared_floats = 8192;
  using Shared = std::array<float, shared_floats>;

  struct Chain {
    Index count;
    Index end_block;  ///< Its blocks follow those of the chain before it, as do its steps.
    int end_step;
    int range;  ///< The number of elements for each block, and in each buffer.
  };

  std::array<Chain, 32> chains;
  std::array<Step, 6 * FusedElementwise::most_links> steps;
  std::array<Dimension, max_rank * FusedElementwise::most_links> dimensions;

  template <class T>
  __device__ void load(const Step& step, OwnElements own, Index start, float* out) const {
    const auto* data = static_cast<const T*>(step.data);
    const Dimension* layout = &dimensions[step.first_dimension];
    if (step.detail == 1) {
      const Index stride = layout->stride;
      return own.each([&](int i) { out[i] = data[(start + i) * stride]; });
    }
    own.each([&](int i) {
      Index rest = start + i;
      Index offset = 0;
      for (int d = step.detail - 1; d > 0; --d) {
        const Index above = rest / layout[d].size;
        offset += (rest - (above * layout[d].size)) * layout[d].stride;
        rest = above;
      }
      out[i] = data[offset + (rest * layout->stride)];
    });
  }

  __device__ void run_step(const Step& step, OwnElements own, Index start, float* buffers,
                           int range) const {
    float* out = buffers + (step.out * range);
    const float* a = buffers + (step.operands[0] * range);
    const float* b = buffers + (step.operands[1] * range);
    const float* c = buffers + (step.operands[2] * range);
    switch (step.kind) {
      case Step::Kind::load_floats: return load<float>(step, own, start, out);
      case Step::Kind::load_bytes: return load<std::uint8_t>(step, own, start, out);
      case Step::Kind::store_floats:
        return own.each([&](int i) { static_cast<float*>(step.data)[start + i] = a[i]; });
      case Step::Kind::store_bools:
        return own.each([&](int i) { static_cast<bool*>(step.data)[start + i] = a[i] != 0; });
      case Step::Kind::copy: return own.each([&](int i) { out[i] = a[i]; });
      case Step::Kind::unary: return run_unary(step.detail, own, out, a);
      case Step::Kind::binary: return run_binary(step.detail, own, out, a, b);
      case Step::Kind::where: return own.each([&](int i) { out[i] = a[i] != 0 ? b[i] : c[i]; });
    }
  }

  __device__ void operator()(const Block<Shared>& block) const {
    int index = 0;
    while (chains[index].end_block <= block.index()) ++index;
    const Chain chain = chains[index];
    const Chain before = index == 0 ? Chain{} : chains[index - 1];
    const Index start = (block.index() - before.end_block) * chain.range;
    const auto count = static_cast<int>(std::min<Index>(chain.range, chain.count - start));
    block.phase([&](int thread, Shared& buffers) {
      if (thread >= count) return;
      for (int i = before.end_step; i < chain.end_step; ++i) {
        run_step(steps[i], {thread, count}, start, buffers.data(), chain.range);
      }
    });
  }
};

/// A chain as steps, and as the sums to queue before and after them.
class Translation {
 public:
  std::vector<Step> steps;
  std::vector<Dimension> dimensions;
  std::vector<Reduce> sums_before;
  std::vector<Reduce> sums_after;
  std::vector<std::shared_ptr<float>> scratch;

  Translation(const FusedElementwise& chain, const Queue& queue) : chain_(chain) {
    // A source that is only summed need not be loaded.
    std::vector<bool> is_read(chain.links.size());
    for (const Link& link : chain.links) {
      if (link.kind == Link::Kind::sum && dense_source(operand(link, 0)) != nullptr) continue;
      for (const int index : link.operands) is_read[index] = true;
    }
    for (std::size_t i = 0; i < chain.links.size(); ++i) {
      const Link& link = chain.links[i];
      if (link.kind == Link::Kind::sum) {
        add_sum(link, queue);
      } else if (is_read[i] || link.sink >= 0) {
        add_link(link);
        if (link.sink >= 0) add_store(link, chain.sinks[link.sink]);
      }
    }
  }

 private:
  const Link& operand(const Link& link, std::size_t i) const {
    return chain_.links[link.operands[i]];
  }

  /// The address of the link's values, if it loads consecutive floats. Otherwise null.
  const void* dense_source(const Link& link) const {
    if (link.kind != Link::Kind::load) return nullptr;
    const auto& [dtype, layout, data] = chain_.sources[link.source];
    const bool is_dense = layout.grid.rank == 1 && layout.strides[0][0] == 1;
    return is_dense && dtype == DType::float32 ? data : nullptr;
  }

  template <class Detail = int>
  Step& add(Step::Kind kind, const Link& link, std::array<int, 3> operands, Detail detail = 0) {
    const auto byte = [](auto x) { return static_cast<std::uint8_t>(x); };
    return steps.emplace_back(Step{kind,
                                   byte(detail),
                                   byte(link.buffer),
                                   {byte(operands[0]), byte(operands[1]), byte(operands[2])},
                                   static_cast<std::uint16_t>(dimensions.size()),
                                   nullptr});
  }

  void add_link(const Link& link) {
    std::array<int, 3> in{};
    for (std::size_t i = 0; i < link.operands.size(); ++i) in[i] = operand(link, i).buffer;
    if (link.kind == Link::Kind::load) {
      const auto& [dtype, layout, data] = chain_.sources[link.source];
      const auto kind = dtype == DType::float32 ? Step::Kind::load_floats : Step::Kind::load_bytes;
      add(kind, link, in, layout.grid.rank).data = const_cast<void*>(data);
      for (int d = 0; d < layout.grid.rank; ++d) {
        dimensions.push_back({layout.grid.sizes[d], layout.strides[0][d]});
      }
    } else if (link.kind == Link::Kind::unary) {
      add(Step::Kind::unary, link, in, link.unary);
    } else if (link.kind == Link::Kind::binary) {
      add(Step::Kind::binary, link, in, link.binary);
    } else if (link.kind == Link::Kind::copy || link.kind == Link::Kind::where) {
      add(link.kind == Link::Kind::copy ? Step::Kind::copy : Step::Kind::where, link, in);
    } else {
      // As one step, nvcc would fuse the two, and round only once.
      add(Step::Kind::binary, link, {in[1], in[2]}, Binary::Kind::mul);
      add(Step::Kind::binary, link, {in[0], link.buffer},
          link.kind == Link::Kind::add_product ? Binary::Kind::add : Binary::Kind::sub);
    }
  }

  void add_store(const Link& link, const FusedElementwise::Sink& sink) {
    const auto kind =
        sink.dtype == DType::float32 ? Step::Kind::store_floats : Step::Kind::store_bools;
    add(kind, link, {link.buffer}).data = sink.data;
  }

  void add_sum(const Link& link, const Queue& queue) {
    const Link& terms = operand(link, 0);
    Reduce sum{Reduce::Kind::sum,
               DType::float32,
               {chain_.count / chain_.row, chain_.row, 1},
               dense_source(terms),
               chain_.sinks[link.sink].data};
    // A sink may overwrite the source, so the sum of a source goes first.
    if (sum.in != nullptr) return sums_before.push_back(sum);
    if (terms.sink >= 0 && chain_.sinks[terms.sink].dtype == DType::float32) {
      sum.in = chain_.sinks[terms.sink].data;
    } else {
      float* stored = scratch.emplace_back(queue.scratch<float>(chain_.count)).get();
      add_store(terms, {DType::float32, stored});
      sum.in = stored;
    }
    sums_after.push_back(sum);
  }

  const FusedElementwise& chain_;
};

/// Gathers chains into launches.
class ChainLauncher {
 public:
  explicit ChainLauncher(const Queue& queue) : queue_(queue) {}

  void add(const FusedElementwise& chain, const Translation& translation) {
    if (translation.steps.empty()) return;
    if (chains_ == batch_.chains.size() ||
        steps_ + translation.steps.size() > batch_.steps.size() ||
        dimensions_ + translation.dimensions.size() > batch_.dimensions.size()) {
      launch();
    }
    for (Step step : translation.steps) {
      step.first_dimension = static_cast<std::uint16_t>(step.first_dimension + dimensions_);
      batch_.steps.at(steps_++) = step;
    }
    for (const Dimension& dimension : translation.dimensions) {
      batch_.dimensions.at(dimensions_++) = dimension;
    }
    const int room = ChainBatch::shared_floats / chain.buffers;
    const int range = room < block_threads ? room / warp_threads * warp_threads
                                           : std::min(room / block_threads, 8) * block_threads;
    blocks_ += divide_up(chain.count, range);
    batch_.chains[chains_++] = {chain.count, blocks_, static_cast<int>(steps_), range};
  }

  void launch() {
    if (blocks_ > 0) for_each_block(queue_, blocks_, batch_);
    chains_ = steps_ = dimensions_ = 0;
    blocks_ = 0;
  }

 private:
  const Queue& queue_;
  ChainBatch batch_{};
  std::size_t chains_ = 0;
  std::size_t steps_ = 0;
  std::size_t dimensions_ = 0;
  Index blocks_ = 0;
};

}  // namespace

void run(std::span<const FusedElementwise> chains, const Queue& queue) {
  ChainLauncher launcher(queue);
  for (const FusedElementwise& chain : chains) {
    const Translation translation(chain, queue);
    for (const Reduce& sum : translation.sums_before) run(sum, queue);
    launcher.add(chain, translation);
    if (!translation.sums_after.empty()) launcher.launch();
    for (const Reduce& sum : translation.sums_after) run(sum, queue);
  }
  launcher.launch();
}

}  // namespace weft::kernels::cuda
