#pragma once

// Plain values. Nothing here waits or throws, and threads may share what none of them changes.

#include <iosfwd>
#include <memory>
#include <string>
#include <utility>
#include <weft/device.hpp>

namespace weft {

namespace detail {
class Host;
}

/// Where a tensor lives: a node and a device. The default is the CPU at home, which is the calling
/// program. A Node converts to the place of its CPU.
class Place {
 public:
  Place() = default;
  Place(Device device) : device_(device) {}
  Place(std::shared_ptr<detail::Host> host, Device device)
      : host_(std::move(host)), device_(device) {}

  bool is_home() const { return host_ == nullptr; }
  /// The node's name, or "home".
  const std::string& node() const;
  Device device() const { return device_; }
  /// For Weft's own use.
  const std::shared_ptr<detail::Host>& host() const { return host_; }

  friend bool operator==(const Place&, const Place&) = default;

 private:
  std::shared_ptr<detail::Host> host_;
  Device device_;
};

/// "home", "alice" or "alice/cuda:0".
std::string to_string(const Place& place);
std::ostream& operator<<(std::ostream& out, const Place& place);

}  // namespace weft
