#include "runtime/compile/fused_elementwise.hpp"

#include <algorithm>
#include <map>

#include "runtime/ops/helpers.hpp"

namespace weft::detail {
namespace {

using kernels::FusedElementwise;
using Link = FusedElementwise::Link;
using View = FusedOp::View;

/// A permute is fused only if it reads contiguous runs of at least this many elements. Shorter runs
/// are no faster in a chain than in a copy.
constexpr std::int64_t short_run = 8;

std::optional<Link> link_of(Op op) {
  const auto& kernel = definition(op).kernel;
  if (const auto* kind = std::get_if<kernels::Unary::Kind>(&kernel)) {
    return Link{.kind = Link::Kind::unary, .unary = *kind};
  }
  if (const auto* kind = std::get_if<kernels::Binary::Kind>(&kernel)) {
    return Link{.kind = Link::Kind::binary, .binary = *kind};
  }
  switch (op) {
    case Op::where: return Link{Link::Kind::where};
    case Op::cast: return Link{Link::Kind::copy};
    case Op::sum: return Link{Link::Kind::sum};
    case Op::broadcast:
    case Op::permute:
    case Op::slice: return Link{Link::Kind::load};
    default: return {};
  }
}

bool has_types_of_chain(const Graph& graph, const Operation& operation) {
  const DType in = graph.specs[operation.instruction.inputs.back()].dtype;
  const DType out = graph.specs[operation.out()].dtype;
  if (!operation.is(Op::cast)) return in == DType::float32;
  return out == DType::float32 && (in == DType::uint8 || in == DType::boolean);
}

View view_of(const Graph& graph, Id value, const Shape& shape, const kernels::Extents& strides,
             std::int64_t offset = 0) {
  const auto layout = kernels::merge_dimensions<1>(grid_of(shape), {strides});
  const std::int64_t count = layout.grid.sizes[0];
  const bool in_order = layout.grid.rank == 1 && (count == 1 || layout.strides[0][0] == 1);
  return {value, layout, offset, in_order && count == graph.specs[value].count()};
}

std::vector<View> views_of(const Graph& graph, const Operation& operation) {
  const Settings settings = operation.settings();
  const Id first = operation.in(0);
  const Shape& shape = graph.specs[operation.out()].shape;
  const kernels::Extents dense = dense_strides(graph.specs[first].shape);
  if (operation.is(Op::sum)) return {view_of(graph, first, graph.specs[first].shape, dense)};
  if (operation.is(Op::permute)) {
    kernels::Extents strides{};
    for (std::size_t i = 0; i < shape.rank(); ++i) strides[i] = dense[settings.integers(0)[i]];
    return {view_of(graph, first, shape, strides)};
  }
  if (operation.is(Op::slice)) {
    return {view_of(graph, first, shape, dense, settings.integer(1) * dense[settings.integer(0)])};
  }
  std::vector<View> views;
  views.reserve(operation.instruction.inputs.size());
  for (const Id id : operation.instruction.inputs) {
    views.push_back(view_of(graph, id, shape, read_as({graph.specs[id]}, shape).strides));
  }
  return views;
}

bool same_elements(const Graph& graph, const View& a, const View& b) {
  if (graph.owner[a.value] != graph.owner[b.value]) return false;
  return (a.whole && b.whole) ||
         (a.offset == b.offset && a.layout.grid.sizes == b.layout.grid.sizes &&
          a.layout.strides == b.layout.strides);
}

/// A fused kernel without its addresses, and the values that will supply them.
struct KernelBuilder {
  FusedElementwise chain;
  std::vector<View> views;  ///< By source. Each is an input of the operation.
  std::vector<Id> results;  ///< By sink. Each is an output of the operation.
  std::vector<std::vector<std::size_t>> reusable;  ///< By sink, the inputs that it may overwrite.
};

KernelBuilder builder_for(const Graph& graph, std::span<const FusedOp> members) {
  KernelBuilder builder{{.count = members[0].count}};
  FusedElementwise& chain = builder.chain;
  std::map<Id, int> links;  // By result.
  std::vector<int> loads;   // By source.
  const auto add = [&](Link link) {
    chain.links.push_back(std::move(link));
    return static_cast<int>(chain.links.size()) - 1;
  };
  const auto link_for = [&](const View& view) {
    if (const auto inside = links.find(graph.owner[view.value]); inside != links.end()) {
      return inside->second;
    }
    for (std::size_t i = 0; i < loads.size(); ++i) {
      if (same_elements(graph, view, builder.views[i])) return loads[i];
    }
    builder.views.push_back(view);
    chain.sources.push_back({graph.specs[view.value].dtype, view.layout});
    return loads.emplace_back(add({.source = static_cast<int>(loads.size())}));
  };
  for (const FusedOp& member : members) {
    Link link = member.link;
    for (const View& view : member.views) link.operands.push_back(link_for(view));
    if (link.kind == Link::Kind::load) link.kind = Link::Kind::copy;
    if (link.kind == Link::Kind::sum) chain.row = member.row;
    if (member.is_needed_outside) {
      link.sink = static_cast<int>(chain.sinks.size());
      chain.sinks.push_back({graph.specs[member.result].dtype});
      builder.results.push_back(member.result);
    }
    const bool is_idle = link.kind == Link::Kind::copy && !member.is_needed_outside;
    links[member.result] = is_idle ? link.operands[0] : add(link);
  }
  return builder;
}

/// Merges a multiplication into the addition or subtraction that is its only reader, which saves
/// storing the product.
void fold_products(std::vector<Link>& links) {
  using B = kernels::Binary::Kind;
  const auto is = [](const Link& link, B kind) {
    return link.kind == Link::Kind::binary && link.binary == kind;
  };
  std::vector<int> reads(links.size());
  for (const Link& link : links) {
    for (const int operand : link.operands) ++reads[operand];
  }
  std::vector<bool> folded(links.size());
  for (Link& link : links) {
    for (const std::size_t side : {1, 0}) {
      if (!is(link, B::add) && !(is(link, B::sub) && side == 1)) continue;
      const int index = link.operands[side];
      const Link& product = links[index];
      if (!is(product, B::mul) || reads[index] != 1 || product.sink >= 0) continue;
      link.kind = is(link, B::add) ? Link::Kind::add_product : Link::Kind::subtract_product;
      link.operands = {link.operands[1 - side], product.operands[0], product.operands[1]};
      folded[index] = true;
    }
  }
  std::vector<Link> kept;
  std::vector<int> renamed(links.size());
  for (std::size_t i = 0; i < links.size(); ++i) {
    if (folded[i]) continue;
    for (int& operand : links[i].operands) operand = renamed[operand];
    renamed[i] = static_cast<int>(kept.size());
    kept.push_back(std::move(links[i]));
  }
  links = std::move(kept);
}

/// Assigns a scratch buffer to each link. For each sink, lists the inputs that it may overwrite
/// because no later link reads them.
void assign_memory(const Graph& graph, const UpdatedInputs& updated, KernelBuilder& builder) {
  std::vector<Link>& links = builder.chain.links;
  std::vector<std::size_t> last_read(links.size());
  for (std::size_t i = 0; i < links.size(); ++i) {
    last_read[i] = i;
    for (const int operand : links[i].operands) last_read[operand] = i;
  }
  std::vector<int> idle;
  std::vector<std::size_t> finished;  // The sources whose last read is past.
  builder.reusable.resize(builder.results.size());
  for (std::size_t i = 0; i < links.size(); ++i) {
    if (idle.empty()) idle.push_back(builder.chain.buffers++);
    links[i].buffer = idle.back();
    idle.pop_back();
    for (std::size_t k = 0; k <= i; ++k) {
      if (last_read[k] != i) continue;
      idle.push_back(links[k].buffer);
      if (links[k].source >= 0) finished.push_back(links[k].source);
    }
    if (links[i].sink < 0 || links[i].kind == Link::Kind::sum) continue;
    const Id result = builder.results[links[i].sink];
    std::vector<std::size_t>& reusable = builder.reusable[links[i].sink];
    for (const std::size_t source : finished) {
      const Id input = graph.owner[builder.views[source].value];
      const bool fits =
          builder.views[source].whole && graph.specs[input].dtype == graph.specs[result].dtype;
      const bool is_replaced = updated.replaces[result] == input;
      if (fits && (is_replaced || !updated.is_updated[input])) {
        reusable.insert(is_replaced ? reusable.begin() : reusable.end(), source);
      }
    }
  }
}

}  // namespace

std::optional<FusedOp> as_fused_op(const Graph& graph, const Operation& operation) {
  const std::optional<Link> link =
      operation.fused ? std::nullopt : link_of(operation.instruction.op);
  if (!link || !has_types_of_chain(graph, operation)) return {};
  const std::int64_t count =
      graph.specs[operation.is(Op::sum) ? operation.in(0) : operation.out()].count();
  if (count == 0) return {};
  FusedOp member{&operation,      *link, views_of(graph, operation),
                 operation.out(), count, count / graph.specs[operation.out()].count()};
  if (operation.is(Op::sum)) {
    const Settings settings = operation.settings();
    const auto axis =
        axis_of(graph.specs[operation.in(0)].shape, settings.integer(0), settings.integer(1));
    // A row length of 1 is not fused, since to the kernel it means that the chain has no sum.
    if (axis.inner != 1 || axis.length == 1 || axis.length > FusedElementwise::longest_row)
      return {};
  } else if (operation.is(Op::permute)) {
    const auto& [grid, strides] = member.views[0].layout;
    if (strides[0][grid.rank - 1] != 1 || grid.sizes[grid.rank - 1] < short_run) return {};
  }
  return member;
}

UpdatedInputs::UpdatedInputs(const Graph& graph)
    : is_updated(graph.specs.size()), replaces(graph.specs.size()) {
  for (std::size_t i = 0; i < graph.updated; ++i) {
    is_updated[graph.inputs[i]] = true;
    replaces[graph.owner[graph.outputs[i]]] = graph.inputs[i];
  }
}

Operation fuse(const Graph& graph, const UpdatedInputs& updated, std::span<const FusedOp> members) {
  KernelBuilder builder = builder_for(graph, members);
  fold_products(builder.chain.links);
  assign_memory(graph, updated, builder);
  Operation operation{members.back().operation->instruction};
  operation.instruction.inputs.clear();
  for (const View& view : builder.views) operation.instruction.inputs.push_back(view.value);
  operation.instruction.outputs = builder.results;
  FusedChain fused{std::move(builder.chain), {}, std::move(builder.reusable)};
  for (const View& view : builder.views) fused.offsets.push_back(view.offset);
  operation.fused = std::move(fused);
  return operation;
}

}  // namespace weft::detail
