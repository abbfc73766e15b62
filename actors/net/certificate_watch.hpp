#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "actors/core/protocol.hpp"
#include "actors/net/credentials.hpp"
#include "runtime/base/text.hpp"

namespace weft::actors {

/// Warns once a day while a party's own certificate is near its end. Looking at the certificate
/// also takes up a renewal, so the metric follows the file even while the party has no link. Any
/// message starts it.
class CertificateWatch final : public Protocol {
 public:
  static constexpr Duration interval{5000};

  explicit CertificateWatch(std::shared_ptr<const Credentials> credentials)
      : credentials_(std::move(credentials)) {
    look();
  }

  void receive(Envelope /*envelope*/, Outbox& out) override { due_ = out.now() + interval; }
  void tick(Outbox& out) override {
    due_ = out.now() + interval;
    look();
  }
  Time next_deadline() const override { return due_; }

 private:
  void look() {
    Identity holder = credentials_->identity();
    holder.certificate_expiry = credentials_->expiry();
    const std::optional<std::string> warning = expiry_warning(holder);
    if (std::exchange(warning_, warning) == warning || !warning) return;
    detail::log(LogLevel::warning, *warning);
  }

  std::shared_ptr<const Credentials> credentials_;
  std::optional<std::string> warning_;
  Time due_ = never;
};

}  // namespace weft::actors
