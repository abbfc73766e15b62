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
  std::string_view reader;  ///< In place of the op: "item()", "values()" or "grad()".
};

using OriginRef = std::shared_ptr<const Origin>;

/// Orders origins by what they say.
struct ByOrigin {
  bool operator()(const OriginRef& a, const OriginRef& b) const;
};

/// An op's name for users, who know a send and its receive as one move.
std::string_view label(Op op);
std::string_view label(const Origin& origin);

/// What has become of a function. It may outlive the function, and keeps no graph alive.
struct CallStatus {
  OriginRef origin;
  std::atomic<bool> reached = false;  ///< By a backward pass.
  std::atomic<bool> destroyed = false;
};

class UsageLog;

struct Tracking {
  Tracking() = default;
  Tracking(const Tracking&) = delete;
  Tracking& operator=(const Tracking&) = delete;
  ~Tracking();

  std::shared_ptr<CallStatus> status;  ///< Only a function that takes a parameter has one.
  Cuts cuts;                           ///< Those of its inputs.
  std::shared_ptr<const ModuleWeights> module_weights;
  std::shared_ptr<UsageLog> usage;  ///< The log that counted it.

  // Guarded by graph_mutex().
  Cuts summary;              ///< Every parameter in its ancestry, once a cut has asked.
  Id visited_at = 0;         ///< The last search for such a summary that came here.
  std::size_t position = 0;  ///< In the list that for_all_functions() gives.
  bool detached = false;     ///< Its result, or a later one, went into `detach` or the like.
  bool consumed = false;     ///< The same for argmax, values() or the like, of several elements.

  // Its place in the list of all functions, which has a mutex of its own.
  bool listed = false;
  Function* previous = nullptr;
  Function* next = nullptr;
};

/// Adds a complete function to the list of those that are alive.
void enlist(Function& function);
/// Takes it off again, before it lets go of its inputs.
void delist(Function& function);

/// Shows `examine` the functions that are alive in the process, each after its ancestors. None can
/// come or go meanwhile. Hold graph_mutex().
void for_all_functions(const std::function<void(std::span<Function* const>)>& examine);

}  // namespace weft::detail
