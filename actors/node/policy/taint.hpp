#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

namespace weft::actors {

/// What a value owes to private rows. A value without one is its driver's own.
struct Taint {
  /// Rows as they were published, apart from their choice and their type. They never leave.
  struct Rows {
    std::string dataset;
    bool labels = false;

    bool operator==(const Rows&) const = default;
  };

  std::set<std::string> datasets;                 ///< Of this node. None if it came from another.
  std::optional<std::set<std::string>> audience;  ///< Who may receive it, unless all may.
  std::optional<Rows> rows;

  bool operator==(const Taint&) const = default;

  bool may_reach(const std::string& name) const {
    return !rows && (!audience || audience->contains(name));
  }
};

using TaintRef = std::shared_ptr<const Taint>;

}  // namespace weft::actors
