#pragma once

// Plain values. Nothing here waits, and threads may share what none of them changes. Only to_dot()
// throws, for an edge to a vertex that is not there.

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <vector>
#include <weft/error.hpp>
#include <weft/source.hpp>

namespace weft {

namespace detail {
struct Cell;
}

/// Why backward did not reach an op or a parameter, or why a parameter does not learn from its
/// gradient.
enum class Cause : std::uint8_t {
  unused,              ///< Nothing leads from there to a root.
  not_differentiable,  ///< The path ends at an op such as argmax, sign or a comparison.
  detached,            ///< The path ends at `detach`, or in a NoGrad region.
  node_lost,           ///< A node on the path went away during the pass.
  left_graph,          ///< The path ends where item(), values() or grad() read a value.
  stale,               ///< The graph was built from an older value of the parameter.
  not_optimized,       ///< Optimisers step, but nothing applies, reads or clears this gradient.
  not_cleared,         ///< A step applies a gradient that an earlier step has applied.
  all_zero,            ///< This and `not_finite` need BackwardOptions::check_values.
  not_finite,
};

std::string_view to_string(Cause cause);
std::ostream& operator<<(std::ostream& out, Cause cause);

/// A parameter that a backward pass was expected to train, but that gets no gradient or does not
/// learn from it.
struct MissingGradient {
  /// If two parameters of a report share a name and a node, each name starts with the parameter's
  /// `model`, as in "Linear@main.cpp:12/weight".
  std::string name;
  std::string node;  ///< Where the parameter lives.
  Cause cause = Cause::unused;
  /// The op that cut its path, the call that read the value, or else the first op that took the
  /// parameter. Empty if no op did.
  std::string op;
  std::string op_node;  ///< Where that op ran, or the node that was lost.
  Source location;      ///< Of that op, or of the call to the parameter's module.
  /// The type of the outermost module that holds the parameter, and the line that made or first
  /// called that module: "Linear@main.cpp:12". Empty if no module holds it.
  std::string model;
  /// How many names of the parameter's path, before its own, are inside an nn::Layer.
  std::uint32_t depth_in_layer = 0;
  std::weak_ptr<const detail::Cell> cell;  ///< For Weft's own use.
};

/// Ops that a backward pass did not reach: all the calls of one op, from one line, on one node.
struct Unreachable {
  std::string op;
  std::string node;
  Cause cause = Cause::unused;
  Source location;
  std::size_t count = 0;
};

/// What one backward pass reached, and what it did not.
///
/// The report covers the parameters and modules that the roots were computed from, even through
/// `detach` or another op that stops gradients, and those used on the same thread since the
/// previous pass. Use under NoGrad counts only if its result feeds a root. docs/gradient-checks.md
/// has the rules.
struct BackwardReport {
  /// Ops that the pass reached, grouped as in Unreachable.
  struct Reached {
    std::string op;
    std::string node;
    Source location;
    std::size_t count = 0;
  };
  struct Parameter {
    std::string name;
    std::string node;
  };
  /// Data flows from one vertex to another. Vertices are numbered through `parameters`, `missing`,
  /// `functions` and `unreachable`, in that order.
  struct Edge {
    std::size_t from = 0;
    std::size_t to = 0;
  };

  std::vector<MissingGradient> missing;  ///< By name.
  std::vector<Unreachable> unreachable;  ///< Not a fault: another path may reach the parameters.
  std::vector<Parameter> frozen;         ///< Not a fault: these require no gradient.
  std::vector<Parameter> parameters;     ///< Those that got a gradient, and are not missing.
  std::vector<Reached> functions;
  std::vector<Edge> edges;
  std::vector<std::string> nodes;  ///< The nodes that hold an op or parameter above.

  /// Not a fault: the pass did not reach these parameters, but a later pass could, from a tensor
  /// that the program still holds.
  std::vector<Parameter> pending;

  /// Whether every parameter got a gradient.
  bool ok() const { return missing.empty(); }
};

struct ReportOptions {
  /// Also list what is not a fault: frozen and pending parameters, and ops that were not reached.
  bool notes = false;
  /// Name every parameter and draw every module. The default counts the parameters of each module,
  /// and folds the inside of layers and of large models.
  bool all_names = false;
};

/// For people: a line of totals, and then each fault, with its parameters and what to change.
std::string to_string(const BackwardReport& report, const ReportOptions& options = {});
std::ostream& operator<<(std::ostream& out, const BackwardReport& report);
std::string to_json(const BackwardReport& report);
/// A Graphviz diagram with a box for each module, grouped by node. What does not learn is marked.
std::string to_dot(const BackwardReport& report, const ReportOptions& options = {});

/// Thrown when a backward pass is abandoned, in which case it has changed no gradient.
class BackwardError : public Error {
 public:
  BackwardError(const std::string& message, BackwardReport report)
      : Error(message), report_(std::move(report)) {}

  const BackwardReport& report() const { return report_; }

 private:
  BackwardReport report_;
};

}  // namespace weft
