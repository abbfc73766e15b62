#pragma once

// Peers that a test plays by hand, over real sockets.

#include <optional>
#include <span>
#include <string>
#include <vector>
#include <weft/federation.hpp>

#include "actors/messages/message.hpp"
#include "actors/net/frames.hpp"
#include "actors/net/socket.hpp"

namespace weft::test {

/// The frames of one packet.
std::vector<char> frames_of(actors::Packet packet);

/// One end of a connection. Every call waits, and throws a std::runtime_error if that is in vain.
/// It sends no heartbeats.
class Wire {
 public:
  explicit Wire(actors::Socket socket) : socket_(std::move(socket)) {}
  /// Without a handshake.
  static Wire dial(const std::string& address) { return Wire(actors::Socket::dial(address)); }
  static Wire accept(const actors::Socket& listener);
  /// Dials, and shakes hands as a driver named "mock".
  static Wire drive(const std::string& address);

  /// Sends a hello, and reads the other end's.
  actors::Hello greet(const actors::Identity& identity, actors::Versions versions = {});

  void write(std::span<const char> bytes);
  void send(actors::Packet packet) { write(frames_of(std::move(packet))); }
  /// In the conversation of the last packet that came.
  void send(const actors::Message& message) { send(actors::pack(conversation, message)); }
  /// Closes the sending direction.
  void hang_up();

  actors::Packet next_packet();
  /// The next message but Progress.
  actors::Message next_message();
  /// The same, which must be a T.
  template <class T>
  T expect() {
    actors::Message message = next_message();
    if (auto* wanted = std::get_if<T>(&message)) return std::move(*wanted);
    unexpected(message);
  }
  /// Reads up to the goodbye and the end of the connection, and returns the reason.
  std::string farewell();

  actors::Conversation conversation = 1;

 private:
  /// Nothing once the connection has ended.
  std::optional<actors::FrameReader::Item> next();
  [[noreturn]] static void unexpected(const actors::Message& message);

  actors::Socket socket_;
  actors::FrameReader reader_;
  std::vector<char> unread_;
};

/// A node that `cluster` has connected to, and whose every answer the test gives.
struct MockSite {
  static MockSite join(Cluster& cluster, const std::string& name);

  /// Reads a Run, and says that it has trained.
  actors::Run train();
  /// Waits to be fetched.
  void hand_over(actors::Outcome outcome);

  Node node;
  Wire wire;
};

/// Constructs a federation while the mocks accept its job.
Federation federate(std::vector<Node> sites, const std::vector<MockSite*>& mocks,
                    const TrainingConfig& config, const FederationOptions& options = {});

}  // namespace weft::test
