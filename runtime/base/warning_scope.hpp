#pragma once

#include <functional>
#include <string>

namespace weft::detail {

/// Receives warnings in place of the log handler. Any thread may call it, so it must own what it
/// uses, and must not wait or log.
using WarningSink = std::function<void(const std::string&)>;

/// A scope in which this thread's warnings go to a sink, so that a process that runs several jobs
/// can tell whose they are. With an empty sink, they go to the log handler.
class WarningScope {
 public:
  explicit WarningScope(WarningSink sink);
  WarningScope(const WarningScope&) = delete;
  WarningScope& operator=(const WarningScope&) = delete;
  ~WarningScope();

  /// This thread's sink, for work that it hands to another thread.
  static WarningSink current();

 private:
  WarningSink sink_;
  const WarningSink* outer_;
};

}  // namespace weft::detail
