#pragma once

// The messages and records of schema/enrollment.fbs, which explains their fields. All bytes here
// are std::strings. A decoder throws an Error for anything malformed, and checks no signature.

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "actors/net/credentials.hpp"
#include "actors/net/request_packets.hpp"

namespace weft::actors {

/// The largest Application or Renewal.
inline constexpr std::size_t max_application_bytes = std::size_t{8} << 10;
/// The most requests in one answer to a ListWaiting.
inline constexpr std::size_t waiting_page_size = 100;
/// The one refusal after which a token may be bound to the key of the request.
inline constexpr const char* coordinator_failure =
    "the coordinator has failed to handle the request; its log says why";

struct Application {
  Identity holder;
  std::string public_key;
  std::string key_proof;
  std::string token_key;
  std::string token_proof;
  std::chrono::sys_seconds token_expiry;
  std::string endorsement;
};

struct RenewalRequest {
  Signature proof;
};

struct ListWaiting {
  std::string after;
};

struct Grant {
  std::string certificate;  ///< Empty while the request waits.
  std::string revocations;
};

struct SignerVerdict {
  std::string id;
  Grant grant;
  std::string refusal;
};

using CertificateQuery = std::variant<Application, RenewalRequest, ListWaiting, SignerVerdict>;

struct WaitingRequest {
  std::string id;
  Body query;
};

struct EnrollmentRecord {
  Identity holder;
  std::chrono::sys_seconds expiry;
  std::chrono::seconds lifetime{};
  std::string fingerprint;
  Body query;
  Grant grant;
  std::string refusal;
};

Body encode_query(const CertificateQuery& query);
CertificateQuery decode_query(std::span<const std::uint8_t> bytes);
Body encode_grant(const Grant& grant);
Grant decode_grant(std::span<const std::uint8_t> bytes);
Body encode_waiting(const std::vector<WaitingRequest>& requests);
std::vector<WaitingRequest> decode_waiting(std::span<const std::uint8_t> bytes);
Body encode_record(const EnrollmentRecord& record);
EnrollmentRecord decode_record(std::span<const std::uint8_t> bytes);

/// Throws unless the count of seconds since 1970 is a date before the year 10000.
std::chrono::sys_seconds checked_date(std::int64_t seconds);

}  // namespace weft::actors
