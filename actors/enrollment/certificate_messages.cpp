#include "actors/enrollment/certificate_messages.hpp"

#include <fmt/core.h>

#include "enrollment_generated.h"
#include "runtime/base/verify_flatbuffer.hpp"

namespace weft::actors {
namespace {

namespace wire = schema::enrollment;
using flatbuffers::FlatBufferBuilder;
using WireBytes = flatbuffers::Vector<std::uint8_t>;

constexpr const char* record_identifier = "WFTE";
constexpr std::uint32_t record_version = 1;

template <class Bytes>
flatbuffers::Offset<WireBytes> add_bytes(FlatBufferBuilder& builder, const Bytes& bytes) {
  return builder.CreateVector(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
}

template <class Bytes = std::string>
Bytes take_bytes(const WireBytes* bytes) {
  return Bytes(bytes->data(), bytes->data() + bytes->size());
}

template <class Table>
Body finish_body(FlatBufferBuilder& builder, flatbuffers::Offset<Table> root,
                 const char* identifier = nullptr) {
  builder.Finish(root, identifier);
  return {builder.GetBufferPointer(), builder.GetBufferPointer() + builder.GetSize()};
}

template <class Table>
const Table& root_table(std::span<const std::uint8_t> bytes, std::string_view what,
                        const char* identifier = nullptr) {
  const Table* table = detail::verified<Table>(bytes, identifier);
  if (table == nullptr) throw Error(fmt::format("{} is not a valid FlatBuffer", what));
  return *table;
}

Identity decode_holder(const flatbuffers::String* name, std::uint8_t role) {
  if (role > static_cast<std::uint8_t>(Role::submitter)) {
    throw Error(fmt::format("role {} is unknown", role));
  }
  Identity holder{name->str(), static_cast<Role>(role)};
  check_name(holder.name, holder.role);
  return holder;
}

/// An id names a file, so it may hold only hexadecimal digits.
std::string decode_request_id(const flatbuffers::String* id) {
  constexpr std::size_t longest = 64;
  if (id->size() > longest ||
      id->string_view().find_first_not_of("0123456789abcdef") != std::string_view::npos) {
    throw Error("a request's id is malformed");
  }
  return id->str();
}

template <class Table>
Body finish_query(FlatBufferBuilder& builder, flatbuffers::Offset<Table> table) {
  return finish_body(
      builder, wire::CreateQuery(builder, wire::KindTraits<Table>::enum_value, table.Union()));
}

auto query_table(FlatBufferBuilder& builder, const Application& application) {
  return wire::CreateApplication(
      builder, builder.CreateString(application.holder.name),
      static_cast<std::uint8_t>(application.holder.role),
      add_bytes(builder, application.public_key), add_bytes(builder, application.key_proof),
      add_bytes(builder, application.token_key), add_bytes(builder, application.token_proof),
      application.token_expiry.time_since_epoch().count(),
      add_bytes(builder, application.endorsement));
}

auto query_table(FlatBufferBuilder& builder, const RenewalRequest& renewal) {
  return wire::CreateRenewal(builder, builder.CreateString(renewal.proof.chain),
                             add_bytes(builder, renewal.proof.bytes));
}

auto query_table(FlatBufferBuilder& builder, const ListWaiting& list) {
  return wire::CreateListWaiting(builder, builder.CreateString(list.after));
}

auto query_table(FlatBufferBuilder& builder, const SignerVerdict& verdict) {
  return wire::CreateVerdict(
      builder, builder.CreateString(verdict.id), builder.CreateString(verdict.grant.certificate),
      builder.CreateString(verdict.grant.revocations), builder.CreateString(verdict.refusal));
}

}  // namespace

std::chrono::sys_seconds checked_date(std::int64_t seconds) {
  constexpr std::int64_t year_10000 = 253'402'300'800;
  if (seconds < 0 || seconds >= year_10000) throw Error("a date is out of range");
  return std::chrono::sys_seconds(std::chrono::seconds(seconds));
}

Body encode_query(const CertificateQuery& query) {
  FlatBufferBuilder builder;
  return std::visit(
      [&](const auto& kind) { return finish_query(builder, query_table(builder, kind)); }, query);
}

CertificateQuery decode_query(std::span<const std::uint8_t> bytes) {
  const auto& query = root_table<wire::Query>(bytes, "the request");
  if (const auto* table = query.kind_as_Verdict()) {
    return SignerVerdict{decode_request_id(table->id()),
                         {table->certificate()->str(), table->revocations()->str()},
                         table->refusal()->str()};
  }
  if (bytes.size() > max_application_bytes) {
    throw Error(fmt::format("a request of {} bytes is over the limit of {}", bytes.size(),
                            max_application_bytes));
  }
  if (const auto* table = query.kind_as_Application()) {
    return Application{decode_holder(table->name(), table->role()),
                       take_bytes(table->public_key()),
                       take_bytes(table->key_proof()),
                       take_bytes(table->token_key()),
                       take_bytes(table->token_proof()),
                       checked_date(table->token_expiry()),
                       take_bytes(table->endorsement())};
  }
  if (const auto* table = query.kind_as_Renewal()) {
    return RenewalRequest{{table->chain()->str(), take_bytes<Body>(table->proof())}};
  }
  if (const auto* table = query.kind_as_ListWaiting()) {
    return ListWaiting{decode_request_id(table->after())};
  }
  throw Error(fmt::format("request type {} is unknown", static_cast<unsigned>(query.kind_type())));
}

Body encode_grant(const Grant& grant) {
  FlatBufferBuilder builder;
  return finish_body(builder, wire::CreateGrant(builder, builder.CreateString(grant.certificate),
                                                builder.CreateString(grant.revocations)));
}

Grant decode_grant(std::span<const std::uint8_t> bytes) {
  const auto& grant = root_table<wire::Grant>(bytes, "the answer");
  return {grant.certificate()->str(), grant.revocations()->str()};
}

Body encode_waiting(const std::vector<WaitingRequest>& requests) {
  FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<wire::WaitingRequest>> tables;
  tables.reserve(requests.size());
  for (const auto& [id, query] : requests) {
    tables.push_back(
        wire::CreateWaitingRequest(builder, builder.CreateString(id), add_bytes(builder, query)));
  }
  return finish_body(builder, wire::CreateWaiting(builder, builder.CreateVector(tables)));
}

std::vector<WaitingRequest> decode_waiting(std::span<const std::uint8_t> bytes) {
  const auto& tables = *root_table<wire::Waiting>(bytes, "the list of requests").requests();
  if (tables.size() > waiting_page_size) throw Error("the list of requests is too long");
  std::vector<WaitingRequest> requests;
  for (const wire::WaitingRequest* table : tables) {
    if (table->query()->size() > max_application_bytes) throw Error("a request is too large");
    requests.push_back({decode_request_id(table->id()), take_bytes<Body>(table->query())});
  }
  return requests;
}

Body encode_record(const EnrollmentRecord& record) {
  FlatBufferBuilder builder;
  const auto table = wire::CreateRecord(
      builder, record_version, builder.CreateString(record.holder.name),
      static_cast<std::uint8_t>(record.holder.role), record.expiry.time_since_epoch().count(),
      record.lifetime.count(), builder.CreateString(record.fingerprint),
      add_bytes(builder, record.query), builder.CreateString(record.grant.certificate),
      builder.CreateString(record.grant.revocations), builder.CreateString(record.refusal));
  return finish_body(builder, table, record_identifier);
}

EnrollmentRecord decode_record(std::span<const std::uint8_t> bytes) {
  const auto& record = root_table<wire::Record>(bytes, "the record", record_identifier);
  if (record.version() != record_version) {
    throw Error(fmt::format("the record has version {}, and this Weft reads version {}",
                            record.version(), record_version));
  }
  return {decode_holder(record.name(), record.role()),
          checked_date(record.expiry()),
          checked_date(record.lifetime()).time_since_epoch(),
          record.fingerprint()->str(),
          take_bytes<Body>(record.query()),
          {record.certificate()->str(), record.revocations()->str()},
          record.refusal()->str()};
}

}  // namespace weft::actors
