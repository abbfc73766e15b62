#pragma once

// What the gradient report needs to know of a function, beyond what its derivative needs.

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "runtime/tensor/cell.hpp"

namespace weft::detail {

/// An op, its node and its line: what a report groups functions by.
struct Origin {
  Op op;
  std::string node;
  SourceRef source;
  std::string_view reader;  ///< Shown instead of `op` for a read: "item()", "values()" or "grad()".
};

using OriginRef = std::shared_ptr<const Origin>;

/// Orders origins by value, and not by address.
struct ByOrigin {
  bool operator()(const OriginRef& a, const OriginRef& b) const;
};

/// An op's name in reports. A send and its receive are shown as one "move".
std::string_view label(Op op);
std::string_view label(const Origin& origin);

/// Whether a Function has been reached or destroyed. It may outlive the Function, and keeps no
/// graph alive.
struct CallStatus {
  OriginRef origin;
  std::atomic<bool> reached = false;  ///< By a backward pass.
  std::atomic<bool> destroyed = false;
};

class UsageLog;

/// The part of a Function that only the gradient report uses.
struct Tracking {
  Tracking() = default;
  Tracking(const Tracking&) = delete;
  Tracking& operator=(const Tracking&) = delete;
  ~Tracking();

  std::shared_ptr<CallStatus> status;  ///< Only a function that takes a parameter has one.
  Cuts cuts;                           ///< The merged cuts of its inputs.
  std::shared_ptr<const ModuleWeights> module_weights;
  std::shared_ptr<UsageLog> usage;  ///< The log that counted it.

  // Guarded by graph_mutex().
  Cuts summary;              ///< Caches the parameter calls in its ancestry, for cuts.
  Id visited_at = 0;         ///< The id of the last search for a summary that visited it.
  std::size_t position = 0;  ///< In the list that for_all_functions() gives.
  bool detached = false;     ///< Its result, or a later one, went into `detach` or the like.
  /// Its result or a later one, with several elements, went into argmax, values() or the like.
  bool consumed = false;

  // Links in the list of all live Functions, which has its own mutex.
  bool listed = false;
  Function* previous = nullptr;
  Function* next = nullptr;
};

/// Adds a fully built Function to the list of live Functions.
void enlist(Function& function);
/// Removes a Function from that list. Call before the Function releases its inputs.
void delist(Function& function);

/// Calls `examine` with all live Functions in the process, each after its ancestors. No Function
/// can be added or removed meanwhile. Hold graph_mutex().
void for_all_functions(const std::function<void(std::span<Function* const>)>& examine);

}  // namespace weft::detail
