#pragma once

// The messages that list what a node publishes, and that set up a direct route between two nodes of
// one driver.

#include <string>
#include <vector>
#include <weft/node.hpp>

#include "actors/messages/streams.hpp"

namespace weft::actors {

/// A listing, and what a driver must know to use it.
struct Offer {
  static constexpr std::size_t max_word_bytes = 256;  ///< The longest name or tag.
  static constexpr std::size_t max_tags = 32;

  Listing listing;
  bool released = true;          ///< Of a dataset: whether a stream may open it.
  bool trains = false;           ///< Of a model: whether the site updates its weights.
  bool passes_gradient = false;  ///< Of a model: whether a gradient reaches its input.
};

/// The error text for a name that is not published, such as: it has no dataset "x"; it publishes
/// "a", "b".
std::string describe_absence(const std::vector<Offer>& offers, Listing::Kind kind,
                             const std::string& name);

/// Asks a node what it publishes. Answered at once by a Catalogue with the same `request`.
struct Describe {
  Id request = 0;
};

struct Catalogue {
  static constexpr std::size_t max_offers = 1024;

  Id request = 0;
  std::vector<Offer> offers;  ///< A `call` names a model by its position among the models here.
  Holdings holdings;
  std::string device;  ///< The device that runs the node's jobs, for display.
  /// Two of the node's Limits, so that a driver need not send what would be refused. 0 if not
  /// given.
  std::uint64_t tensor_bytes = 0;
  std::uint64_t driver_bytes = 0;
};

/// Throws, with both sizes, if a single tensor of `bytes` is over either of those limits.
void check_tensor_fits(std::uint64_t bytes, std::uint64_t tensor_bytes, std::uint64_t driver_bytes);

/// Sets up a direct route between two nodes. A driver sends this first to the listening node, which
/// answers Introduced, and then to the other node, with `greets` set. That node dials unless it has
/// a link already, and sends Introduced to the listener, which forwards it to the driver. From then
/// on the ticket is a Route between the two.
struct Introduce {
  Route ticket = 0;
  std::string partner;
  bool greets = false;
  std::string address;  ///< The partner's address. Empty if it is in the same process.
};

struct Introduced {
  Route ticket = 0;
};

/// From the driver or either node: the route is closed, or could not be opened.
struct Parted {
  Route ticket = 0;
  std::string reason;
};

/// To the tensor store: the attempt to dial for a ticket has ended.
struct Dialled {
  static constexpr bool internal = true;
  Route ticket = 0;
  std::string failure;
};

}  // namespace weft::actors
