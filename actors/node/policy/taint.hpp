#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

namespace weft::actors {

/// Records which private datasets a value was derived from, and who may receive it. A value without
/// a taint is the driver's own data.
struct Taint {
  /// Marks a value that is still the published rows, at most selected, reshaped or cast. Such a
  /// value never leaves the node.
  struct Rows {
    std::string dataset;
    bool labels = false;

    bool operator==(const Rows&) const = default;
  };

  /// This node's datasets that the value derives from. Empty if it came from another node.
  std::set<std::string> datasets;
  /// Who may receive the value. Unset if anyone may.
  std::optional<std::set<std::string>> audience;
  std::optional<Rows> rows;

  bool operator==(const Taint&) const = default;

  bool may_reach(const std::string& name) const {
    return !rows && (!audience || audience->contains(name));
  }
};

using TaintRef = std::shared_ptr<const Taint>;

}  // namespace weft::actors
