// Gathers element-wise ops into chains.
//
// A chain stays open, and absorbs each op that reads its results as whole views, until some other
// operation needs one of those results. Only then is the chain closed and appended to the list of
// operations. An open chain reads only values whose producers are already in that list, so no cycle
// can form.

#include <algorithm>
#include <iterator>

#include "runtime/compile/fused_elementwise.hpp"
#include "runtime/compile/passes.hpp"

namespace weft::detail {
namespace {

struct OpenChain {
  std::vector<FusedOp> members;  ///< Empty once the chain is closed or merged into another.
  std::size_t links = 0;         ///< An upper bound on the fused kernel's number of links.
  std::int64_t row = 1;

  bool has_room_for(const OpenChain& other) const {
    return links + other.links <= kernels::FusedElementwise::most_links &&
           (row == 1 || other.row == 1 || row == other.row);
  }
};

class Chainer {
 public:
  explicit Chainer(const Graph& graph)
      : graph_(graph), updated_(graph), reads_(graph.specs.size()), open_(graph.specs.size()) {
    for (const Operation& operation : graph.operations) {
      for (const Id id : operation.instruction.inputs) ++reads_[graph.owner[id]];
    }
    for (const Id id : graph.outputs) ++reads_[graph.owner[id]];
  }

  void add(const Operation& operation) {
    if (std::optional<FusedOp> member = as_fused_op(graph_, operation))
      return add(std::move(*member));
    for (const Id id : operation.instruction.inputs) close_chain_of(id);
    operations_.push_back(operation);
  }

  std::vector<Operation> finish() {
    for (OpenChain& chain : chains_) close(chain);
    return std::move(operations_);
  }

 private:
  struct Place {
    std::size_t chain;
    bool is_sum;
  };

  void add(FusedOp member) {
    for (const FusedOp::View& view : member.views) {
      const std::optional<Place> place = open_[graph_.owner[view.value]];
      if (place && (place->is_sum || !view.whole)) close(chains_[place->chain]);
    }
    OpenChain joined{{}, 1 + member.views.size(), member.row};
    for (const FusedOp::View& view : member.views) {
      const std::optional<Place> place = open_[graph_.owner[view.value]];
      if (!place) continue;
      OpenChain& chain = chains_[place->chain];
      if (!joined.has_room_for(chain)) {
        close(chain);
        continue;
      }
      std::ranges::move(chain.members, std::back_inserter(joined.members));
      joined.links += chain.links;
      joined.row = std::max(joined.row, chain.row);
      chain = {};
    }
    joined.members.push_back(std::move(member));
    for (const FusedOp& each : joined.members) {
      open_[each.result] = Place{chains_.size(), each.operation->is(Op::sum)};
    }
    chains_.push_back(std::move(joined));
  }

  void close_chain_of(Id value) {
    if (const std::optional<Place> place = open_[graph_.owner[value]]) close(chains_[place->chain]);
  }

  void close(OpenChain& chain) {
    std::vector<FusedOp> members = std::exchange(chain, {}).members;
    for (const FusedOp& member : members) {
      for (const FusedOp::View& view : member.views) --reads_[graph_.owner[view.value]];
    }
    for (FusedOp& member : members) {
      member.is_needed_outside = reads_[member.result] > 0;
      open_[member.result].reset();
    }
    if (std::ranges::any_of(members, &FusedOp::is_needed_outside)) {
      operations_.push_back(fuse(graph_, updated_, members));
    }
  }

  const Graph& graph_;
  UpdatedInputs updated_;
  /// Indexed by owner: how often the value is read, not counting reads by closed chains.
  std::vector<std::size_t> reads_;
  std::vector<std::optional<Place>> open_;  ///< Indexed by owner: the open chain that computes it.
  std::vector<OpenChain> chains_;
  std::vector<Operation> operations_;
};

}  // namespace

void fuse_elementwise(Graph& graph) {
  Chainer chainer(graph);
  for (const Operation& operation : graph.operations) chainer.add(operation);
  graph.operations = chainer.finish();
}

}  // namespace weft::detail
