#pragma once

#include <string>
#include <utility>

#include "actors/messages/packet.hpp"
#include "runtime/tensor/network.hpp"

namespace weft::actors {

/// What a driver needs to reach a node.
struct Contact {
  Peer peer = itself;
  std::string name;
  std::string address;    ///< Where other nodes can dial it. May be empty.
  bool is_local = false;  ///< Whether it is in the driver's process.
  bool is_on_drivers_machine = false;
  bool has_joined = false;  ///< Whether it dialled the driver.
};

/// What the Places of a driver's tensors point to.
class RemoteHost : public detail::Host {
 public:
  /// `network` must outlive this.
  RemoteHost(detail::Network& network, Contact contact)
      : network_(network), contact_(std::move(contact)) {}

  const std::string& name() const override { return contact_.name; }
  detail::Network& network() const override { return network_; }
  const Contact& contact() const { return contact_; }

 private:
  detail::Network& network_;
  Contact contact_;
};

/// The node of a remote place. `place` must not be at home.
inline const Contact& contact_of(const Place& place) {
  return static_cast<const RemoteHost&>(*place.host()).contact();
}

}  // namespace weft::actors
