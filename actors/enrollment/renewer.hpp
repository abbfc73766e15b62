#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <thread>
#include <weft/requests.hpp>

#include "actors/enrollment/certificate_messages.hpp"
#include "actors/net/security.hpp"

namespace weft::actors {

/// Takes a line that tells an owner or an operator of a new certificate.
using Announce = std::function<void(const std::string& line)>;
/// `announce`, or if that is empty, a function that logs the line.
Announce or_log(Announce announce);

/// Asks the coordinator at `address` to renew this end's certificate, and waits for its answer.
Grant request_renewal(const std::string& address, const Security& security,
                      const ClientOptions& options);

/// Checks a renewed certificate, and writes it to the file `cert` of the credentials, or to
/// `renewed` if that fails. Returns the file. The key stays the same and the write is atomic, so
/// the files match whenever the process ends.
std::filesystem::path save_renewal(const Credentials& credentials, const std::string& pem);

/// Renews a certificate once two thirds of its lifetime have passed, until this object is
/// destroyed. It dials and waits on a thread of its own, as a Dialler does. It logs each cause of
/// failure once, and tries again after a fraction of the time that is left.
class Renewer {
 public:
  /// Asks for the renewal. Returns nothing if there is nobody to ask now.
  using Ask = std::function<std::optional<Grant>(const std::stop_token&)>;

  Renewer(std::shared_ptr<const Credentials> credentials, Ask ask, Announce announce);

 private:
  /// Renews if it is time to, and returns how long to pause.
  Duration attempt(const std::stop_token& stop);
  void warn_once(const std::string& text);

  std::shared_ptr<const Credentials> credentials_;
  Ask ask_;
  Announce announce_;
  std::set<std::string> warnings_;
  std::jthread thread_;
};

}  // namespace weft::actors
