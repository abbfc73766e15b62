#include "actors/messages/status.hpp"

#include "actors/messages/tables.hpp"
#include "runtime/base/verify_flatbuffer.hpp"
#include "status_generated.h"

namespace weft::actors {
namespace {

using flatbuffers::FlatBufferBuilder;
using Expiry = std::optional<std::chrono::sys_seconds>;

flatbuffers::Optional<std::int64_t> encode(Expiry expiry) {
  if (!expiry) return {};
  return expiry->time_since_epoch().count();
}

Expiry decode_expiry(flatbuffers::Optional<std::int64_t> seconds) {
  constexpr std::int64_t year_10000 = 253'402'300'800;
  if (!seconds) return {};
  if (*seconds < 0 || *seconds >= year_10000) throw Error("a certificate's expiry date is invalid");
  return std::chrono::sys_seconds(std::chrono::seconds(*seconds));
}

Offset<schema::SiteStatus> encode(FlatBufferBuilder& builder, const SiteStatus& site) {
  std::vector<Offset<flatbuffers::String>> datasets;
  datasets.reserve(site.datasets.size());
  for (const std::string& name : site.datasets) datasets.push_back(builder.CreateString(name));
  return schema::CreateSiteStatusDirect(
      builder, site.name.c_str(), static_cast<schema::Health>(site.health), site.address.c_str(),
      site.seconds, site.reason.c_str(), site.device.c_str(), &datasets,
      encode(site.certificate_expiry), encode(site.certificate_overdue));
}

Offset<schema::JobStatus> encode(FlatBufferBuilder& builder, const JobStatus& job) {
  std::vector<Offset<schema::SiteOutcome>> outcomes;
  outcomes.reserve(job.outcomes.size());
  for (const auto& [site, outcome] : job.outcomes) {
    outcomes.push_back(schema::CreateSiteOutcomeDirect(builder, site.c_str(), outcome.c_str()));
  }
  std::vector<Offset<schema::AwaitedApproval>> awaited;
  awaited.reserve(job.awaiting_approval.size());
  for (const auto& [site, request] : job.awaiting_approval) {
    awaited.push_back(schema::CreateAwaitedApprovalDirect(builder, site.c_str(), request.c_str()));
  }
  return schema::CreateJobStatusDirect(builder, job.dataset.c_str(), job.round, job.rounds,
                                       job.progress, job.loss, &outcomes, &awaited);
}

/// Copies strings, and limits their total size: a small FlatBuffer can refer to one long string
/// very often.
class BoundedStringCopier {
 public:
  std::string operator()(const flatbuffers::String* text) {
    taken_ += sizeof(std::uint32_t) + text->size();
    check_message_bytes(taken_);
    return text->str();
  }

 private:
  std::size_t taken_ = 0;
};

}  // namespace

Packet pack_status(const Status& status) {
  FlatBufferBuilder builder;
  std::vector<Offset<schema::SiteStatus>> sites(status.sites.size());
  std::vector<Offset<schema::JobStatus>> jobs(status.jobs.size());
  for (std::size_t i = 0; i < sites.size(); ++i) sites[i] = encode(builder, status.sites[i]);
  for (std::size_t i = 0; i < jobs.size(); ++i) jobs[i] = encode(builder, status.jobs[i]);
  builder.Finish(schema::CreateStatus(
      builder, builder.CreateString(status.name), builder.CreateVector(sites),
      builder.CreateVector(jobs), builder.CreateVectorOfStrings(status.drivers),
      encode(status.certificate_expiry), encode(status.certificate_overdue)));
  check_message_bytes(builder.GetSize());
  const std::uint8_t* bytes = builder.GetBufferPointer();
  return {.bytes = {bytes, bytes + builder.GetSize()}};
}

Status unpack_status(const Packet& packet) {
  const auto* root = detail::verified<schema::Status>(packet.bytes);
  if (root == nullptr) throw Error("the status is not a valid FlatBuffer");
  const schema::Status& table = *root;
  BoundedStringCopier text;
  Status status{.name = text(table.name()),
                .certificate_expiry = decode_expiry(table.certificate_expiry()),
                .certificate_overdue = decode_expiry(table.certificate_overdue())};
  for (const schema::SiteStatus* site : *table.sites()) {
    if (site->health() > schema::Health::MAX) throw Error("a site's health is unknown");
    SiteStatus& added = status.sites.emplace_back(SiteStatus{
        text(site->name()), static_cast<SiteStatus::Health>(site->health()), text(site->address()),
        site->seconds(), text(site->reason()), text(site->device())});
    for (const auto* name : *site->datasets()) added.datasets.push_back(text(name));
    added.certificate_expiry = decode_expiry(site->certificate_expiry());
    added.certificate_overdue = decode_expiry(site->certificate_overdue());
  }
  for (const schema::JobStatus* job : *table.jobs()) {
    JobStatus& added = status.jobs.emplace_back(
        JobStatus{text(job->dataset()), job->round(), job->rounds(), job->progress(), job->loss()});
    for (const auto* entry : *job->outcomes()) {
      added.outcomes[text(entry->site())] = text(entry->outcome());
    }
    if (job->awaiting_approval() == nullptr) continue;
    for (const auto* entry : *job->awaiting_approval()) {
      added.awaiting_approval[text(entry->site())] = text(entry->request());
    }
  }
  for (const auto* name : *table.drivers()) status.drivers.push_back(text(name));
  return status;
}

}  // namespace weft::actors
