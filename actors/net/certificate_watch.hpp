#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "actors/core/protocol.hpp"
#include "actors/net/credentials.hpp"
#include "runtime/base/text.hpp"

namespace weft::actors {

/// Warns once a day while the certificate of this node or driver is overdue. Each check
/// also loads a renewed certificate, so the expiry metric follows the file even while there is no
/// link. Any message starts the periodic checks.
class CertificateWatch final : public Protocol {
 public:
  static constexpr Duration interval{5000};

  explicit CertificateWatch(std::shared_ptr<const Credentials> credentials)
      : credentials_(std::move(credentials)) {
    check_expiry();
  }

  void receive(Envelope /*envelope*/, Outbox& out) override { due_ = out.now() + interval; }
  void tick(Outbox& out) override {
    due_ = out.now() + interval;
    check_expiry();
  }
  Time next_deadline() const override { return due_; }

 private:
  void check_expiry() {
    const std::optional<std::string> warning = expiry_warning(credentials_->dated_identity());
    if (std::exchange(warning_, warning) == warning || !warning) return;
    detail::log(LogLevel::warning, *warning);
  }

  std::shared_ptr<const Credentials> credentials_;
  std::optional<std::string> warning_;
  Time due_ = never;
};

}  // namespace weft::actors
