#pragma once

// An authority to test under, a TLS client that breaks rules, and a proxy.

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <weft/authority.hpp>
#include <weft/cluster.hpp>

#include "actors/net/frames.hpp"
#include "actors/net/socket.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/nodes.hpp"

namespace weft::test {

inline const std::string any_port = "127.0.0.1:0";

/// A port that stays reserved for this test, and refuses connections until a Cluster listens there.
class ReservedPort {
 public:
  ReservedPort();
  const std::string& address() const { return address_; }

 private:
  actors::Socket socket_;
  std::string address_;
};

/// A fixture. It takes this process's log.
struct Deployment {
  /// Issues a certificate the first time that it is asked for a name.
  TlsFiles files(const std::string& name, CertificateRole role = CertificateRole::site);
  /// For the coordinator "hub".
  ClusterOptions hub();
  /// A site with a certificate and nine rows.
  SiteConfig site(const std::string& name, const std::string& join, const std::string& listen = {});
  /// The same, as a command. Without an address to join, it listens.
  std::vector<std::string> site_command(const std::string& name, const std::string& join,
                                        const std::string& more_keys = {});

  /// Waits for the text.
  boost::test_tools::predicate_result logged(std::string_view text) const;

  Nodes log{Where::in_process};
  Scratch scratch;
  Authority authority = Authority::create(scratch / "ca");
  std::map<std::string, TlsFiles> issued;
};

/// The command under `ulimit FLAGS`, such as "-n 72".
std::vector<std::string> with_open_files(const std::string& flags,
                                         std::vector<std::string> command);

/// Whether a round on those nine rows succeeds.
bool trains(const Node& node);

/// A client on OpenSSL alone, which shows any certificate or none, and checks nothing.
class Stranger {
 public:
  Stranger(const std::string& address, const std::optional<TlsFiles>& files, bool tls_1_2 = false);
  Stranger(const Stranger&) = delete;
  Stranger& operator=(const Stranger&) = delete;
  ~Stranger();

  /// Says hello, and returns this.
  Stranger& greet(const actors::Identity& identity);
  /// Only the packet's first frame, if it is to be `cut_short`.
  void send(actors::Packet packet, bool cut_short = false);
  /// Each throws an Error with the goodbye's reason, or with OpenSSL's.
  actors::Packet next_packet();
  /// Reads up to the end, and returns that reason.
  std::string farewell();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// An HTTP proxy on loopback, which leads to `target` whatever it is asked for.
class MockProxy {
 public:
  /// With an `answer` that has no 200 it then hangs up, and without one it stays silent.
  MockProxy(std::string target, std::string answer);

  std::string address() const { return listener_.local_address(); }
  /// The last request's head, and all that has passed through the tunnels.
  std::string request() const;
  std::string carried() const;

 private:
  void serve(const actors::Socket& client, const actors::WaitLimit& patience);

  actors::Socket listener_ = actors::Socket::listen(any_port);
  std::string target_;
  std::string answer_;
  mutable std::mutex mutex_;
  std::string request_;
  std::string carried_;
  std::jthread thread_;
};

}  // namespace weft::test
