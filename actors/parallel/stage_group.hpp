#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "actors/driver/dispatcher.hpp"
#include "actors/driver/remote_host.hpp"

namespace weft::actors {

/// What a driver's parallel run needs of its cluster. The references must outlive the run.
struct DriverContext {
  std::shared_ptr<Router> router;
  Environment& environment;
  Dispatcher& dispatcher;
};

/// Thrown by StageGroup when a node, or a link between two, is lost.
struct StageLoss : Error {
  StageLoss(const std::string& message, std::string lost) : Error(message), node(std::move(lost)) {}

  std::string node;
};

/// The nodes of one parallel run, by rank, and the actor that owns their conversation. That actor
/// gathers their replies, notices a loss, and relays tensors between nodes that have no link.
class StageGroup {
 public:
  struct Reply {
    StageReply message;
    Time arrival;
  };
  using Requests = std::map<std::size_t, Message>;

  StageGroup(DriverContext context, std::vector<Contact> nodes);
  StageGroup(const StageGroup&) = delete;
  StageGroup& operator=(const StageGroup&) = delete;
  /// Ends the stages.
  ~StageGroup();

  const std::vector<Contact>& nodes() const { return nodes_; }
  /// The route between two ranks. Waits the first time.
  Route route(std::size_t a, std::size_t b);
  /// Lets the nodes send the driver messages with up to this many bytes of tensors.
  void allow(double bytes);

  /// The number for the `request` of the next ask().
  Id next_request() const { return request_ + 1; }
  /// Sends each rank its request, and waits for all the replies. If a node fails, cancels the
  /// others' work and throws.
  std::map<std::size_t, Reply> ask(const Requests& requests);
  /// Sends every rank a message that has no reply.
  void tell_all(const Message& message);

 private:
  struct Progress;
  class Coordinator;

  /// Checks which nodes still answer, since a fault may be the first sign of a loss.
  [[noreturn]] void fail(Dispatcher::Lock& lock);

  DriverContext context_;
  std::vector<Contact> nodes_;
  Conversation conversation_;
  Id request_ = 0;
  std::shared_ptr<Progress> progress_;  ///< Under the dispatcher's lock.
};

}  // namespace weft::actors
